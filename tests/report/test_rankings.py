"""What is printed of a run with many impls for one op."""

import re

import msgspec
import simulation
from harness import kbench
from simulated_candidates import candidates

from kbench.engine.execute import mark_complete
from kbench.records import store
from kbench.records.schema import Finding, Ranking
from kbench.report.comparison import comparison_csv, comparison_markdown, comparison_text
from kbench.report.markdown import run_markdown
from kbench.report.run_tables import run_tables
from kbench.report.terminal import run_text
from kbench.workflows.compare.verdicts import Criteria, compare_stored


def rows(impl, *times, **fields):
    """A time or a status for each case."""
    return [
        simulation.result([], size, impl, status=each, **fields)
        if isinstance(each, str)
        else simulation.result([[each]], size, impl, **fields)
        for size, each in enumerate(times, 1)
    ]


def crowd(*times, count=60, **fields):
    return [row for number in range(count) for row in rows(f"other{number}", *times, **fields)]


def test_a_fast_impl_is_ranked_only_if_it_is_right_on_every_case():
    results = [
        *rows("torch", 20, 80, "oom"),
        *rows("wrong_later", 1, "wrong", "oom"),
        *rows("too_large", 2, "oom", "oom"),
        *rows("stressed", 1, 1, "oom", findings=[Finding("fails-stress", "why")]),
        *rows("partial", 3, "skipped"),
        *rows("uneven", 4, 100, "oom"),
        *rows("best", 10, 10, "oom"),
        *crowd(500, 500, "oom", count=20),
    ]
    ranking, winners = run_tables(simulation.run(results))
    assert [row.cells[0] for row in ranking.rows if row.fastest] == ["best"]
    assert [[row.cells[0], *row.cells[2:6]] for row in ranking.rows[:3]] == [
        ["best", "10.0 us", "4.00x", "2.00x", "8.00x"],
        ["uneven", "20.0 us", "2.00x", "0.800x", "5.00x"],
        ["torch", "40.0 us", "1.00x", "1.00x", "1.00x"],
    ]
    assert [row.cells[:2] for row in ranking.rows[-4:]] == [
        ["partial", "skipped"],
        ["stressed", "fails-stress"],
        ["too_large", "oom"],
        ["wrong_later", "wrong"],
    ]
    assert [(row.case, row.cells[0]) for row in winners.rows] == [("size=1", "partial"), ("size=2", "best")]


def test_a_long_ranking_keeps_the_baseline_and_counts_the_rest():
    results = [*rows("torch", 100), *crowd(60), *rows("twice", 40), *rows("barely", 99), *rows("bad", "crash")]
    (table,) = run_tables(simulation.run(results, kind="quick"))
    assert (len(table.rows), table.rows[0].cells[0], table.rows[-1].cells[0]) == (21, "twice", "torch")
    assert "43 more impls are left out" in table.legend
    assert table.notes[0].text == "62 pass, 1 crash.\nOf those that pass, 61 beat torch by over 2%, and 1 by over 2x."


def test_failures_are_told_by_cause_and_the_text_does_not_grow():
    few, many = candidates(100, 2), candidates(400, 2)
    for render in (run_text, run_markdown):
        assert render(many).count("\n") <= render(few).count("\n") + 3
    notes = run_tables(many)[-1].notes[1:]
    assert [note.title.partition(" (")[0] for note in notes] == [
        f"{code}: 40 impls"
        for code in ("crash", "error", "error", "wrong", "wrong", "imprecise", "fails-stress", "host-sync")
    ]
    assert all(note.text.split()[0] in note.reproduce for note in notes[:5])


def test_rare_causes_are_counted_too():
    results = [row for n in range(25) for row in rows(f"k{n}", "error", message="x" * (1 + n))]
    (table,) = run_tables(simulation.run(results, kind="test"))
    assert (table.notes[-1].title, table.notes[-1].text[:8]) == ("error, for other causes", "15 impls")
    assert not any(row.fastest for row in table.rows)


def test_twenty_impls_are_still_shown_case_by_case():
    (table,) = run_tables(simulation.run(crowd(1, 2, count=20)))
    assert len(table.rows) == 40


def test_a_leaderboards_own_rule_gives_the_order():
    results = [*rows("small", 1, 30), *rows("large", 20, 20), *crowd(50, 50)]
    mark_complete(run := simulation.run(results, rankings={"vectorsum": Ranking("last", [{"size": 1}, {"size": 2}])}))
    best = run_tables(run)[0].rows[0]
    assert (best.cells[0], best.cells[-1], best.fastest) == ("large", "20.0 us", True)


def test_a_problem_set_shows_each_problems_best_solution():
    results = [*crowd(30, op="a"), *rows("good", 10, op="a"), *rows("good", 5, op="b"), *rows("bad", "wrong", op="b")]
    results += [*rows("Model", 20, op="a"), *rows("Model", 20, op="b")]
    mark_complete(run := simulation.run(results, problem_set=["a", "b"], baselines={"a": "Model", "b": "Model"}))
    (table,) = run_tables(run)
    assert [[row.case, *row.cells] for row in table.rows] == [
        ["a", "good", "pass", "10.0 us", "2.00x", "61/61"],
        ["b", "good", "pass", "5.00 us", "4.00x", "1/2"],
    ]
    assert [note.title for note in table.notes if "2 of 2 problems correct" in note.text] == ["good"]


def test_a_comparison_shows_a_new_failure_among_many_old_ones():
    a, b = candidates(200), candidates(200, seed=1)
    b.results[-1] = msgspec.structs.replace(b.results[-1], status="wrong", time_us=None)
    comparison = compare_stored(a, b, Criteria())
    for text in (comparison_text(comparison), comparison_markdown(comparison)):
        assert "sample_00199" in text
        assert "Left out: 90 broken" in text
    assert comparison_csv(comparison).count("\n") == 1 + len(comparison.rows)


def test_the_html_report_and_the_plot_draw_the_fastest(tmp_path):
    (tmp_path / "results").mkdir()
    store.save(simulation.run([*crowd(50, count=250), *rows("winner", 5)]), tmp_path / "results/run.json")
    kbench(tmp_path, "report", code=0)
    page = (tmp_path / "results/report.html").read_text()
    assert (page.count("<figure"), "51 more rows are left out" in page) == (200, True)
    assert len(names := re.findall(r"<th data-impl=.*?>(\w+)<", page)) == 7
    kbench(tmp_path, "show", "--plot=p.svg", code=0)
    assert "winner" in names
    assert set(re.findall(r">(other\d+|winner)<", (tmp_path / "p.svg").read_text())) == set(names)
