"""The plain HiFT: its files, its streaming and its phase. CosyVoice 3's tests compare the causal one with upstream."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.vocoders.convolutional.modules import Convolution
from f5serve.vocoders.convolutional.weight_norm import NORM, OLD_NORM
from f5serve.vocoders.hift import HiFT, HiFTSpec, seeded_weights, source_noise, windows
from f5serve.vocoders.hift.source import HeldSource
from f5serve.vocoders.probe import vocoder_probe
from tests.vocoders.cases import (
    CENTRED,
    CENTRED_NARROW,
    CENTRED_SHORT,
    CPU,
    GAIN,
    HARSH,
    MEL,
    NARROW,
    SHORT,
    STOCK,
    error,
    harsh,
    hift,
    random_mel,
    streamed,
)


@pytest.fixture(scope="module")
def narrow():
    return hift(NARROW).open(CPU)


def whole(vocoder, mel):
    return vocoder.reference()(torch.tensor(mel)[None])[0].numpy()


def random_spec(seed):
    rng = np.random.default_rng(seed)

    def sizes(least, most, count):
        return tuple(rng.integers(least, most + 1, count).tolist())

    stages, hop = int(rng.integers(1, 4)), int(rng.choice([1, 2, 4]))
    return replace(
        SHORT,
        base_channels=8,
        upsample_rates=(4, *sizes(2, 3, stages - 1)),
        upsample_kernel_sizes=sizes(1, 9, stages),
        n_fft=hop * int(rng.choice([2, 4])),
        hop_len=hop,
        resblock_kernel_sizes=sizes(1, 3, 2),
        source_resblock_kernel_sizes=sizes(1, 3, stages),
        source_resblock_dilation_sizes=tuple(sizes(1, 3, 1) for _ in range(stages)),
        conv_pre_look_right=int(rng.integers(0, 6)),
    )


def random_centred_spec(seed):
    spec = random_spec(seed)
    stages = zip(spec.upsample_rates, spec.upsample_kernel_sizes, strict=True)
    return replace(
        spec,
        upsample_kernel_sizes=tuple(rate + taps // 2 * 2 for rate, taps in stages),
        resblock_kernel_sizes=tuple(taps | 1 for taps in spec.resblock_kernel_sizes),
        source_resblock_kernel_sizes=tuple(taps | 1 for taps in spec.source_resblock_kernel_sizes),
        causal=False,
    )


@pytest.mark.parametrize("spec", [STOCK, CENTRED])
def test_the_stock_layout_is_the_published_one(spec):
    weights = seeded_weights(spec, 80, 0)
    assert len(weights) == 328
    assert round(sum(weight.numel() for weight in weights.values()) / 1e5) == 208


@pytest.mark.parametrize("seed", range(3))
def test_seeded_weights_are_audible_and_unclipped_with_voiced_and_unvoiced_frames(seed):
    network = hift(NARROW, seeded_weights(NARROW, 80, seed)).reference()
    for mel in (vocoder_probe(100, MEL), torch.tensor(random_mel(60, seed))):
        samples, voiced = network(mel[None]), network.f0_predictor(mel[None]) > NARROW.nsf_voiced_threshold
        assert samples.std() > 0.01
        assert samples.abs().max() < 0.9
        assert 0.3 < voiced.float().mean() < 1


def test_the_noise_is_fixed_and_uniform():
    table = source_noise(5_000)
    assert table[0, :2].tolist() == pytest.approx([0.4962566, 0.7682218])
    assert torch.equal(table[:7], source_noise(7))
    assert table.shape == (5_000, 9)
    assert 0 <= table.min() < table.max() < 1


def test_a_centred_ones_noise_is_gaussian():
    table = source_noise(5_000, causal=False)
    assert torch.equal(table[:7], source_noise(7, causal=False))
    assert (float(table.mean()), float(table.std())) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_parts_join_into_the_whole(narrow, seed):
    mel, cuts = random_mel(90, seed), np.sort(np.random.default_rng(seed).integers(4, 90, 4))
    assert error(streamed(narrow, mel, cuts, NARROW), narrow(mel), NARROW) < 2e-5


@pytest.mark.parametrize("seed", range(3))
def test_so_do_centred_parts_which_would_click_if_nothing_were_held_back(seed):
    vocode, spec = hift(CENTRED_NARROW).open(CPU), CENTRED_NARROW
    mel, cuts = random_mel(90, seed), np.sort(np.random.default_rng(seed).integers(25, 90, 3))
    expected, hasty = vocode(mel), vocode(mel[:, : cuts[0]])
    assert error(streamed(vocode, mel, cuts, spec), expected, spec) < 2e-5
    assert error(hasty, expected[: len(hasty)], spec) > 2e-2


def reach(spec):
    """How far back and ahead a frame's samples read. By gradients, since a distant frame does less than rounding."""
    network, frame = hift(spec).reference(), 40
    mel = torch.tensor(random_mel(80))[None].requires_grad_()

    def read(samples, *inputs):
        gradients = torch.autograd.grad(samples.view(-1, spec.hop)[frame].square().sum(), inputs)
        return sum(each.abs().sum(dim=(0, 1)) for each in gradients).nonzero() - frame

    levels = network.levels(mel).detach().requires_grad_()
    return -int(read(network.decode(mel, levels, 0), mel, levels).min()), int(read(network(mel), mel).max())


