"""What only Hopper's kernels do."""

import pytest
import torch

from f5serve.engine.cuda.layers import FP8, Epilogue, Norm
from f5serve.nn import dit
from tests.engine.cuda.test_kernels import NARROW, SPEC, Step, gain_for

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("kernel_set", ["hopper"], indirect=True)]


@pytest.mark.parametrize("narrow", NARROW)
@pytest.mark.parametrize("lengths", [(1,), (131, 5, 64), (700, 703), (1100, 1100)], ids=str)
@pytest.mark.parametrize("dim", [256, 768, 1024])
def test_a_norm_has_the_same_bits_inside_a_gemm(kernel_set, dim, lengths, narrow):
    from f5serve.engine.cuda.hopper.tiling import tiling_with_norm

    step = Step(kernel_set, lengths, dit.DiTSpec(100, dim, 1, 2, 64, 384, 2), narrow)
    assert tiling_with_norm(step.rows, dim, 384, 132)
    layer = step.kernels.arrange(step.layer(384, dim, narrow == FP8)[0])
    (gates, *tables), _ = step.table(dim, 3)
    for out_type in (narrow, step.half, narrow, step.half):  # each table of moments comes round again
        (x, _), (apart, _) = step.random(384, narrow), step.random(dim, spread=5)
        joined, (first, second) = apart.clone(), (step.buffer(dim, out_type) for _ in range(2))
        step.kernels.linear(x, layer, apart, Epilogue.GATE, gates)
        step.kernels.norm(apart, first, *tables, gain_for(out_type))
        step.kernels.residual(x, layer, joined, gates, Norm(second, *tables, gain_for(out_type)))
        assert torch.equal(joined.view(torch.uint8), apart.view(torch.uint8))
        assert torch.equal(second.view(torch.uint8), first.view(torch.uint8))


@pytest.mark.parametrize("narrow", NARROW[:2])
@pytest.mark.parametrize("spread", [3, 8, 100])
def test_attention_follows_a_peak_that_keeps_rising(kernel_set, spread, narrow):
    """Later keys score far above the first ones, and a neighbour's doing so changes no bit."""
    lengths = (700, 77, 1100, 129) * 5
    step = Step(kernel_set, lengths, narrow=narrow)
    qkv, out = step.random(3 * SPEC.attention_dim)[0], step.buffer(SPEC.attention_dim)
    qkv[:, : 2 * SPEC.attention_dim] *= spread
    step.kernels.attention(qkv, out)
    parts = qkv[: step.layout.frames].double().unflatten(1, (3, SPEC.heads, SPEC.head_dim)).unbind(1)
    expected = dit.attend_in_turn(lengths, *parts).flatten(1).float().cpu()
    errors = (out[: step.layout.frames].float().cpu() - expected).norm(dim=1) / expected.norm(dim=1)
    assert errors.quantile(0.99) < 4 * torch.finfo(narrow).eps and errors.max() < 0.05

    before = out[:700].clone()
    qkv[700:] /= spread
    step.kernels.attention(qkv, out)
    assert torch.equal(out[:700], before)
