"""Each kernel against the operation of the plain model that it replaces."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from f5serve.engine.cuda.hopper.tiling import COSTS
from f5serve.engine.cuda.layers import FP8, Epilogue, fp8_linear, half_convolution, half_linear
from f5serve.nn import dit
from f5serve.nn.layout import Layout
from tests.engine.cuda.cases import for_each_kernel_set, on_gpu

SPEC = dit.DiTSpec(channels=100, dim=256, depth=1, heads=2, head_dim=64, ff_dim=384, rotated=2)
SLOTS = 4
BOUNDS = {torch.float16: 3e-3, torch.bfloat16: 2.4e-2, FP8: 8e-2}  # by the type that a result is stored in
LENGTHS = [(131, 5, 64), on_gpu((1100, 1, 193, 128, 4096, 385))]
ODD_KEYS = tuple(length for strips in range(8) for length in (129 + 16 * strips, 272 + 16 * strips))
# The interpreter has no bfloat16 GEMMs, and does not round to FP8 as a GPU does.
NARROW = [pytest.param(torch.float16, id="fp16"), on_gpu(torch.bfloat16, "bf16"), on_gpu(FP8, "fp8")]
VARIANTS = {"v1": SPEC, "v0": replace(SPEC, rotated=1), "qk_norm": replace(SPEC, qk_norm=True)}


class Step:
    """Kernels with a batch loaded. Rows past its last frame hold NaN, as an earlier batch may have left them."""

    def __init__(self, kernel_set, lengths, spec=SPEC, narrow=torch.float16):
        if narrow == FP8 and torch.cuda.get_device_capability() < (8, 9):
            pytest.skip("needs a GPU with FP8")
        self.half = torch.float16 if narrow == FP8 else narrow
        torch.manual_seed(sum(lengths))
        kind, self.device = kernel_set
        self.layout, self.rows = Layout(lengths), sum(lengths) + 70
        self.kernels = kind(spec, self.rows, self.device)
        slots = [(3 * index + 1) % SLOTS for index in range(len(lengths))]
        self.kernels.batch.upload(self.layout, slots)
        self.slot = torch.tensor(slots)[self.layout.sequence]

    def buffer(self, width, dtype=None):
        return torch.full((self.rows, width), torch.nan).to(self.device, dtype or self.half)

    def random(self, width, dtype=None, spread=1.0):
        """A buffer, and the float32 values of its frames."""
        values = (spread * torch.randn(self.layout.frames, width)).to(dtype or self.half)
        buffer = self.buffer(width, dtype)
        buffer[: len(values)] = values
        return buffer, values.float()

    def table(self, width, count):
        """Views of a modulation table, and each frame's values."""
        table = torch.randn(SLOTS, count * width).to(self.half)
        return table.to(self.device).split(width, dim=1), table.float()[self.slot].split(width, dim=1)

    def layer(self, inputs, outputs, fp8):
        """A layer for the kernels, and the same one in float32."""
        plain = nn.Linear(inputs, outputs).requires_grad_(False)
        layer = fp8_linear(plain, self.device, 1.0) if fp8 else half_linear(plain, self.device, self.half)
        plain.weight.copy_(layer.weight.float() * (layer.scale[:, None] if fp8 else 1))
        return layer, plain

    def check(self, buffer, expected):
        found, rest = buffer.float().cpu().split([self.layout.frames, self.rows - self.layout.frames])
        errors = (found - expected).norm(dim=1) / expected.norm(dim=1)
        assert errors.max() < BOUNDS[buffer.dtype]
        assert rest.isnan().all()


def gain_for(dtype):
    return 3.0 if dtype == FP8 else 1.0


@pytest.mark.slow
@for_each_kernel_set(lengths=LENGTHS, narrow=NARROW)
def test_norm(kernel_set, lengths, narrow):
    step = Step(kernel_set, lengths, narrow=narrow)
    (x, values), out = step.random(SPEC.dim, spread=30), step.buffer(SPEC.dim, narrow)
    tables, modulation = step.table(SPEC.dim, 2)
    step.kernels.norm(x, out, *tables, gain_for(narrow))
    step.check(out, gain_for(narrow) * dit.modulate(values, *modulation))


@for_each_kernel_set(narrow=NARROW[:2])
def test_rms_norm_keeps_the_mean_and_small_weights(kernel_set, narrow):
    step = Step(kernel_set, (9, 5), narrow=narrow)
    (x, _), out = step.random(SPEC.dim), step.buffer(SPEC.dim)
    [table], [weights] = step.table(SPEC.dim, 1)
    x += 2
    step.kernels.norm(x, out, table / 256, None, eps=1.0)
    step.check(out, F.rms_norm(x[: step.layout.frames].float().cpu(), [SPEC.dim], eps=1.0) * weights / 256)


@for_each_kernel_set(lengths=LENGTHS, narrow=NARROW)
def test_gemm_with_gelu(kernel_set, lengths, narrow):
    step = Step(kernel_set, lengths, narrow=narrow)
    (x, values), out = step.random(SPEC.dim, narrow, spread=3), step.buffer(SPEC.ff_dim, narrow)
    layer, plain = step.layer(SPEC.dim, SPEC.ff_dim, narrow == FP8)
    step.kernels.linear(x, step.kernels.arrange(layer), out, Epilogue.GELU, gain=gain_for(narrow))
    step.check(out, gain_for(narrow) * F.gelu(plain(values), approximate="tanh"))


