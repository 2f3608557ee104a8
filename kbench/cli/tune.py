"""`kbench tune`."""

from functools import partial
from typing import Annotated

import typer

from kbench.cli import options
from kbench.cli.progress import print_run, run_and_print
from kbench.engine.config import DEFAULTS, checked_device
from kbench.records.schema import Run, Settings
from kbench.workflows.tune.run import run_tuning, tuning_exit_code


@options.with_flag_groups
def command(
    *,
    targets: options.Targets = None,
    impl: options.Impls = None,
    case: options.Cases = None,
    sweep: options.Sweeps = None,
    save: Annotated[bool, typer.Option("--save", help="Keep each choice beside the impl, for later runs.")] = False,
    device: options.OneDevice = "auto",
    timing: options.MethodFlags,
    processes: options.Processes = DEFAULTS.processes,
    seeds: options.Seeds = DEFAULTS.seeds,
    flags: options.RunFlags,
    as_json: options.Json = False,
) -> None:
    """Find the fastest of an impl's CONFIGS that is right, for each case."""

    def show(run: Run) -> int:
        print_run(run, as_json=as_json)
        return tuning_exit_code(run)

    settings = Settings(seeds=seeds, processes=processes)
    config = flags.config(options.query(targets, impl, case, sweep), checked_device(device), timing.parsed(), settings)
    run_and_print(partial(run_tuning, config, save), show)
