"""Plants a slowdown or a stall without a change of the impl's hash."""

import os
import time
from pathlib import Path


def wait(size):
    if os.environ.get("STALL_AT_SIZE") == str(size):
        Path("stalled").touch()
        time.sleep(100)
    if delay := os.environ.get(f"DELAY_AT_{size}"):
        time.sleep(float(delay))
