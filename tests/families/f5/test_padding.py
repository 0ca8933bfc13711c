"""CUDA graphs pad the text encoder's and the vocoder's inputs to a bucket, which must change nothing."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from f5serve.families.f5.spec import ModelSpec
from f5serve.families.text_encoder.conditioning import TextEncoder, lay_out
from f5serve.vocoders.vocos import VocosNetwork, VocosSpec

SPEC = ModelSpec(dim=64, text_dim=32, text_layers=2, vocab_size=9)


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.normal_(0, 0.2)
    return module


@pytest.mark.parametrize(
    "spec", [SPEC, SPEC.as_variant("v0"), replace(SPEC, text_upsampling=True)], ids=["v1", "v0", "upsampled"]
)
@pytest.mark.parametrize("tokens", [7, 110])
def test_padded_conditions_equal_exact_ones(spec, tokens):
    encoder, prompt, ids = randomised(TextEncoder(spec.text)), torch.randn(30, 100), [i % 9 for i in range(tokens)]
    exact, padded = (encoder(*lay_out(spec.text, prompt, ids, 110, rows)) for rows in (110, 128))
    torch.testing.assert_close(padded[:, :110], exact)


def test_a_padded_mel_gives_the_same_samples():
    vocos, mel = randomised(VocosNetwork(VocosSpec(dim=32, ff_dim=64, depth=2))), torch.randn(1, 100, 37)
    inside = (torch.arange(64) < 37).float()[None, :, None]
    exact = vocos(mel)
    torch.testing.assert_close(vocos(F.pad(mel, (0, 27)), inside)[:, : exact.shape[1]], exact)
