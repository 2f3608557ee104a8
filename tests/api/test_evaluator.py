import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import own_op, processes_in, wait_for, write

import kbench

GOOD = "def custom_kernel(data):\n    return data[0] + data[0]\n"
REMEMBERING = """
seen = set()
def custom_kernel(data):
    import sys
    frame, timed = sys._getframe(), False
    while frame := frame.f_back:
        timed |= frame.f_code.co_filename.endswith("sampler.py")
    assert not (timed and data[0][0].item() in seen), "these inputs came before"
    seen.add(data[0][0].item())
    return 2 * data[0]
"""
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()
def get_inputs():
    return [torch.randn(64, 1024)]
def get_init_inputs():
    return []
"""
TRITON = """
import triton, triton.language as tl
@triton.autotune([triton.Config({"B": each}) for each in (256, 1024)], key=[])
@triton.jit
def relu(x, y, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(y + at, tl.maximum(tl.load(x + at), 0))
class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        relu[lambda meta: (x.numel() // meta["B"],)](x, y)
        return y
"""
EARLY_COPY = """
side = torch.cuda.Stream()
class ModelNew(torch.nn.Module):
    def forward(self, x):
        with torch.cuda.stream(side):
            y = x.clone()
        torch.cuda.current_stream().wait_stream(side)
        return y.relu()
"""


@pytest.mark.real
def test_one_evaluator_judges_good_and_bad_candidates_in_turn(tmp_path, monkeypatch):
    own_op(tmp_path)
    monkeypatch.chdir(tmp_path)
    evaluator = kbench.Evaluator("double", device="cpu")
    # It outlives the thread that opened it.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(evaluator.__enter__).result()
    try:
        (good,) = evaluator.evaluate("\ufeff" + GOOD.replace("\n", "\r\n"))
        assert (good.status, good.impl, len(good.processes)) == ("pass", "candidate", 3) and good.time_us
        (wrong,) = evaluator.evaluate(
            GOOD.replace("return", "data[1][:] = 2 * data[0]; data[1][-3:] = 0; return data[1] #")
        )
        assert wrong.status == "wrong" and "3 of 1,000 elements are off, in a tail" in wrong.message
        assert "--impl candidate.py" in wrong.reproduce
        (typo,) = evaluator.evaluate("def custom_kernel(data):\n    return dta[0]\n")
        assert "NameError" in typo.message and 'File "candidate.py", line 2' in typo.message
        assert [each.status for each in evaluator.evaluate("import os\nos.abort()")] == ["crash"]
        assert [each.status for each in evaluator.evaluate("NEEDS = 3\n" + GOOD)] == ["error"]
        assert [each.status for each in evaluator.evaluate("import torch\ntorch.ones(1 << 50)")] == ["oom"]

        stopper = threading.Thread(
            target=lambda: (wait_for((tmp_path / "hung").exists), os.kill(os.getpid(), signal.SIGINT))
        )
        stopper.start()
        with pytest.raises(KeyboardInterrupt):
            evaluator.evaluate("import time\nopen('hung', 'w')\ntime.sleep(1000)")
        assert [(each.status, each.message) for each in evaluator.evaluate(REMEMBERING)] == [("pass", None)]
    finally:
        evaluator.__exit__()
    assert processes_in(tmp_path) == [os.getpid()]
    assert not (tmp_path / "results").exists()


def test_misuse_gets_a_message(tmp_path):
    with pytest.raises(kbench.UserError, match="only inside `with"):
        kbench.Evaluator("vectorsum").evaluate(GOOD)
    with pytest.raises(kbench.UserError, match="the text of an impl's file, not a PosixPath"):
        kbench.Evaluator("vectorsum").evaluate(tmp_path)
    with pytest.raises(kbench.UserError, match="unknown op"), kbench.Evaluator("vectorsun"):
        pass


@pytest.mark.gpu
def test_on_a_gpu_it_tells_an_own_kernel_from_torchs_and_from_an_early_start(tmp_path):
    with kbench.Evaluator(write(tmp_path / "relu.py", PROBLEM), quick=True) as evaluator:
        (own,), (torchs,), (early,) = map(evaluator.evaluate, (TRITON, "ModelNew = Model", EARLY_COPY))
    assert (own.status, torchs.status, early.status) == ("pass", "pass", "invalid")
    assert ["no-own-kernel" in {each.code for each in row.findings} for row in (own, torchs)] == [False, True]
    assert own.processes[0].tuning
