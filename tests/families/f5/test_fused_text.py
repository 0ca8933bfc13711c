"""The text encoder's kernels against the plain encoder, in the interpreter or on a GPU."""

from dataclasses import replace

import pytest
import torch

from f5serve.families.f5.spec import ModelSpec
from f5serve.families.text_encoder.conditioning import TextEncoder, fastest, lay_out
from f5serve.nn.device import true_float32

pytest.importorskip("triton")
from f5serve.families.text_encoder import fused as fused_text

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
SPEC = ModelSpec(dim=64, text_dim=24, text_layers=2, vocab_size=9).text  # a width that is no power of two


def seeded(spec, dtype=torch.float32):
    torch.manual_seed(0)
    encoder = TextEncoder(spec).requires_grad_(False)
    for parameter in encoder.parameters():
        parameter.normal_(0, 0.5 if parameter.dim() == 1 else parameter[0].numel() ** -0.5)
    return encoder.to(DEVICE, dtype)


def conditions(spec, tokens, frames, rows):
    laid_out = lay_out(spec, torch.randn(9, 100), [index % 9 for index in range(tokens)], frames, rows)
    return [each.to(DEVICE) for each in laid_out]


def distance(found, expected):
    return (found - expected).norm() / expected.norm()


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec",
    [SPEC, replace(SPEC, text_masking=False), replace(SPEC, text_upsampling=True), replace(SPEC, keeps_text=True)],
    ids=["v1", "v0", "upsampled", "text in both branches"],
)
def test_the_kernels_match_the_plain_encoder_whatever_the_padding(spec, monkeypatch):
    monkeypatch.setattr(fused_text, "_SUMMED_ROWS", 8)  # so that a sum has several tiles
    plain, padded = seeded(spec), conditions(spec, 7, 18, 21)
    with true_float32():
        found, expected = fused_text.FusedTextEncoder(plain)(*padded), plain(*(each[:18] for each in padded))
    torch.testing.assert_close(found[:, :18], expected, atol=2e-5, rtol=1e-5)


@pytest.mark.slow
def test_the_kernels_serve_only_where_they_are_right(monkeypatch, caplog):
    plain, table = seeded(SPEC, torch.float16), fused_text._table
    assert isinstance(fastest(plain, 14), fused_text.FusedTextEncoder)
    monkeypatch.setattr(fused_text, "_table", lambda block: table(block) * 1.1)
    assert fastest(plain, 14) is plain
    assert "The text encoder runs in plain PyTorch: its kernels are off by" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_at_stock_size_they_are_as_near_float32_as_pytorch_is(dtype):
    spec = ModelSpec().text
    plain, given = seeded(spec, dtype), conditions(spec, 157, 1_100, 1_280)
    assert isinstance(fused := fastest(plain), fused_text.FusedTextEncoder)
    with true_float32():
        expected = seeded(spec)(*given)
    assert distance(fused(*given), expected) <= 1.05 * distance(plain(*given), expected)
