"""The comparison's error rates, on seeded simulations of an H100's noise."""

import numpy as np
import pytest
import simulation
from scipy import stats
from scipy.stats import mstats
from simulation import false_alarm_rate, live_table, processes, result, run, stored_table, verdict_rate

from kbench.stats.intervals import MISSES, Evidence, clear_rows, half_width
from kbench.stats.samples import trimmed_mean
from kbench.workflows.compare.verdicts import Criteria, compare_stored


@pytest.mark.parametrize(
    ("table", "tables", "options"),
    [
        (live_table, 200, {}),
        (live_table, 100, {"noise": 5}),
        (stored_table, 1000, {}),
        (stored_table, 1000, {"other_gpu": True}),
        (stored_table, 500, {"noise": 5}),
    ],
)
def test_at_most_one_same_code_table_in_a_hundred_holds_a_false_verdict(table, tables, options):
    assert false_alarm_rate(table, tables, **options) <= 0.01


def test_the_simulated_noise_would_fool_a_test_on_samples():
    rng = np.random.default_rng(0)
    pairs = ([np.ravel(processes(rng, 6.0, 3, 15)) for _ in "ab"] for _ in range(1000))
    fooled = sum(stats.ttest_ind(a, b).pvalue < 0.01 and abs(np.median(b) / np.median(a) - 1) > 0.02 for a, b in pairs)
    assert fooled > 50


def test_real_changes_are_found():
    assert verdict_rate(live_table, "slower", 20, 200, factor=1.04) >= 0.95
    assert verdict_rate(live_table, "faster", 20, 100, factor=0.96) >= 0.95
    assert verdict_rate(stored_table, "slower", 200, 10, rows=30, factor=1.10) >= 0.95


def test_the_same_code_is_called_same_unless_its_processes_differ_by_more_than_the_threshold():
    rng = np.random.default_rng(0)
    rows = [row for _ in range(5) for row in live_table(rng, np.full(30, 50.0)).rows]
    steady = [row.verdict for row in rows if simulation.launches(row.case["size"], 50) <= 2]
    assert steady.count("same") >= 0.95 * len(steady)
    assert {row.verdict for row in rows} == {"same", "inconclusive"}


def test_unchanged_rows_beside_changed_ones_raise_no_more_alarms():
    rng, factors = np.random.default_rng(0), np.where(np.arange(30) < 20, 1.5, 1.0)
    tables = (stored_table(rng, simulation.table_times(rng), factors, other_gpu=True).rows for _ in range(500))
    alarms = sum(any(row.case["size"] >= 20 and row.verdict in ("slower", "faster") for row in rows) for rows in tables)
    assert alarms / 500 <= 0.01


def test_a_change_at_the_threshold_is_not_called_same():
    assert verdict_rate(live_table, "same", 200, 300, factor=1.02) <= 0.01


def test_a_clear_change_under_the_floor_or_the_threshold_is_no_verdict():
    assert verdict_rate(live_table, "slower", 3, 50, factor=1.03, noise=0.1) <= 0.02
    assert verdict_rate(live_table, "slower", 2000, 50, factor=1.01) == 0


def test_the_bar_rises_with_the_rows_the_rounds_and_the_drift():
    row, later = (Evidence(0.02, 1e-4, 7, 1e-4, 1 / 8, share) for share in (1, 1 / 6))
    assert half_width(row, 0) == pytest.approx(stats.t.isf(MISSES / 2, 7) * 0.01 / 8**0.5)
    assert half_width(row, 0) < min(half_width(later, 0), half_width(row, 0.01))
    assert (clear_rows([(row, 0)], 1), clear_rows([(row, 0)], 30)) == ({0}, set())
    obvious = [(Evidence(1, 1e-4, 7, 1e-4, 1 / 8), 0)] * 29
    assert clear_rows([(row, 0), *obvious], 30) == set(range(30))


def test_the_trimmed_mean_agrees_with_scipy():
    samples = np.random.default_rng(0).lognormal(size=200)
    mean, error = trimmed_mean(samples.tolist())
    assert mean == pytest.approx(stats.trim_mean(samples, 0.1))
    assert error == pytest.approx(float(mstats.trimmed_stde(samples, (0.1, 0.1))), rel=0.01)


def test_drift_is_estimated_from_earlier_runs_and_says_so():
    rng = np.random.default_rng(0)

    def nightly_run(name, factors):
        return run([result(processes(rng, 500 * factor, 3, 15), size) for size, factor in enumerate(factors)], name)

    restless = [nightly_run(f"n{index}", 1 + 0.04 * rng.standard_normal(20)) for index in range(4)]
    a, b = nightly_run("a", [1.0]), nightly_run("b", [1.08])
    alone, informed = compare_stored(a, b, Criteria()), compare_stored(a, b, Criteria(), restless)
    assert (alone.rows[0].verdict, informed.rows[0].verdict) == ("slower", "inconclusive")
    assert "set from runs on one GPU" in alone.basis
    assert "estimated from 60 unchanged rows in 3 pairs of earlier runs" in informed.basis
    next_week = run(b.results, "b", started="2026-01-08T00:00:00+00:00", environment=simulation.H100)
    assert compare_stored(a, next_week, Criteria()).rows[0].low_pct < alone.rows[0].low_pct - 2
