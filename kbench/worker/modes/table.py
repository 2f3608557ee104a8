"""The table of modes."""

from kbench.records.schema import MODES
from kbench.worker.modes.backward import BWD, FWD_BWD
from kbench.worker.modes.forward import FWD

MODE_BY_NAME = dict(zip(MODES, (FWD, BWD, FWD_BWD), strict=True))
