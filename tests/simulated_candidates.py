"""A made-up run of many model-written candidates for one op, of which half fail."""

import numpy as np
import simulation

from kbench.records.schema import Accuracy, Finding, Method

FAILURES = [
    ("wrong", "{n} of 4096 elements are off; the worst, at [{n}], is 0.{n} where 1.5 is right"),
    ("wrong", "the output has NaN at [{n}]"),
    ("error", "NameError: name 'block_{n}' is not defined\n  candidates/{impl}.py, line {n}"),
    ("error", "the build failed: candidates/{impl}.py, line {n}: expected a ';'\n" + "  more output\n" * 30),
    ("crash", "killed by SIGSEGV"),
]
FINDINGS = ["fails-stress", "imprecise", "host-sync"]


def candidates(count, cases=1, methods=("held",), seed=0, **fields):
    """A candidate's speed is the same for every seed. It differs by about 10% from case to case and by method."""
    speeds, noise = np.random.default_rng(0), np.random.default_rng(seed)
    results = []
    for number in range(-1, count):
        impl, kind = "torch" if number < 0 else f"sample_{number:05}", number % 10
        time_us = 30 if number < 0 else 10 + 20 * speeds.lognormal()
        for method in map(Method, methods):
            for size in range(1, 1 + cases):
                groups = simulation.processes(noise, size * time_us * speeds.lognormal(0, 0.1), 3, 15)
                result = simulation.result([] if kind < len(FAILURES) else groups, size, impl, method=method)
                results.append(result)
                if kind < len(FAILURES):
                    result.status, result.message = FAILURES[kind][0], FAILURES[kind][1].format(n=number, impl=impl)
                    result.reproduce = f"kbench test vectorsum --impl candidates/{impl}.py --case size={size}"
                    if kind == 0:
                        result.role = "test"
                        break
                    continue
                result.spread_pct, result.work_bytes, result.accuracy = 0.4, size << 24, Accuracy(9, 1e-6, 1e-7, 5)
                codes = FINDINGS[kind - len(FAILURES) :][:1]
                result.findings = [Finding(code, f"what {code} says of {impl}") for code in codes]
    return simulation.run(results, f"20260101-00000{seed}-abcdef", **fields)
