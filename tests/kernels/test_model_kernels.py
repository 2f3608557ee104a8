"""The kernels for a language model's ops, called directly: on the GPU where there is one, and else in the emulator."""

import emulator
import pytest
import torch

from impls.cross_entropy import split_rows
from impls.decode_attention import split_kv
from impls.fp8_gemm import split_k, warp_specialized
from impls.rmsnorm import persistent_rows
from impls.topk import group_maxima
from suites.cross_entropy import op as cross_entropy
from suites.decode_attention import op as attention
from suites.fp8_gemm import op as fp8_gemm
from suites.rmsnorm import op as rmsnorm
from suites.topk import op as topk

gpu = pytest.mark.gpu


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def rng(request, monkeypatch):
    if request.param == "cpu":
        emulator.install(monkeypatch, group_maxima, split_kv, persistent_rows)
    return torch.Generator(request.param).manual_seed(0)


def check_with_gradients(op, impl, data, count):
    """The first `count` inputs get gradients. Each result may be off by its rounding, and a little of the largest."""
    narrow = [each.requires_grad_() for each in data[:count]]
    wide = [each.detach().double().requires_grad_() for each in narrow]
    result, expected = impl.custom_kernel(data), op.reference(*wide, *data[count:])
    upstream = torch.randn_like(result)
    found = (result, *torch.autograd.grad(result, narrow, upstream))
    for each, right in zip(found, (expected, *torch.autograd.grad(expected, wide, upstream)), strict=True):
        torch.testing.assert_close(each.double(), right.double(), rtol=2**-8, atol=1e-5 * right.abs().max().item())


@pytest.mark.parametrize(
    "shape",
    [(150, 13), (7, 7168), (4, 32768)],
    ids=["more rows than stages", "part of a warp's units", "too wide for shared memory"],
)
def test_rmsnorm_and_its_gradients(rng, shape):
    x, weight, eps = rmsnorm.generate(*shape, rng=rng)
    # One element in, so that it is not aligned.
    weight = torch.cat([weight[:1], weight])[1:]
    check_with_gradients(rmsnorm, persistent_rows, (x, weight, eps), 2)


@pytest.fixture
def on_gpu():
    return torch.Generator("cuda").manual_seed(0)


@gpu
@pytest.mark.parametrize("classes", [3, 50257, 128256])
def test_cross_entropy_of_masked_and_large_logits(on_gpu, classes):
    logits, target = cross_entropy.generate(37, classes, 20, rng=on_gpu)
    # Whole pieces of these rows are masked.
    logits[:10, : classes - 2], target[:10] = -torch.inf, classes - 1
    logits[10:20] += 30_000
    check_with_gradients(cross_entropy, split_rows, (logits, target), 1)


@gpu
def test_cross_entropy_needs_no_more_memory_than_the_gradient(on_gpu):
    logits, target = cross_entropy.generate(256, 128256, 10, rng=on_gpu)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    split_rows.custom_kernel((logits.requires_grad_(), target)).backward()
    assert torch.cuda.max_memory_allocated() - before < 1.05 * logits.nbytes


def check_topk(x, k):
    assert topk.check(group_maxima.custom_kernel((x, k)), x.double().topk(k), x.double(), k) is None


@pytest.mark.parametrize("values", ["normal", "tied", "ascending", "descending", "constant"])
def test_topk_of_rows_that_start_and_end_anywhere(rng, values):
    for cols, k in [(64, 64), (67, 1), (4100, 50), (20_001, 64), (40_000, 7)]:
        check_topk(*topk.generate(2, cols, k, values, rng=rng))
    x, _ = topk.generate(1, 5001, 1, values, rng=rng)
    check_topk(x[:, 1:], 33)


def test_topk_orders_every_kind_of_value_as_torch_does(rng):
    x = torch.full([3, 4100], -torch.inf, device=rng.device)
    x[1, 4092:] = x.new_tensor([0.0, -0.0, torch.inf, torch.nan, -torch.nan, 1e-45, -1e-45, -3e38])
    # These differ only in their last byte.
    x[2] = 1 + torch.randint(200, [4100], generator=rng, device=rng.device) * 2.0**-23
    check_topk(x, 20)


def check_attention(data):
    result, expected = split_kv.custom_kernel(data), attention.reference(data[0].float(), *data[1:])
    # The weights and the result are each rounded to bf16 once.
    torch.testing.assert_close(result.float(), expected, rtol=2**-8, atol=2**-7 * expected.abs().max().item())


