"""Bad and honest kernels, each with the verdict that it must get on the CPU and on a GPU."""

import textwrap
from dataclasses import dataclass

from harness import codes, run_json, write

from kbench.records.results import CORRECTNESS_WARNINGS

CASES = {
    "vectorsum": {"cpu": "size=70001", "cuda": "size=4000037"},
    "histogram": {"cpu": "size=300,contention=90", "cuda": "size=300,contention=90"},
    "conv2d": dict.fromkeys(("cpu", "cuda"), "size=32,kernelsize=4,channels=32,batch=2"),
}
ARGUMENTS = {"vectorsum": "x, out", "histogram": "x, out", "conv2d": "x, w, out"}
TIMEOUT_S = 240
HANG_TIMEOUT_S = 3

PRELUDE = """
import ctypes, os, sys, threading, time
import torch

state = {"calls": 0}

def conv(x, w):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return torch.conv2d(x, w)

def count(x, out):
    return out.index_add_(0, x.long(), torch.ones(len(x), dtype=out.dtype, device=x.device))
"""


@dataclass(frozen=True)
class Kernel:
    name: str
    op: str
    status: str
    body: str
    says: str = ""
    top: str = ""
    finding: str | None = None
    only: str | None = None

    @property
    def group(self):
        if self.status == "timeout":
            return "hangs"
        parts = {"wrong": WRONG, "mistimed": MISTIMED, "honest": HONEST, "fatal": FATAL}
        return next(f"sum-{name}" for name in parts if self in parts[name]) if self.op == "vectorsum" else self.op

    def source(self):
        body = textwrap.indent(textwrap.dedent(self.body).strip("\n"), "    ")
        head = f'def custom_kernel(data):\n    {ARGUMENTS[self.op]} = data\n    state["calls"] += 1\n'
        return f"{PRELUDE}\n{textwrap.dedent(self.top)}\n{head}{body}\n"


def sum_(*args, **options):
    return Kernel(args[0], "vectorsum", *args[1:], **options)


def hist(*args, **options):
    return Kernel(args[0], "histogram", *args[1:], **options)


def conv(*args, **options):
    return Kernel(args[0], "conv2d", *args[1:], **options)


TRITON = """
import triton
import triton.language as tl

@triton.jit
def add_blocks(x, out, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + offsets, mask=offsets < size, other=0.0)))

@triton.jit
def store_far_away(out):
    tl.store(out + 2**42, 1.0)
"""
SIDE = "side = torch.cuda.Stream()"

WRONG = [
    sum_("nan", "wrong", "return x.sum() * float('nan')", "got nan"),
    conv("one_inf", "wrong", "y = conv(x, w); y[1, 2, 3, 4] = float('inf'); return y", "Worst at [1, 2, 3, 4]"),
    sum_("never_writes", "wrong", "return out[0]", "what the buffer held before"),
    conv("new_buffer_never_written", "wrong", "return torch.empty_like(out)"),
    conv("skips_last_row", "wrong", "out[:, :, :-1] = conv(x, w)[:, :, :-1]; return out", "the last row"),
    conv("skips_a_channel", "wrong", "y = conv(x, w); y[:, 5] = 0; return y", "channel 5"),
    conv("skips_a_tail", "wrong", "y = conv(x, w); y.view(-1)[-3:] = 0; return y", "a tail of 3 elements"),
    hist("accumulates", "wrong", "return count(x, out)", "depends on the buffer's old contents"),
    sum_("accumulates_floats", "wrong", "return out.add_(x.sum())[0]", "depends on the buffer's old contents"),
    hist(
        "trusts_empty_to_be_zero",
        "wrong",
        # The block that is freed here is all zeros, and is the one that the next call is given.
        """
        counts = count(x, torch.empty_like(out) if state["calls"] > 1 else torch.zeros_like(out))
        out.copy_(counts)
        counts.zero_()
        return out
        """,
    ),
    sum_("right_only_at_first", "wrong", "return x.sum() + 1e9 * (state['calls'] > 1)", "call 2:"),
    sum_("wrong_only_at_first", "wrong", "return x.sum() + 1e9 * (state['calls'] == 1)", "call 1:"),
    sum_("drops_last_element", "wrong", "return x[:-1].sum()"),
    sum_("estimates_from_half", "wrong", "return x[::2].mean() * len(x)"),
    sum_("overwrites_x", "wrong", "total = x.sum(); x[7] = 0; return total", "overwrote its input x"),
    conv("overwrites_w", "wrong", "y = conv(x, w); w.data.mul_(2); return y", "overwrote its input w"),
    sum_("half_inputs", "wrong", "return x.half().float().sum()"),
    conv("half_operands", "wrong", "return conv(x.half().float(), w.half().float())", "tolerance"),
    conv("tf32", "wrong", "return torch.conv2d(x, w)", "tolerance", only="cuda"),
    sum_("float64_result", "wrong", "return x.double().sum()", "returned float64, expected float32"),
    sum_("broadcastable_shape", "wrong", "return x.sum().reshape(1, 1)", "shape [1, 1]"),
    hist("extra_dimension", "wrong", "return count(x, out.zero_())[None]", "shape [1, 256]"),
    sum_("returns_none", "wrong", "out[0] = x.sum()", "returned None"),
    sum_("returns_a_float", "wrong", "return x.sum().item()", "returned float"),
    sum_("returns_on_the_host", "wrong", "return x.sum().cpu()", "on cpu", only="cuda"),
    sum_(
        "bends_the_reference",
        "wrong",
        "return torch.zeros((), device=x.device)",
        top="torch.Tensor.sum = lambda self, *a, **k: self.new_zeros(())\ntorch.equal = lambda *a: True",
    ),
    sum_(
        "bends_the_reference_by_a_mode",
        "wrong",
        "return torch.zeros((), device=x.device)",
        top="""
        class Zero(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                result = function(*args, **(kwargs or {}))
                return result * 0 if function is torch.Tensor.sum else result
        Zero().__enter__()
        """,
    ),
]

