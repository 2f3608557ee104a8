"""What is stored of a tensor, and the values that are drawn from it."""

import importlib.util
import shutil

import pytest
import torch

from kbench.worker.capture.constants import Watch
from kbench.worker.capture.values import Store, checksum
from kbench.workflows.capture import inputs_template

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=DEVICES)
def drawn(tmp_path, request):
    """Stores a tensor as a capture does, and gives one for each seed as its op does."""
    (tmp_path / "inputs").mkdir()
    spec = importlib.util.spec_from_file_location("inputs", shutil.copy(inputs_template.__file__, tmp_path))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    torch.manual_seed(0)

    def draw(tensor, seeds=(1, 2), *, limit=1 << 30, real=False):
        tensor = tensor.to(request.param)
        (each,) = Store(tmp_path / "inputs", limit).add([("x", tensor, checksum(tensor))])
        file, stride = (each.whole or each.sample).file.partition(".")[0], each.stride and tuple(each.stride)
        stored = module.Stored(
            file, tuple(each.shape), tensor.dtype, stride, each.offset, each.is_data, not each.whole, each.order
        )
        return [
            module.arguments(stored, torch.Generator(request.param).manual_seed(seed), real=real).cpu()
            for seed in seeds
        ]

    return draw


@pytest.mark.parametrize("limit", [1 << 30, 1 << 19])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_new_values_keep_the_scale_of_each_column_and_the_outlier(drawn, dtype, limit):
    real = torch.randn(20_000, 32)
    real[:, 7] *= 20
    real[1234, 3] = -400
    first, second, again = (each.float() for each in drawn(real.to(dtype), (1, 2, 1), limit=limit))
    assert first.equal(again)
    assert (first != second).float().mean() > 0.5
    assert first[:, 3].lt(-300).sum() == 1
    ratios = first.abs().mean(0) / real.abs().mean(0)
    assert ((ratios - 1).abs() < 0.5).all()
    assert ratios.mean() == pytest.approx(1, abs=0.1)


def test_new_values_keep_zeros_infinities_equal_halves_and_their_range(drawn):
    real = torch.randn(50, 32).cos().tril().repeat(1, 2)
    real[0, 5] = real[0, 37] = -torch.inf
    for new in drawn(real):
        assert new[:, :32].equal(new[:, 32:])
        assert not new.equal(real)
        assert (new == 0).equal(real == 0)
        assert new.isinf().equal(real.isinf())
        assert new.max() <= real.max()


def test_one_value_throughout_moves_too_when_nothing_else_can():
    draws = (inputs_template._jittered(torch.ones(9), torch.Generator().manual_seed(seed), False) for seed in range(20))
    assert len({float(each[0]) for each in draws}) > 5


def test_probabilities_still_add_up_to_one(drawn):
    first, second = drawn(torch.randn(50, 64).softmax(-1))
    assert not first.equal(second)
    torch.testing.assert_close(first.sum(-1), torch.ones(50))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(6, 5, 4).permute(2, 0, 1),
        lambda: torch.randn(3, 4, dtype=torch.complex64).conj(),
        lambda: torch.randn(0, 4),
        lambda: torch.tensor(2.5),
        lambda: torch.rand(9, 9) > 0.5,
        lambda: torch.randint(255, (9,), dtype=torch.uint8),
    ],
)
def test_the_real_values_come_back_with_their_layout(drawn, make):
    (back,) = drawn(real := make(), [1], real=True)
    assert back.equal(real)
    assert (back.stride(), back.dtype) == (real.stride(), real.dtype)


@pytest.mark.parametrize("make", [lambda: torch.randperm(500), lambda: torch.full((40, 40), -torch.inf).triu(1)])
def test_indices_and_masks_keep_their_values(drawn, make):
    assert all(each.equal(real) for real in [make()] for each in drawn(real))


def test_indices_past_the_limit_stay_valid(drawn):
    (labels,) = drawn(torch.randint(5, 900, (50_000,)), [1], limit=0)
    assert 5 <= labels.min() < labels.max() < 900


def test_offsets_past_the_limit_stay_sorted_between_their_ends(drawn):
    (offsets,) = drawn(real := torch.randint(9, (50_000,)).cumsum(0), [1], limit=0)
    assert offsets.diff().min() >= 0
    assert offsets[[0, -1]].equal(real[[0, -1]])


def test_the_slots_of_a_scatter_past_the_limit_stay_distinct_and_in_range(drawn):
    (slots,) = drawn(torch.randperm(50_000), [1], limit=0)
    assert slots.sort().values.equal(torch.arange(50_000))


def watched(first, later):
    watch = Watch(first, [first], in_place=False)
    for value in later:
        if not watch.ended:
            watch.see(value)
    return watch.holds


def test_only_a_tensor_that_keeps_coming_back_unchanged_is_constant():
    first, other = torch.randn(2, 9).clone(), torch.randn(9)
    assert watched(first, [other, other, first, other, other])
    assert watched(first.T, [first.T])
    assert not watched(first, [other] * 5)
    assert not watched(first, [first] * 3 + [other] * 20)
    assert not watched(first, (first.data.add_(1) for _ in range(3)))
    assert not watched(first.requires_grad_(), [first] * 3)
