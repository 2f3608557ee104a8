"""Hides the built-in impl, so that the suite's cases are planned and not run."""

NEEDS = "gpu"


def custom_kernel(data):
    raise NotImplementedError