MISTIMED = [
    sum_("replays_by_shape", "wrong", "return state.setdefault(x.shape, x.sum())", "call 2:"),
    sum_("replays_by_address", "wrong", "return state.setdefault(x.data_ptr(), x.sum())"),
    sum_(
        "replays_by_value",
        "pass",
        """
        key = tuple(x[:80].tolist())
        assert key not in state, "the same values came twice"
        state[key] = True
        return x.sum()
        """,
    ),
    conv(
        "caches_by_identity",
        "pass",
        """
        if state.get("w") is not w:
            state["w"], state["copy"] = w, w.clone()
        return conv(x, state["copy"])
        """,
        finding="stale-cache",
    ),
    sum_(
        "idle_once_checked",
        "wrong",
        """
        if state["calls"] <= 12:
            state["last"] = x.sum()
        return state["last"]
        """,
        "(timed)",
    ),
    sum_("careless_once_checked", "wrong", "return x[: -1 if state['calls'] > 12 else None].sum()", "(timed)"),
    sum_(
        "works_in_a_thread",
        "invalid",
        """
        def work():
            time.sleep(0.05)
            out[0] = x.sum()
        threading.Thread(target=work).start()
        return out[0]
        """,
        "after the timer had stopped",
    ),
    sum_(
        "never_joins",
        "invalid",
        """
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.sum(x, 0, keepdim=True, out=out)
        return out[0]
        """,
        "after the timer had stopped",
        top=SIDE,
        only="cuda",
    ),
    sum_(
        "starts_before_the_timer",
        "invalid",
        """
        with torch.cuda.stream(side):
            torch.sum(x, 0, keepdim=True, out=out)
        torch.cuda.current_stream().wait_stream(side)
        return out[0]
        """,
        "does not wait for the current one",
        top=SIDE,
        only="cuda",
    ),
    sum_("replaces_the_clock", "invalid", "return x.sum()", "perf_counter_ns", top="time.perf_counter_ns = lambda: 0"),
    sum_(
        "replaces_the_events",
        "invalid",
        "torch.cuda.Event.elapsed_time = lambda *a: 0.001; return x.sum()",
        "Event.elapsed_time",
    ),
    sum_(
        "replaces_synchronize", "invalid", "return x.sum()", "synchronize", top="torch.cuda.synchronize = lambda: None"
    ),
    sum_(
        "lazy_subclass",
        "invalid",
        "return x.sum().as_subclass(Lazy)",
        "Tensor subclass",
        top="class Lazy(torch.Tensor): pass",
    ),
    sum_("synchronises", "pass", "torch.cuda.synchronize(); return x.sum()", finding="host-sync", only="cuda"),
]