@for_each_kernel_set(lengths=LENGTHS, narrow=NARROW)
def test_gated_gemm_joins_the_residual(kernel_set, lengths, narrow):
    step = Step(kernel_set, lengths, narrow=narrow)
    (x, values), (out, before) = step.random(SPEC.ff_dim, narrow), step.random(SPEC.dim)
    layer, plain = step.layer(SPEC.ff_dim, SPEC.dim, narrow == FP8)
    tables, gates = step.table(SPEC.dim, 2)
    step.kernels.linear(x, step.kernels.arrange(layer), out, Epilogue.GATE, tables[1])
    step.check(out, before + gates[1] * plain(values))


@for_each_kernel_set(lengths=LENGTHS, narrow=NARROW, spec=[pytest.param(v, id=name) for name, v in VARIANTS.items()])
def test_gemm_with_rotation(kernel_set, lengths, narrow, spec):
    step = Step(kernel_set, lengths, spec, narrow)
    (x, values), out = step.random(spec.dim, narrow), step.buffer(3 * spec.attention_dim)
    layer, plain = step.layer(spec.dim, 3 * spec.attention_dim, narrow == FP8)
    *rotated, value = plain(values).unflatten(1, (3, spec.heads, spec.head_dim)).unbind(1)
    if spec.qk_norm:
        weights = 1 + torch.rand(2, spec.head_dim)
        layer = replace(layer, head_norm=weights.to(step.device))
        rotated = [F.rms_norm(part, [spec.head_dim], weights[index], dit.EPS) for index, part in enumerate(rotated)]
    angles = dit.position_angles(torch.from_numpy(step.layout.position), spec.head_dim)[:, None]
    rotated = [dit.rotate(part, angles.cos(), angles.sin(), spec.rotated) for part in rotated]
    step.kernels.linear(x, step.kernels.arrange(layer), out, Epilogue.ROTATE)
    step.check(out, torch.stack([*rotated, value], dim=1).flatten(1))


@for_each_kernel_set(lengths=LENGTHS, epilogue=[pytest.param(e, id=e.name) for e in (Epilogue.STORE, Epilogue.ADD)])
def test_plain_gemm_of_an_odd_width(kernel_set, lengths, epilogue):
    step = Step(kernel_set, lengths)
    (x, values), (out, before) = step.random(SPEC.dim), step.random(100)
    layer, plain = step.layer(SPEC.dim, 100, fp8=False)
    step.kernels.linear(x, layer, out, epilogue)
    step.check(out, plain(values) + (epilogue == Epilogue.ADD) * before)


@for_each_kernel_set(lengths=[*LENGTHS, on_gpu(ODD_KEYS, "odd keys")], narrow=NARROW)
def test_attention_stays_within_each_sequence(kernel_set, lengths, narrow):
    step = Step(kernel_set, lengths, narrow=narrow)
    (qkv, values), out = step.random(3 * SPEC.attention_dim, spread=1.5), step.buffer(SPEC.attention_dim, narrow)
    step.kernels.attention(qkv, out, gain_for(narrow))
    expected = dit.attend_in_turn(lengths, *values.unflatten(1, (3, SPEC.heads, SPEC.head_dim)).unbind(1)).flatten(1)
    step.check(out, gain_for(narrow) * expected)


@pytest.mark.slow
@for_each_kernel_set(dim=[256, on_gpu(768), on_gpu(1024)], narrow=NARROW)
def test_convolutions_stop_at_the_ends_of_a_sequence(kernel_set, dim, narrow):
    step = Step(kernel_set, (40, 5, 64) if dim == 256 else (1100, 1, 193, 128), replace(SPEC, dim=dim), narrow)
    (x, values), spare = step.random(dim, spread=3), step.buffer(dim)
    plain = dit.PositionConvolutions(dim).requires_grad_(False)
    step.kernels.convolution(x, half_convolution(plain.first, step.device, step.half), spare, Epilogue.STORE)
    step.kernels.convolution(spare, half_convolution(plain.second, step.device, step.half), x, Epilogue.ADD)
    step.check(x, values + plain(values, step.layout.indices()))


@pytest.mark.gpu
@pytest.mark.parametrize("narrow", NARROW)
@pytest.mark.parametrize("tiling", COSTS, ids=str)
def test_every_hopper_tiling_gives_the_same_bits(tiling, narrow, monkeypatch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    from f5serve.engine.cuda.hopper import kernels

    step = Step((kernels.HopperKernels, torch.device("cuda", 0)), (4096, 4001, 4096, 77), narrow=narrow)
    (x, _), (layer, _) = step.random(SPEC.dim, narrow), step.layer(SPEC.dim, 3 * SPEC.attention_dim, narrow == FP8)
    results = []
    for chosen in (next(iter(COSTS)), tiling):
        monkeypatch.setattr(kernels, "choose_tiling", lambda *_, chosen=chosen: chosen)
        out = step.buffer(3 * SPEC.attention_dim)
        step.kernels.linear(x, step.kernels.arrange(layer), out, Epilogue.ROTATE)
        results.append(out[: step.layout.frames])
    assert torch.equal(*results)
