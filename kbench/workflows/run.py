"""`kbench run` on one device. The other workflows that measure are this one with steps of their own."""

from collections.abc import Sequence

from kbench.engine.config import RunConfig
from kbench.engine.context import open_context
from kbench.engine.execute import PLAIN, Steps, execute
from kbench.engine.plan import checked_selections, plan_run
from kbench.engine.progress import Progress
from kbench.records import store
from kbench.records.schema import Run
from kbench.selection.picks import Selection


def run_on_device(config: RunConfig, progress: Progress, steps: Steps = PLAIN) -> Run:
    return run_selections(config, checked_selections(config), progress, steps)


def run_selections(config: RunConfig, selections: Sequence[Selection], progress: Progress, steps: Steps) -> Run:
    with open_context(config, (each.op for each in selections), progress.notice) as context:
        environment = context.environment
        record, tasks = plan_run(config, environment, selections, progress.notice, on_gpu=environment.on_gpu)
        record.limits = context.roofline
        steps.begin(record)
        return execute(record, store.run_path(config.out, record), context, tasks, progress, steps)
