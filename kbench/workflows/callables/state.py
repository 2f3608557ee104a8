"""Leave torch's settings and the random generators as the caller had them."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch

from kbench.problems.callables.inputs import Inputs, read_inputs
from kbench.worker.guard.settings import read_settings, switch_settings


@contextlib.contextmanager
def with_callers_state_kept(make: Callable[[], Any], like: Callable[..., Any]) -> Iterator[Inputs]:
    settings, on_host = read_settings(), (torch.get_rng_state(), random.getstate(), numpy.random.get_state())
    # Asking for these would start CUDA.
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    try:
        # The checks write to tensors and read their versions, which inference tensors do not allow.
        with torch.inference_mode(False):
            switch_settings(read_settings(), settings)
            inputs = read_inputs(make, like)
            # If that has started CUDA, its generators were at their seeds.
            on_gpus = on_gpus or [
                torch.Generator(each.device).manual_seed(each.initial_seed()).get_state()
                for each in torch.cuda.default_generators
            ]
            yield inputs
    finally:
        switch_settings(read_settings(), settings)
        torch.set_rng_state(on_host[0])
        random.setstate(on_host[1])
        numpy.random.set_state(on_host[2])
        torch.cuda.set_rng_state_all(on_gpus)