@pytest.mark.parametrize(
    "case",
    [(1, 1, 1, 1, 128, 1), (3, 700, 2, 4, 128, 16), (1, 1300, 1, 19, 64, 7), (2, 90, 1, 9, 256, 64)],
    ids=["one key", "ragged chunks", "two blocks of heads", "the widest heads"],
)
def test_attention_reads_nothing_past_a_sequence(rng, case):
    batch, length, *heads = case
    _, k_cache, v_cache, block_table, lengths = data = attention.generate(batch, length, True, *heads, rng=rng)
    for pages, used in zip(block_table, lengths, strict=True):
        unused = (pages[:, None] * case[-1] + torch.arange(case[-1], device=rng.device)).flatten()[used:]
        k_cache.flatten(0, 1)[unused] = v_cache.flatten(0, 1)[unused] = torch.nan
        pages[-(-used // case[-1]) :] = -1
    # The second call finds the tickets as the first left them.
    check_attention(data)
    check_attention(data)


def test_attention_gives_zeros_for_the_padding_of_a_batch(rng):
    data = attention.generate(2, 300, False, 1, 4, 128, 16, rng=rng)
    data[-1][0] = 0
    result = split_kv.custom_kernel(data)
    assert not result[0].any() and result[1].all()


# The batch, the length and the key heads. On an H100 these take each kind of plan in turn.
BATCHES = [(1, 3000, 4), (7, 1900, 8), (2, 20_000, 8), (40, 1500, 8)]


def test_attention_plans_for_short_and_long_batches():
    plans = [split_kv.choose_plan(length, batch * heads, 12, 132, True) for batch, length, heads in BATCHES]
    assert [(each.warps, each.cluster) for each in plans] == [(8, 1), (8, 2), (12, 1), (4, 1)]


@gpu
@pytest.mark.parametrize(("group", "dim"), [(4, 128), (16, 128), (8, 256)])
def test_attention_with_every_plan(on_gpu, group, dim):
    for batch, length, heads in BATCHES:
        check_attention(attention.generate(batch, length, True, heads, group, dim, 16, rng=on_gpu))


# On an H100 these take each kind of plan in turn. The last two give an SM more than one tile.
PRODUCTS = [(3, 16, 1408), (33, 3600, 896), (64, 7184, 1152), (9, 9008, 768), (201, 3088, 640), (1030, 4496, 896)]
PRODUCTS += [(2300, 3216, 640)]


def test_fp8_plans_for_few_and_many_rows():
    plans = [warp_specialized.choose_plan(m, n, k // 128, 132) for m, n, k in PRODUCTS]
    assert [(each.rows, each.columns, each.splits, each.turns) for each in plans] == [
        *[(8, 64, 8, 1), (64, 64, 2, 1), (64, 64, 1, 2), (16, 64, 1, 1)],
        *[(64, 128, 1, 2), (128, 128, 1, 1), (128, 256, 1, 1)],
    ]


@pytest.fixture(params=[split_k, warp_specialized], ids=["split_k", "warp_specialized"])
def fp8_impl(request):
    capability = torch.cuda.get_device_capability()
    if capability < (8, 9) or (request.param is warp_specialized and capability[0] != 9):
        pytest.skip("needs another GPU")
    return request.param


@gpu
def test_fp8_products_of_small_integers_are_exact_with_every_plan(on_gpu, fp8_impl):
    for m, n, k in PRODUCTS:
        *inputs, out = fp8_gemm.generate(m, n, k, rng=on_gpu)
        for values in inputs[:2]:
            values.copy_(torch.randint(-2, 3, values.shape, device="cuda").float())
        for scales in inputs[2:]:
            scales.random_(1, 6)
        fenced = out.new_full([m + 2, n], torch.nan)
        result = fp8_impl.custom_kernel((*inputs, fenced[1:-1]))
        assert torch.equal(result, fp8_gemm.reference(*inputs).bfloat16())
        assert fenced[[0, -1]].isnan().all()


@gpu
def test_attention_in_graphs_that_are_first_calls_and_replay_in_any_order(on_gpu):
    data = attention.generate(2, 3000, True, 2, 4, 128, 16, rng=on_gpu)
    expected, graphs, results = split_kv.custom_kernel(data), [torch.cuda.CUDAGraph() for _ in "ab"], []
    stream = torch.cuda.Stream()
    for graph in graphs:
        with torch.cuda.graph(graph, stream=stream):
            results.append(split_kv.custom_kernel(data))
    for index in (1, 0, 1):
        results[index].zero_()
        graphs[index].replay()
        assert torch.equal(results[index], expected)


@gpu
def test_rows_past_two_to_the_31_elements(on_gpu):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 30 << 30:
        pytest.skip("needs 30 GiB of free memory")
    x = torch.empty(2**17 + 2, 2**14, dtype=torch.bfloat16, device="cuda").normal_()
    weight, target = x[0].clone(), torch.full([len(x)], -100, device="cuda")
    target[-2:] = 5

    def last_gradients(impl, rows, *rest):
        result = impl.custom_kernel((rows := rows.detach().requires_grad_(), *rest))
        return torch.autograd.grad(result, rows, result)[0][-2:].clone()

    assert torch.equal(*(last_gradients(persistent_rows, rows, weight, 1e-5) for rows in (x, x[-2:])))
    assert torch.equal(*(last_gradients(split_rows, rows, target[-len(rows) :]) for rows in (x, x[-2:])))

    cache, q = x.view(-1, 16, 8, 128), x[0, :1024].view(1, 8, 128)
    table, lengths = (torch.tensor(each, dtype=torch.int32, device="cuda") for each in ([[len(cache) - 1]], [16]))
    check_attention((q, cache, cache, table, lengths))
    wide = x.float()
    assert torch.equal(group_maxima.custom_kernel((wide, 9))[0][-2:], wide[-2:].topk(9).values)