def test_the_stock_context_and_lookahead_are_exactly_enough():
    assert reach(NARROW) == (STOCK.context, STOCK.lookahead) == (29, 5)


def test_a_centred_one_holds_back_no_more_than_it_must():
    assert reach(CENTRED_NARROW) == (CENTRED.context, CENTRED.lookahead) == (15, 20)


@pytest.mark.parametrize("spec", [*map(random_spec, range(12)), *map(random_centred_spec, range(12))])
def test_the_context_and_lookahead_are_enough_at_any_size(spec):
    back, ahead = reach(spec)
    assert 0 < back <= spec.context
    assert 0 < ahead <= spec.lookahead


@pytest.mark.parametrize("spec", [SHORT, *map(random_spec, range(4)), *map(random_centred_spec, range(4))])
def test_windows_join_into_the_whole(spec, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_FRAMES", 17)
    vocoder, mel = hift(spec), random_mel(70)
    for start in (0, 36, 69):
        assert error(vocoder.open(CPU)(mel, start), whole(vocoder, mel)[start * spec.hop :], spec) < 2e-5


def test_the_phase_is_rounded_as_float32_rounds_it_on_a_cpu():
    source = hift(NARROW).reference().m_source
    pitch = 100 + 300 * torch.rand(1, limits.MAX_FRAMES, generator=torch.Generator().manual_seed(0))

    def mixed(dtype):
        turns = (pitch.to(dtype).T * torch.arange(1, 10) / 24_000).cumsum(dim=0)
        return source.l_linear(0.1 * (turns * 2 * np.pi * 480).sin().float())[:, 0]

    found = source.levels(pitch)[0, 0]
    assert (found - mixed(torch.float32)).abs().max() < 1e-6
    assert (found - mixed(torch.float64)).abs().max() > 1e-2


def test_an_interpolated_phase_is_rounded_as_pytorch_rounds_it():
    source, first = hift(CENTRED_NARROW).reference().m_source, limits.MAX_FRAMES - 20
    levels = source.levels(100 + 300 * torch.rand(1, limits.MAX_FRAMES, generator=torch.Generator().manual_seed(0)))
    index = torch.arange(first * 480, limits.MAX_FRAMES * 480)

    def mixed(dtype):
        phase = torch.nn.functional.interpolate(levels[:, 1:].to(dtype), scale_factor=480, mode="linear")
        return source.l_linear(0.1 * phase[0, :, index].T.sin().float())[:, 0]

    found = source._level_and_gain(levels, index, first, 20)[0][0]
    assert (found - mixed(torch.float32)).abs().max() < 1e-6
    assert (found - mixed(torch.float64)).abs().max() > 1e-2


def from_upstream():
    """The file is what `HiFTGenerator.inference` (FunAudioLLM/CosyVoice ace7c47) made, given our table of noise."""
    expected = np.load(Path(__file__).with_name("upstream_centred_hift.npy"))
    return np.abs(hift(CENTRED_NARROW).open(CPU)(random_mel(24)) - expected).max()


def test_a_centred_one_matches_upstream():
    assert from_upstream() < 1e-4


@pytest.mark.parametrize(
    ("target", "wrong"),
    [
        ("network.InterpolatedSource", HeldSource),
        ("vocoder.source_noise", lambda *size, causal: source_noise(*size)),
        ("spec.HiFTSpec.pitch_taps", [(3, 0)] * 5),
        ("spec.HiFTSpec.pre_taps", (7, 4)),
        ("network.Upsampling.forward", lambda up, x: Convolution.forward(up, x.repeat_interleave(up.rate, dim=2))),
    ],
)
def test_a_wrong_switch_fails_that_comparison(target, wrong, monkeypatch):
    monkeypatch.setattr(f"f5serve.vocoders.hift.{target}", wrong)
    assert from_upstream() > 1e-3


@pytest.mark.parametrize("variant", HARSH)
def test_harsh_weights_do_not_clip(variant):
    mel = random_mel(20)
    samples = harsh(SHORT, variant).open(CPU)(mel)
    assert 0.01 < np.abs(samples).max() < 0.9
    if variant in ("wide", "faint"):
        assert error(samples, hift(SHORT).open(CPU)(mel), SHORT) < 5e-3  # Snake's epsilon is not rescaled


def older(weights):
    return {name.replace(NORM[0], OLD_NORM[0]).replace(NORM[1], OLD_NORM[1]): w for name, w in weights.items()}


def folded(weights):
    for name in [name.removesuffix(GAIN) for name in weights if name.endswith(GAIN)]:
        gain, direction = (weights.pop(name + part).double() for part in NORM)
        weights[name + "weight"] = torch._weight_norm(direction, gain, 0)
    return weights


def from_training(weights):
    return {f"generator.{name}": w for name, w in weights.items()} | {"discriminator.mpd.weight": torch.ones(2)}


@pytest.mark.parametrize("form", [older, folded, from_training])
@pytest.mark.parametrize("spec", [SHORT, CENTRED_SHORT])
def test_every_form_of_the_file_sounds_the_same(form, spec):
    mel = random_mel(12)
    found = whole(hift(spec, form(seeded_weights(spec, 80, 0))), mel)
    assert error(found, whole(hift(spec), mel), spec) < 2e-5


def test_the_other_kinds_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"hift\.pt.* has the shape"):
        hift(CENTRED_NARROW, seeded_weights(NARROW, 80, 0), tmp_path / "hift.pt")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (f"ups.1.{GAIN}", None, f"weights are missing: ups.1.{GAIN}"),
        ("resblocks.3.activations2.1.alpha", None, "weights are missing: resblocks.3.activations2.1.alpha"),
        ("conv_post.bias", torch.zeros(17), r"conv_post.bias has the shape \[17\], not \[18\]"),
        ("ups.2.bias", torch.zeros(9), "weights are unknown: ups.2.bias"),
        ("conv_post.bias", torch.zeros(18, dtype=torch.int8), "quantised"),
        ("conv_post.bias", torch.full((18,), torch.nan), "NaN or infinity: conv_post.bias"),
        (f"conv_post.{NORM[1]}", torch.zeros(18, 18, 7), "NaN or infinity: conv_post.weight"),
        ("conv_post.bias", "text", "'conv_post.bias' is not a weight"),
    ],
)
def test_a_bad_weight_is_named_with_its_file(name, value, message, tmp_path):
    weights = seeded_weights(SHORT, 80, 0) | {name: value}
    with pytest.raises(InputError, match=f"hift.pt.*{message}"):
        hift(SHORT, {name: w for name, w in weights.items() if w is not None}, tmp_path / "hift.pt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"upsample_rates": (8, 1, 3)}, r"upsample_rates must be whole, from 2 up, like \(8, 5, 3\), not \(8, 1, 3\)"),
        ({"resblock_dilation_sizes": (1, 3, 5)}, "resblock_dilation_sizes must be whole"),
        ({"nsf_alpha": "0.1"}, "nsf_alpha must be a number"),
        ({"upsample_rates": (8, 8)}, "upsample_kernel_sizes must have as many entries as upsample_rates, which has 2"),
        ({"base_channels": 4}, "base_channels must be at least 8"),
        ({"n_fft": 18}, "n_fft must be an even multiple of hop_len"),
        ({"causal": "no"}, "causal must be true or false"),
        ({"causal": False, "resblock_kernel_sizes": (3, 6, 11)}, "resblock_kernel_sizes must be odd"),
        ({"causal": False, "upsample_kernel_sizes": (16, 10, 7)}, r"must exceed upsample_rates, \(8, 5, 3\), by 0, 2"),
    ],
)
def test_a_bad_size_is_named(change, message):
    with pytest.raises(InputError, match=message):
        HiFTSpec(**change)


def test_a_mel_that_it_cannot_serve_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"makes 480 samples a frame.* hop is 256"):
        HiFT(NARROW, replace(MEL, hop_length=256), {}, tmp_path / "hift.pt")
    with pytest.raises(InputError, match="22,050 Hz"):
        HiFT(NARROW, replace(MEL, sample_rate=22_050), {}, tmp_path / "hift.pt")


@pytest.mark.parametrize(
    ("frames", "start", "message"),
    [(4_097, 0, "1 to 4096 frames, not 4097"), *((9, start, "from 0 to 8") for start in (-1, 9, 1.0, "1", True))],
)
def test_a_bad_span_is_refused(narrow, frames, start, message):
    with pytest.raises(InputError, match=message):
        narrow(random_mel(frames), start)


def test_the_fingerprint_follows_the_file_and_the_config(tmp_path):
    (other := tmp_path / "hift.pt").write_text("other")
    vocoders = [hift(SHORT), hift(SHORT), hift(SHORT, source=other), hift(replace(SHORT, nsf_sigma=0.01))]
    assert vocoders[0].fingerprint == vocoders[1].fingerprint
    assert len({vocoder.fingerprint for vocoder in vocoders}) == 3
