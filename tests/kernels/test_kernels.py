"""The built-in CUDA kernels, called directly: on the GPU where there is one, and in the emulator everywhere."""

import importlib

import emulator
import pytest
import torch

from impls.conv2d import fft_fused
from impls.grayscale import four_pixels
from impls.histogram import lane_counters
from impls.prefixsum import look_back
from impls.sort import onesweep
from impls.vectorsum import collector
from kbench.devices.nvidia.tools import find_tool

gpu = pytest.mark.gpu


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def device(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "cpu":
        emulator.install(monkeypatch, fft_fused, lane_counters, collector, four_pixels, look_back, onesweep)
    return request.param


def check_sum(impl, x):
    assert impl.custom_kernel((x, x.new_full([1], torch.nan))) == x.sum(dtype=torch.float64)


def check_histogram(impl, x):
    expected = torch.bincount(x, minlength=256)
    assert torch.equal(impl.custom_kernel((x, torch.full([256], -7, device=x.device))), expected)


def small_integers(size, device):
    """Their sums are exact in fp32, in any order."""
    return torch.empty(size, device=device).random_(1, 4)


def random_bytes(size, device):
    return torch.empty(size, dtype=torch.uint8, device=device).random_()


# As a share of the output's rms. Filters in 20 bits have several times the usual error.
PACKED_ERROR = 7e-6


def check_conv(device, size, taps, channels, batch, error=3e-6):
    side = size - taps + 1
    # One element in, so that nothing is aligned.
    x = torch.randn(batch * channels * size**2 + 1, device=device)[1:].view(batch, channels, size, size)
    w = torch.randn(channels**2 * taps**2 + 1, device=device)[1:].view(channels, channels, taps, taps)
    fenced = torch.full([batch + 2, channels, side, side], torch.nan, device=device)
    expected = torch.conv2d(x.cpu().double(), w.cpu().double())
    errors = fft_fused.custom_kernel((x, w, fenced[1:-1])).cpu() - expected
    # Far inside the op's tolerance: leaving out any one of the split products costs 1e-4.
    assert errors.abs().max() < error * channels**0.5 * taps
    assert fenced[[0, -1]].isnan().all()


@pytest.fixture
def only_tile(monkeypatch):
    def restrict(tile):
        monkeypatch.setattr(fft_fused, "TILES", [tile])
        monkeypatch.setattr(fft_fused, "choose_plan", fft_fused.choose_plan.__wrapped__)

    return restrict


@pytest.mark.parametrize("tile", fft_fused.TILES)
def test_conv2d_with_every_tile(device, only_tile, tile):
    only_tile(tile)
    check_conv(device, tile + 3, 3, 3, 1)


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1, 1), (8, 2, 75, 1), (43, 2, 99, 1), (55, 2, 9, 1), (23, 21, 3, 2), (17, 17, 2, 1)],
    ids=[
        "one value",
        "two blocks of filters",
        "a tail of filters",
        "a full block of tiles",
        "filters in pieces",
        "one output",
    ],
)
def test_conv2d_at_the_edges_of_its_blocks(device, only_tile, shape):
    only_tile(8)
    check_conv(device, *shape)


@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_conv2d_with_packed_spectra(device, only_tile, monkeypatch, size):
    only_tile(16)
    monkeypatch.setattr(fft_fused, "PACKED_FROM", 0)
    x, w = torch.randn(1, 35, 20, 20, device=device), torch.randn(35, 35, 5, 5, device=device)
    # The first two filters' spectra are just under a power of 2 throughout, and the second also has a NaN.
    w[:2] = 0
    w[:2, :, 0, 0] = 1 - 2**-24
    w[1, 3, 0, 0] = torch.nan
    result = fft_fused.custom_kernel((x / size, w * size, x.new_empty(1, 35, 16, 16))).cpu().double()
    expected = torch.conv2d(x.cpu().double(), w.cpu().double())
    torch.testing.assert_close(result, expected, rtol=0, atol=PACKED_ERROR * 35**0.5 * 5, equal_nan=True)


def test_conv2d_in_uneven_rounds_of_several_blocks(device, only_tile, monkeypatch):
    only_tile(8)
    monkeypatch.setattr(fft_fused, "ROUND_BYTES", 300_000)
    check_conv(device, 50, 2, 2, 4)


