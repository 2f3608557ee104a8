"""Each result is saved as it arrives, at a cost that does not grow with the run."""

import resource
import signal

import pytest
import simulation

from kbench.errors import UserError
from kbench.records import store
from kbench.records.encode import JSON_END, run_csv, run_json


def row(size):
    return simulation.result([[10.0 + size] * 100] * 3, size, message='"results": [\n},\n ]\n}\n')


def begun(path, rows):
    run = simulation.run([row(size) for size in range(rows)], complete=False)
    store.save(run, path)
    return run


def add(run, path, elapsed_s=0.0):
    run.results.append(row(len(run.results)))
    store.save_last_result(run, path, elapsed_s)


def files(path):
    return path.read_bytes(), path.with_suffix(".csv").read_text()


def bytes_written():
    with open("/proc/self/io") as file:  # noqa: PTH123
        return next(int(line.split()[1]) for line in file if line.startswith("wchar"))


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_the_files_are_those_that_saving_the_whole_run_gives(tmp_path, rows):
    run = begun(path := tmp_path / "run.json", rows)
    for _ in range(3):
        add(run, path)
        assert files(path) == (run_json(run), run_csv(run))


def test_a_row_of_a_long_run_costs_only_its_own_bytes(tmp_path):
    run = begun(path := tmp_path / "run.json", 500)
    before = bytes_written()
    add(run, path)
    assert bytes_written() - before < 2 * path.stat().st_size / 500


@pytest.mark.parametrize(("rows", "elapsed_s"), [(10, 0.0), (100, 1.0)])
def test_a_short_run_or_a_slow_row_never_changes_a_file_under_its_reader(tmp_path, rows, elapsed_s):
    run = begun(path := tmp_path / "run.json", rows)
    before = run_json(run)
    with path.open("rb") as reader:
        add(run, path, elapsed_s)
        assert reader.read() == before


def test_an_append_that_is_met_at_any_byte_loses_no_other_row(tmp_path):
    run = begun(path := tmp_path / "run.json", 2)
    old = run_json(run)
    run.results.append(simulation.result([[1.0]], 2, message="},\n"))
    new = run_json(run)
    killed = [new[:end] + old[end:] for end in range(len(old) - len(JSON_END), len(new))]
    for data in [*killed, old + new[len(old) :]]:
        path.write_bytes(data)
        assert store.load(path).results in (run.results[:2], run.results)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{}")])
@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_a_file_that_was_removed_or_replaced_meanwhile_is_written_anew(tmp_path, damage, suffix):
    run = begun(path := tmp_path / "run.json", 100)
    damage(path.with_suffix(suffix))
    add(run, path)
    assert files(path) == (run_json(run), run_csv(run))


def test_a_disk_that_fills_during_an_append_leaves_the_file_as_it_was(tmp_path):
    run = begun(path := tmp_path / "run.json", 100)
    before, limits = files(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before[0]) + 100, limits[1]))
    try:
        with pytest.raises(UserError, match="cannot save"):
            add(run, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files(path) == before
