import math

import torch
from torch import Tensor

IGNORED = -100


def generate(rows: int, classes: int, ignored: int, *, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    logits = torch.empty(rows, classes, dtype=torch.bfloat16, device=rng.device).normal_(0, 2, generator=rng)
    target = torch.randint(classes, [rows], generator=rng, device=rng.device)
    # Where a kernel's last block ends, and where it starts.
    target[0], target[-1] = 0, classes - 1
    # A trained model gives its target anything from no weight to nearly all of it.
    leads = torch.empty(rows, 1, device=rng.device).uniform_(0, math.log(classes) + 3, generator=rng)
    logits.scatter_(1, target[:, None], leads.bfloat16())
    target[torch.randperm(rows, generator=rng, device=rng.device)[: rows * ignored // 100]] = IGNORED
    return logits, target


def reference(logits: Tensor, target: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits.float(), target, ignore_index=IGNORED)


def work(rows: int, classes: int, ignored: int, mode: str) -> dict[str, int]:
    # An ignored row need not be read, but its gradient must be written.
    counted = rows - rows * ignored // 100
    moved = {"fwd": counted, "bwd": counted + rows, "fwd_bwd": 2 * counted + rows}[mode]
    return {"bytes": 2 * classes * moved}