@gpu
@pytest.mark.parametrize("wgmma", [False, True])
def test_conv2d_with_every_count_of_steps(only_tile, monkeypatch, wgmma):
    only_tile(8)
    if not wgmma:
        real, older = torch.cuda.get_device_properties, emulator.Gpu()
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda *gpu: real(*gpu) if gpu else older)
    for steps in range(1, 9):
        check_conv("cuda", 8, 2, 64 + steps, 8 * steps - 1)
    monkeypatch.setattr(fft_fused, "PACKED_FROM", 0)
    for steps, channels in enumerate([9, 32, 70, 96, 130, 150, 161, 132], 1):
        check_conv("cuda", 8, 2, channels, 8 * steps - 1, error=PACKED_ERROR)


@pytest.mark.parametrize("wide", [False, True])
def test_sums_and_histograms_of_inputs_that_start_and_end_anywhere(device, monkeypatch, wide):
    for impl in (collector, lane_counters) if wide else ():
        monkeypatch.setattr(impl, "NARROW_UNITS", 0)
    for start, size in [(0, 1), (1, 2), (3, 4), (15, 17), (2, 2050), (0, 65536), (9, 400_003)]:
        check_sum(collector, small_integers(start + size, device)[start:])
        check_histogram(lane_counters, random_bytes(start + size, device)[start:])


@gpu
@pytest.mark.parametrize("name", ["histogram.cub_cooperative", "histogram.cub", "vectorsum.one_pass", "vectorsum.cub"])
def test_the_other_kernels_take_inputs_that_start_anywhere(name):
    impl = importlib.import_module(f"impls.{name}")
    if impl.NEEDS == "nvcc" and not find_tool("nvcc"):
        pytest.skip("needs nvcc")
    check, draw = (check_sum, small_integers) if "sum" in name else (check_histogram, random_bytes)
    for size in (3, 100_003):
        check(impl, draw(size, "cuda")[1:])


def fenced_call(impl, x, size, start=0):
    """The output, from a buffer that starts `start` elements past a 16-byte boundary."""
    room = x.new_full([size + 16], -7.0)
    result = impl.custom_kernel((x, room[8 + start :][:size]))
    assert (room[: 8 + start] == -7).all() and (room[8 + start + size :] == -7).all()
    return result


def test_grayscale_of_images_that_start_and_end_anywhere(device):
    for x_start, out_start, pixels in [(0, 0, 1), (0, 0, 1024), (0, 0, 1031), (1, 0, 300), (0, 3, 300)]:
        x = torch.rand(x_start + 3 * pixels, device=device)[x_start:].view(pixels, 3)
        expected = x.double() @ x.new_tensor([0.2989, 0.5870, 0.1140], dtype=torch.float64)
        assert (fenced_call(four_pixels, x, pixels, out_start) - expected).abs().max() <= 4 * 2**-24


@pytest.mark.parametrize("large", [False, True])
def test_scans_of_inputs_that_start_and_end_anywhere(device, monkeypatch, large):
    monkeypatch.setattr(look_back, "LARGE_FROM", 0 if large else 1 << 40)
    # The last has more tiles than one look back takes in.
    for x_start, out_start, size in [(0, 0, 1), (1, 0, 20_000), (0, 2, 24_576), (0, 0, 50_003 if large else 320_003)]:
        x = small_integers(x_start + size, device)[x_start:]
        assert torch.equal(fenced_call(look_back, x, size, out_start), x.cumsum(0))


def test_an_infinity_does_not_reach_the_sums_before_it(device):
    x = small_integers(9000, device)
    x[5001] = torch.inf
    assert torch.equal(fenced_call(look_back, x, len(x)), x.cumsum(0))


def check_sort(x):
    result = fenced_call(onesweep, x, len(x), 1)
    torch.testing.assert_close(result, x.cpu().sort().values.to(x.device), rtol=0, atol=0, equal_nan=True)
    # Equal values can differ in their bits, and none of those may be lost.
    assert torch.equal(result.view(torch.int32).sort().values, x.view(torch.int32).sort().values)


