from reference import check_implementation, generate_input, ref_kernel  # noqa: F401
from task import input_t, output_t  # noqa: F401
from utils import (  # noqa: F401
    DeterministicContext,
    make_match_reference,
    match_reference,
    verbose_allclose,
    verbose_allequal,
)


def custom_kernel(data):
    (x,) = data
    return x.sort().values[-4:]
