"""What only Hopper's kernels do."""

import pytest
import torch

from f5serve.nn import dit
from tests.engine.cuda.test_kernels import NARROW, SPEC, Step

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("kernel_set", ["hopper"], indirect=True)]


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