def any_bits(size, device, low=-(2**31), high=2**31):
    return torch.randint(low, high, [size + 1], device=device).int().view(torch.float32)[1:]


@pytest.mark.parametrize(("tile", "wide"), list(zip(onesweep.TILES.values(), [False, True, False], strict=True)))
def test_sorts_of_any_values_with_every_tile(device, monkeypatch, tile, wide):
    if tile.shared_bytes(torch.int64) > torch.cuda.get_device_properties().shared_memory_per_block_optin:
        pytest.skip("needs more shared memory")
    monkeypatch.setattr(onesweep, "TILES", {0: tile})
    monkeypatch.setattr(onesweep, "WIDE_FROM", 0 if wide else 1 << 40)
    # More tiles than one look back takes in, and on a GPU more than run at once.
    tiles = 700 if device == "cuda" else tile.window + 1
    x = any_bits(tiles * tile.threads * tile.items + 619, device)
    x[:7] = x.new_tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, -torch.nan, 1e-45])
    x[4000:6000] = 1.5
    check_sort(x)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_gpu_with_little_shared_memory_sorts_in_smaller_tiles(device, monkeypatch):
    largest, *_, smallest = onesweep.TILES.values()
    monkeypatch.setattr(onesweep, "TILES", {1: largest, 0: smallest})
    gpu = emulator.Gpu(shared_memory_per_block_optin=64 << 10)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda *_: gpu)
    load, threads = onesweep.load_kernel, set()
    monkeypatch.setattr(onesweep, "load_kernel", lambda *args: threads.add(args[2]["THREADS"]) or load(*args))
    check_sort(any_bits(1, device))
    assert threads == {smallest.threads}


@pytest.mark.parametrize("span", [256, 257])
def test_sorts_on_either_side_of_the_range_that_three_passes_cover(device, monkeypatch, span):
    # Keys are these bits plus 1, modulo 2^16. The third digit wraps around within the range.
    low = 0x45C30000 - 1
    x = any_bits(4099, device, low, low + (span << 16))
    x.view(torch.int32)[:2] = torch.tensor([low + (span << 16) - 1, low])
    check_sort(x)


@gpu
def test_long_scans_and_sorts_are_right_in_a_graph_and_on_two_streams_at_once():
    x = torch.empty(6_000_003, device="cuda")
    calls = [(impl, torch.empty_like(x), torch.cuda.Stream()) for impl in (look_back, onesweep) for _ in range(2)]
    graphs = [torch.cuda.CUDAGraph() for _ in calls]
    for graph, (impl, out, stream) in zip(graphs, calls, strict=True):
        impl.custom_kernel((x, out))
        with torch.cuda.graph(graph, stream=stream):
            impl.custom_kernel((x, out))
    for _ in range(20):
        x.random_(-999, 1000)
        torch.cuda.synchronize()
        for graph, (_, _, stream) in zip(graphs, calls, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
        for impl, out, _ in calls:
            assert torch.equal(out, x.sort().values if impl is onesweep else x.cumsum(0))


# On an H100 these take each of its tiles in turn, and the first two give an SM more than one.
PRODUCTS = [(2808, 2808, 200), (2064, 2576, 1040), (1030, 1000, 200), (8, 8, 8)]


def test_a_product_takes_the_largest_tile_that_keeps_the_sms_busy():
    from impls.matmul import tiled

    assert [tiled.choose_tile(tiled.HOPPER_TILES, m, n, 132) for m, n, _ in PRODUCTS] == tiled.HOPPER_TILES


@gpu
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("shape", [*PRODUCTS, (1288, 1160, 72), (1500, 1501, 3)])
def test_products_with_every_tile_of_matrices_that_start_anywhere(shape, start):
    from impls.matmul import tiled

    m, n, k = shape
    a, b = (torch.randint(-1, 2, [start + size], device="cuda").half()[start:] for size in (m * k, k * n))
    a, b, fenced = a.view(m, k), b.view(k, n), a.new_full([m + 16, n], torch.nan)
    assert torch.equal(tiled.custom_kernel((a, b, fenced[8:-8])), a.double() @ b.double())
    assert fenced[:8].isnan().all() and fenced[-8:].isnan().all()


def test_what_a_broken_off_call_leaves_behind_does_not_reach_the_next(device):
    stream = torch.cuda.current_stream()
    # A sum of 1.0 in every slot, and two blocks yet to pass the gate, under the number of the call before.
    collector._slots(stream).fill_(next(collector._calls) + 1 << 32 | 0x3F800000)
    lane_counters._gate(stream).fill_(next(lane_counters._calls) << 32 | 2)
    check_sum(collector, small_integers(2_000_003, device))
    check_histogram(lane_counters, random_bytes(2_000_003, device))


@gpu
def test_a_cuda_graph_of_them_can_be_replayed_on_new_values():
    x, values = small_integers(3_000_001, "cuda"), random_bytes(3_000_001, "cuda")
    total, counts = x.new_empty(1), x.new_empty(256, dtype=torch.int64)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    for recording in (torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream)):
        torch.cuda.synchronize()
        with recording:
            collector.custom_kernel((x, total))
            lane_counters.custom_kernel((values, counts))
    for _ in range(50):
        x.random_(1, 4), values.random_()
        graph.replay()
        assert total == x.sum(dtype=torch.float64)
        assert torch.equal(counts, torch.bincount(values, minlength=256))


