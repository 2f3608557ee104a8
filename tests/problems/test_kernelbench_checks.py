"""What kbench adds to KernelBench's own check: Model's parameters, float64 and stress inputs."""

from harness import codes
from small_ops import DEVICES, model_rows, said, verdicts

LAYERS = "self.a = nn.Linear(32, 32)\nself.b = nn.Linear(32, 32)"
SWAPPED = "self.b = nn.Linear(32, 32)\nself.a = nn.Linear(32, 32)"
NORM = "self.norm = nn.LayerNorm(32)"


@DEVICES
def test_a_solution_gets_models_parameters_by_name_unless_it_has_made_its_own_of_them(tmp_path, device):
    solutions = {
        "swapped": (SWAPPED, "2 * self.b(self.a(x))"),
        "keeps_a_copy": (
            f"{SWAPPED}\nself.register_buffer('t', self.b.weight.detach().T.clone())",
            "2 * (self.a(x) @ self.t + self.b.bias)",
        ),
        "folds_the_factor": (f"{LAYERS}\nself.b.weight.data *= 2\nself.b.bias.data *= 2", "self.b(self.a(x))"),
        "other_names": (LAYERS.replace("self.a", "self.c"), "2 * self.b(self.c(x))"),
        "one_twice": (SWAPPED, "2 * self.a(self.a(x))"),
    }
    rows = model_rows(tmp_path, "torch.rand(8, 32)", (LAYERS, "2 * self.b(self.a(x))"), solutions, device=device)
    assert verdicts(rows) == dict.fromkeys(solutions, "pass") | {"one_twice": "wrong"}, rows


@DEVICES
def test_parameters_that_start_uniform_get_other_values(tmp_path, device):
    plain = "F.layer_norm(x, [32])"
    solutions = {
        "right": (NORM, f"{plain} * self.norm.weight + self.norm.bias"),
        "keeps_a_copy": (
            f"{NORM}\nself.register_buffer('w', self.norm.weight + 0)",
            f"{plain} * self.w + self.norm.bias",
        ),
        "renamed": ("self.gain = nn.Parameter(torch.ones(32))", f"{plain} * self.gain"),
        "no_bias": (NORM, f"{plain} * self.norm.weight"),
        "no_parameters": ("pass", plain),
    }
    rows = model_rows(tmp_path, "torch.rand(8, 32)", (NORM, "self.norm(x)"), solutions, device=device)
    wrong = dict.fromkeys(["no_bias", "no_parameters"], "fails-stress")
    assert verdicts(rows) == dict.fromkeys(solutions, "pass") | wrong, rows
    assert "norm.weight, norm.bias" in said(rows["no_bias"], "fails-stress")


def test_running_statistics_are_tried_in_eval_mode_under_all(tmp_path):
    model = ("self.norm = nn.BatchNorm1d(32)", "self.norm(x)")
    solutions = {"same": model, "k": (model[0], "F.batch_norm(x, None, None, self.norm.weight, self.norm.bias, True)")}
    for level, verdict in (("values", "pass"), ("all", "fails-stress")):
        rows = model_rows(tmp_path, "torch.rand(8, 32)", model, solutions, f"--stress={level}")
        assert verdicts(rows) == {"same": "pass", "k": verdict}


@DEVICES
def test_what_passes_only_the_problems_own_check_is_imprecise(tmp_path, device):
    solutions = {
        "halves": ("pass", "x[:, :999] @ x[:, :999].T + x[:, 999:] @ x[:, 999:].T"),
        "fp16_inputs": ("pass", "x.half().float() @ x.half().float().T"),
    }
    rows = model_rows(tmp_path, "torch.rand(32, 2048)", ("pass", "x @ x.T"), solutions, "--stress=off", device=device)
    assert verdicts(rows) == {"halves": "pass", "fp16_inputs": "imprecise"}, rows
    assert "fp16" in said(rows["fp16_inputs"], "imprecise")
    rows = model_rows(
        tmp_path, "torch.rand(2, 99999)", ("pass", "x.softmax(1)"), {"k": ("pass", "0 * x")}, device=device
    )
    assert verdicts(rows) == {"k": "fails-stress imprecise"}


@DEVICES
def test_a_solution_passes_for_being_nearer_to_float64_and_not_for_being_as_near(tmp_path, device):
    solutions = {
        "nearer": ("pass", "x + 0"),
        "as_near": ("pass", "(x * 5 + 4e4 - 4e4) / 5"),
        "off": ("pass", "x + 0.02"),
    }
    model = ("pass", "(x * 3 + 2e4 - 2e4) / 3")
    rows = model_rows(tmp_path, "torch.rand(8, 512)", model, solutions, device=device)
    assert verdicts(rows) == {"nearer": "pass", "as_near": "wrong", "off": "wrong"}, rows
    assert "KernelBench itself will reject it" in said(rows["nearer"], "closer-than-reference")
    assert "the difference is rounding" in rows["as_near"]["message"]


@DEVICES
def test_leaving_out_a_dropout_is_not_nearer(tmp_path, device):
    model = ("pass", "F.dropout(x, 0.1).mean(1)")
    rows = model_rows(
        tmp_path, "torch.rand(64, 512)", model, {"k": ("pass", "x.mean(1)"), "same": model}, device=device
    )
    assert verdicts(rows) == {"k": "wrong", "same": "pass"}
    assert not codes(rows["same"]) - {"weak-op"}


def test_a_model_that_computes_in_tf32_allows_a_solution_its_own_tf32_on_stress_inputs(tmp_path):
    init = "self.w = nn.Parameter(torch.randn(256, 64) / 64)"
    forward = """
        def tf32(values):
            on = values.dtype == torch.float32 and torch.backends.cudnn.allow_tf32
            return (values.view(torch.int32) + {half} & -8192).view(torch.float32) if on else values
        return (tf32(x) @ tf32(self.w.detach())){then}.tanh() / 8
    """
    model, truncates = ((init, forward.format(half=half, then="")) for half in (4096, 0))
    solutions = {"truncates": truncates, "clamps": (init, forward.format(half=4096, then=".clamp(-2, 2)"))}
    rows = model_rows(tmp_path, "torch.rand(64, 256)", model, solutions)
    assert verdicts(rows) == {"truncates": "pass", "clamps": "fails-stress"}, rows
