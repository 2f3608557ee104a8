"""Put a recorder on each named function, as soon as the script has it."""

import sys
from pathlib import Path
from types import ModuleType

from kbench.problems.importer import module_file
from kbench.records.capture import Found, Function, Missing, Request
from kbench.records.failure import Rejected
from kbench.text import first_line
from kbench.worker.capture.imports import (
    after_each_line_of_script,
    after_import,
    folders_of,
    import_name,
    import_obstacle,
    imported,
)
from kbench.worker.capture.spool import Spool


def attach_when_defined(request: Request, folder: Path) -> None:
    waiting = {function: Spool(folder / str(number)) for number, function in enumerate(request.functions)}

    def those_in(module: ModuleType) -> list[Function]:
        file = str(Path(module_file(module)).resolve())
        return [each for each in waiting if each.module == import_name(module) or each.file == file]

    def on_import() -> None:
        # The recorder needs all of torch, and torch.nn.functional is ready long before that.
        if "torch" not in sys.modules or "torch" in imported():
            for module in imported().values():
                for function in those_in(module):
                    # Attaching may import more, and so come back here.
                    if spool := waiting.pop(function, None):
                        _attach(function, module, spool, request)

    def on_line(script: ModuleType) -> bool:
        for function in (each for each in those_in(script) if each.name.partition(".")[0] in vars(script)):
            _attach(function, script, waiting.pop(function), request)
        return not those_in(script)

    files = [each.file for each in waiting if each.file]
    after_import({"torch", *(each.module for each in waiting)}, on_import, files)
    on_import()
    after_each_line_of_script(lambda script: bool(those_in(script)), on_line)


def _attach(function: Function, module: ModuleType, spool: Spool, request: Request) -> None:
    from kbench.worker.capture.hooks import hook
    from kbench.worker.capture.recorder import Recorder

    try:
        if obstacle := import_obstacle(module):
            raise Rejected("error", f"it {obstacle}")
        named = hook(module, Function(import_name(module), function.name), Recorder(spool, request))
    except Exception as error:
        cause = error.failure.message if isinstance(error, Rejected) else f"{type(error).__name__}: {first_line(error)}"
        spool.write(Missing(cause))
        # At once, for whoever would rather not wait for the script to end.
        print(f"kbench: {function} cannot be captured. The script goes on.", file=sys.stderr)
    else:
        spool.write(Found(named, folders_of(module)))