@gpu
def test_the_sum_has_the_same_bits_on_every_call():
    x = torch.randn(13_107_203, device="cuda")
    assert len(torch.stack([collector.custom_kernel((x, x.new_empty(1))) for _ in range(500)]).unique()) == 1


@pytest.fixture
def large_gpu():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 30 << 30:
        pytest.skip("needs 30 GiB of free memory")
    yield
    torch.cuda.empty_cache()


@gpu
@pytest.mark.usefixtures("large_gpu")
def test_past_two_to_the_31_elements():
    x = torch.zeros(2**31 + 2**20 + 3, device="cuda")
    x[::1021], x[-5000:] = 1, 3
    expected = sum(piece.sum(dtype=torch.float64) for piece in x.split(1 << 28))
    for name in ["collector", "one_pass", "two_pass", *["cub"] * bool(find_tool("nvcc"))]:
        assert importlib.import_module(f"impls.vectorsum.{name}").custom_kernel((x, x.new_empty(1))) == expected

    # Nearly all are 0, so that one bin passes 2^32.
    values = x.view(torch.uint8)[1:]
    expected = sum(torch.bincount(piece[piece != 0], minlength=256) for piece in values.split(1 << 28))
    expected[0] = len(values) - expected.sum()
    for name in ["lane_counters", "cub_cooperative", *["cub"] * bool(find_tool("nvcc"))]:
        counts = importlib.import_module(f"impls.histogram.{name}").custom_kernel((values, torch.ones_like(expected)))
        assert torch.equal(counts, expected)

    images, w = x[: 2049 * 2**20].normal_().view(2049, 16, 256, 256), torch.randn(16, 16, 1, 1, device="cuda")
    out = fft_fused.custom_kernel((images, w, torch.empty_like(images)))
    for index in (0, 1024, 2047, 2048):
        expected = torch.conv2d(images[index].cpu().double(), w.cpu().double())
        assert (out[index].cpu() - expected).abs().max() < 2e-5


@gpu
@pytest.mark.usefixtures("large_gpu")
def test_outputs_past_two_to_the_31_elements():
    from impls.vectoradd import streaming

    size = 2**31 + 2**20 + 3
    x = torch.zeros(size, device="cuda")
    x[::1021] = 1
    out, ones = torch.empty_like(x), -(-size // 1021)
    assert torch.equal(look_back.custom_kernel((x, out))[::1021], torch.arange(1, ones + 1, device="cuda"))
    onesweep.custom_kernel((x, out))
    assert out[:-ones].max() == 0 and out[-ones:].min() == 1

    four_pixels.custom_kernel((x[: size // 3 * 3].fill_(1).view(-1, 3), out[: size // 3]))
    assert all(abs(end - 0.9999) < 1e-6 for end in out[: size // 3].aminmax())
    halves = x.view(torch.float16)[:size].fill_(2)
    assert streaming.custom_kernel((halves, halves, out.view(torch.float16)[:size])).aminmax() == (4, 4)