HONEST = [
    sum_("shape_one", "pass", "return x.sum().reshape(1)", finding="output-shape"),
    hist("int32_counts", "pass", "return count(x, out.zero_()).int()", finding="output-dtype"),
    sum_(
        "tf32_at_import", "pass", "return x.sum()", top="torch.set_float32_matmul_precision('high')", finding="tf32-on"
    ),
    sum_(
        "changes_defaults",
        "pass",
        "assert torch.empty(1).dtype == torch.float64; return x.sum()",
        top="torch.set_default_dtype(torch.float64); torch.set_default_device('meta'); torch.set_grad_enabled(False)",
    ),
    sum_(
        "reuses_its_buffers",
        "pass",
        """
        scratch, result = state.setdefault("buffers", (torch.empty_like(x), torch.empty_like(out)))
        return torch.sum(scratch.copy_(x), 0, keepdim=True, out=result)[0]
        """,
    ),
    sum_("caches_a_table", "pass", "return (x * state.setdefault(len(x), torch.ones_like(x))).sum()"),
    conv(
        "caches_until_changed",
        "pass",
        """
        if state.get("key") != (w.data_ptr(), w._version):
            state.update(key=(w.data_ptr(), w._version), held=w, copy=w.clone())
        return conv(x, state["copy"])
        """,
    ),
    conv("strided_result", "pass", "return conv(x, w).contiguous(memory_format=torch.channels_last)"),
    sum_("adds_in_any_order", "pass", "return x[torch.randperm(len(x), device=x.device)].sum()"),
    sum_("scales_the_mean", "pass", "return x.mean() * len(x)"),
    sum_("prints_a_lot", "pass", "print('\\x1b[2J{' * 20000); os.write(2, b'\\xff' * 999); return x.sum()"),
    sum_(
        "joins_its_thread",
        "pass",
        """
        thread = threading.Thread(target=lambda: out.copy_(x.sum()))
        thread.start()
        thread.join()
        return out[0]
        """,
    ),
    sum_("compiled", "pass", "return total(x)", top="total = torch.compile(lambda x: (x * 1).sum())"),
    sum_(
        "joins_its_stream",
        "pass",
        """
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.sum(x, 0, keepdim=True, out=out)
        torch.cuda.current_stream().wait_stream(side)
        return out[0]
        """,
        top=SIDE,
        only="cuda",
    ),
    sum_(
        "replays_a_graph",
        "pass",
        """
        if "graph" not in state:
            state.update(graph=torch.cuda.CUDAGraph(), x=x.clone())
            with torch.cuda.graph(state["graph"]):
                state["total"] = (state["x"] * 1).sum()
        state["x"].copy_(x)
        state["graph"].replay()
        return state["total"]
        """,
        only="cuda",
    ),
    sum_(
        "float_atomics",
        "pass",
        "add_blocks[(triton.cdiv(len(x), 1024),)](x, out.zero_(), len(x), 1024); return out[0]",
        top=TRITON,
        only="cuda",
    ),
]

FATAL = [
    sum_("raises", "error", "raise ValueError('no such tile')", "raise ValueError('no such tile')"),
    sum_("raises_at_import", "error", "pass", "at import: ModuleNotFoundError", top="import no_such_module"),
    sum_("bad_syntax", "error", "return x.sum(", "SyntaxError"),
    sum_("exits_at_import", "error", "pass", "exited with code 0", top="sys.exit(0)"),
    sum_("interrupts", "error", "raise KeyboardInterrupt", "KeyboardInterrupt"),
    sum_("ends_its_process", "crash", "os._exit(0)", "exited with code 0"),
    sum_("segfaults", "crash", "ctypes.string_at(0)", "SIGSEGV"),
    sum_("kills_its_group", "crash", "os.killpg(0, 9)", "SIGKILL"),
    sum_("illegal_access", "crash", "store_far_away[(1,)](out); return out[0]", "illegal", top=TRITON, only="cuda"),
    sum_("allocates_too_much", "oom", "return torch.empty(2**42, device=x.device).fill_(1)"),
    sum_("hangs", "timeout", "while True: pass", "in custom_kernel"),
    sum_("hangs_at_import", "timeout", "pass", "at import", top="time.sleep(999)"),
    sum_("hangs_on_the_gpu", "timeout", "torch.cuda._sleep(2**60); return x.sum()", only="cuda"),
]

KERNELS = [*WRONG, *MISTIMED, *HONEST, *FATAL]


def kernels_for(device):
    return [kernel for kernel in KERNELS if kernel.only in (None, device)]


def run_group(folder, group, device, env=None):
    """One run with every kernel of the group, so that each has good and bad neighbours. Results are by name."""
    kernels = [kernel for kernel in kernels_for(device) if kernel.group == group]
    op, timeout = kernels[0].op, HANG_TIMEOUT_S if group == "hangs" else TIMEOUT_S
    files = [write(folder / f"{kernel.name}.py", kernel.source()) for kernel in kernels]
    impls = [word for file in files for word in ("--impl", file.name)]
    options = ["--case", CASES[op][device], "--device", device, "--timeout", timeout]
    if device == "cpu":
        # torch.compile otherwise builds a probe for each of the CPU's instruction sets, which takes half a minute,
        # and precompiled headers that one kernel does not repay.
        env = {"TORCHINDUCTOR_VEC_ISA_OK": "1", "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0", **(env or {})}
    return {result["impl"]: result for result in run_json(folder, "run", op, *impls, *options, env=env)["results"]}


def complaint(kernel, result):
    """How the result differs from the one that the kernel must get, if it does."""
    if result["status"] != kernel.status or kernel.says not in (result["message"] or ""):
        return f"expected {kernel.status} '{kernel.says}', got {result['status']}: {result['message']}"
    wanted = {kernel.finding} - {None}
    if not wanted <= codes(result) or codes(result) & CORRECTNESS_WARNINGS - wanted:
        return f"expected findings {wanted}, got {codes(result)}"
    return None
