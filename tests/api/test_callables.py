"""`kbench.check` and `kbench.bench`."""

import contextlib
import copy
import gc
import random
import re
import time

import numpy as np
import pytest
import torch
from fake_device import FakeDevice
from torch import nn
from torch.nn import functional

import kbench
from kbench.workflows.callables import bench


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def rows(device):
    return lambda: torch.randn(17, 65, device=device)


@pytest.fixture
def scripted(monkeypatch, script):
    fake = FakeDevice(script, has_streams=True)
    monkeypatch.setattr(bench, "callers_device", lambda *_, **__: contextlib.nullcontext(fake))


def softmax(x):
    return x.softmax(-1)


def by_hand(x):
    raised = (x - x.amax(-1, keepdim=True)).exp()
    return raised / raised.sum(-1, keepdim=True)


def without_the_maximum(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def adds_to_empty(x):
    return torch.empty_like(x).add_(softmax(x))


def overwrites(x):
    result = softmax(x)
    x.zero_()
    return result


class HalfGradient(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: gradient / 2)


class ForgetsWeight(nn.RMSNorm):
    def forward(self, x):
        return functional.rms_norm(x, self.normalized_shape, None, self.eps)


class KeepsTransposed(nn.LayerNorm):
    def forward(self, x):
        self.kept = getattr(self, "kept", self.weight.detach().clone())
        return functional.layer_norm(x, self.normalized_shape, self.kept, self.bias)


@pytest.mark.parametrize("options", [{}, {"stress": "all"}, {"mode": "bwd"}, {"mode": "fwd_bwd"}], ids=str)
def test_another_formula_passes(rows, options):
    assert kbench.check(by_hand, softmax, rows, **options) is None


@pytest.mark.parametrize(
    ("fn", "mode", "words"),
    [
        (lambda x: softmax(x.half()).float(), "fwd", "fn: wrong: .* fp16"),
        (without_the_maximum, "fwd", "without_the_maximum: fails-stress: .* with x "),
        (adds_to_empty, "fwd", "wrong"),
        (overwrites, "fwd", "overwrote its input x"),
        (lambda x: softmax(x).double(), "fwd", "float64"),
        (lambda x: softmax(HalfGradient.apply(x)), "bwd", "the gradient of x"),
        (lambda x: softmax(x.detach()), "bwd", "not checked: is not differentiable"),
    ],
)
def test_a_fault_is_an_assertion_error(rows, fn, mode, words):
    with pytest.raises(AssertionError, match=words):
        kbench.check(fn, softmax, rows, mode=mode)


def test_stress_can_be_turned_off(rows):
    assert kbench.check(without_the_maximum, softmax, rows, stress="off") is None


def test_the_seed_in_the_message_repeats_it(rows):
    def message():
        with pytest.raises(AssertionError) as caught:
            kbench.check(lambda x: 1.01 * softmax(x), softmax, rows)
        return str(caught.value)

    torch.seed()
    first = message()
    torch.manual_seed(1)
    assert message().splitlines()[0] != first.splitlines()[0]
    exec(re.search(r"torch.manual_seed\(\d+\)", first)[0])
    assert message() == first


def test_a_closure_s_tensors_are_widened_and_left_as_they_are(device):
    weight = torch.randn(32, 65, dtype=torch.bfloat16, device=device)
    before, inputs = weight.clone(), lambda: torch.randn(17, 65, dtype=torch.bfloat16, device=device)

    def reference(x):
        return functional.linear(x, weight)

    kbench.check(lambda x: (x.float() @ weight.float().T).bfloat16(), reference, inputs)
    with pytest.raises(AssertionError, match="wrong"):
        kbench.check(lambda x: functional.linear(x[:, 1:], weight[:, 1:]), reference, inputs)
    assert torch.equal(weight, before)


def test_a_module_s_parameters_get_gradients_and_stress(device, rows):
    norm = nn.RMSNorm(65, 1e-6, device=device)
    kbench.check(copy.deepcopy(norm), norm, rows, mode="bwd")
    with pytest.raises(AssertionError, match="random values in weight"):
        kbench.check(ForgetsWeight(65, 1e-6, device=device), norm, rows)
    with pytest.raises(AssertionError, match="the gradient of weight"):
        kbench.check(
            lambda x: functional.rms_norm(x, [65], HalfGradient.apply(norm.weight), 1e-6), norm, rows, mode="bwd"
        )
    assert norm.weight.grad is None and bool((norm.weight == 1).all())


def test_modules_with_weights_of_their_own_get_a_hint():
    pair, hint = (nn.Linear(8, 8), nn.Linear(8, 8)), "Its weight, bias and the reference's differ"
    with pytest.raises(AssertionError, match=hint):
        kbench.check(*pair, small)
    assert hint in kbench.bench({"mine": pair[0]}, small, reference=pair[1]).results[0].message


def test_a_module_that_keeps_a_copy_of_its_weight_is_not_failed_for_that(device, rows):
    assert kbench.check(KeepsTransposed(65, device=device), nn.LayerNorm(65, device=device), rows) is None


def test_a_weight_that_the_reference_gives_to_a_function_of_its_own_fails_nothing(device, rows):
    weight = torch.randn(65, device=device, requires_grad=True)
    assert kbench.check(lambda x: x * weight, lambda x: x * HalfGradient.apply(weight), rows, mode="bwd") is None


def test_keywords_in_place_results_and_chosen_gradients(rows):
    kbench.check(lambda *, x, by: x.add_(x, alpha=by - 1), lambda by, x: x.mul_(by), lambda: {"x": rows(), "by": 2})
    with pytest.raises(AssertionError, match="wrong"):
        kbench.check(lambda x: 2 * x, lambda x: x.mul_(2), rows)
    kbench.check(lambda a, b: a * b.detach(), torch.mul, lambda: (rows().requires_grad_(), rows()), mode="bwd")
    with pytest.raises(AssertionError, match=r"gradient of args\[1\] is missing"):
        kbench.check(lambda a, b: a * b.detach(), torch.mul, lambda: (rows(), rows()), mode="bwd")


@pytest.mark.parametrize("around", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_settings_random_state_and_fixed_inputs_are_left_alone(device, around):
    def state():
        generators = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])]
        settings = torch.is_grad_enabled(), torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32
        return [each.tolist() for each in (*generators, x, np.random.get_state()[1])], random.getstate(), settings

    def meddles(x):
        torch.backends.cudnn.benchmark = bool(random.random() + np.random.rand() + torch.rand(1, device=device))
        return softmax(x)

    with around():
        x = torch.randn(4, 8, device=device)
        before = state()
        kbench.check(meddles, softmax, lambda: x)
        assert state() == before
        kbench.bench({"meddles": meddles}, lambda: x)
        with pytest.raises(ZeroDivisionError):
            kbench.check(lambda x: meddles(x) + 1 / 0, softmax, lambda: x)
        assert state() == before


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kbench.check(softmax, softmax, (torch.ones(3),)), "inputs must be a function"),
        (lambda: kbench.check(torch.ones(3), softmax, list), "fn must be a function"),
        (lambda: kbench.check(softmax, softmax, list), "must return a tensor"),
        (lambda: kbench.check(softmax, softmax, list, mode="back"), "mode must be"),
        (lambda: kbench.check(softmax, lambda x: None, lambda: torch.ones(3)), "reference must return tensors"),
        (lambda: kbench.check(softmax, lambda x: x.view(torch.int32) + x, lambda: torch.ones(3)), "float64"),
        (lambda: kbench.bench([softmax], list), "fns must be a dict"),
        (lambda: kbench.bench({"a": softmax}, lambda: torch.ones(3), method="graph"), "needs a GPU"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(kbench.UserError, match=words):
        call()


def taking(us, log=None):
    def function(x):
        time.sleep(us / 1e6)
        if log is not None:
            log.append(us)
        return softmax(x)

    return function


def small():
    return torch.randn(4, 8)


@pytest.mark.usefixtures("scripted")
def test_bench_times_the_right_ones_by_turns():
    log = []
    fns = {"slow": taking(190, log), "fast": taking(90, log), "wrong": torch.exp, "broken": lambda x: x.nothing}
    run = kbench.bench(fns, small, reference=softmax)
    assert isinstance(run, kbench.Run) and repr(run) == str(run)
    assert [(each.status, each.time_us) for each in run.results] == [
        ("pass", 200),
        ("pass", 100),
        ("wrong", None),
        ("error", None),
    ]
    assert re.search(r"^\* fast +pass +100 us .* 2.00x", str(run), re.MULTILINE) and "no attribute 'nothing'" in str(
        run
    )
    assert log[-16:] == [190] * 4 + [90] * 8 + [190] * 4
    with pytest.raises(kbench.UserError, match="one process"):
        kbench.compare(run, run)


@pytest.mark.usefixtures("scripted")
def test_bench_marks_no_winner_among_the_close_and_says_when_it_checked_nothing():
    text = " ".join(str(kbench.bench({"a": taking(100), "b": taking(99)}, small, mode="fwd_bwd")).split())
    assert "*" not in text and "too close to tell" in text and "nothing was checked" in text


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["held", "graph", "loop"])
def test_bench_on_a_gpu_gives_its_memory_back(method):
    def run():
        fns = {"by hand": by_hand, "fused": softmax, "wrong": torch.exp}
        return kbench.bench(fns, lambda: torch.randn(2048, 2048, device="cuda"), reference=softmax, method=method)

    run()
    gc.collect()  # Earlier tests leave tensors in their tracebacks.
    callers = torch.empty(1 << 28, device="cuda")
    before, results = torch.cuda.memory_allocated(), run().results
    assert [(each.status, bool(each.time_us)) for each in results] == [("pass", True)] * 2 + [("wrong", False)]
    assert results[1].peak_memory_bytes == 4 * 2048 * 2048 < callers.nbytes
    assert torch.cuda.memory_allocated() == before
