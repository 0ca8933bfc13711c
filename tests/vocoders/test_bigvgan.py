"""BigVGAN's files, and its mel and sound against what NVIDIA's own code (BigVGAN 2.4) made from the same files."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.checkpoint.tensors import read_file
from f5serve.core.errors import InputError
from f5serve.nn.mel import log_mel
from f5serve.vocoders import vocos
from f5serve.vocoders.bigvgan import MEL, BigVGAN, BigVGANSpec, network, runner
from f5serve.vocoders.bigvgan.seeded import SMALL, seeded_weights
from f5serve.vocoders.probe import vocoder_probe
from tests.upstream.oracle import TOLERANCE, relative_error

CPU = torch.device("cpu")
UPSTREAM = Path(__file__).with_name("bigvgan_upstream.npz")
SPECS = {
    "v2": BigVGANSpec(upsample_initial_channel=128),
    "v1": BigVGANSpec(64, (8, 8, 2, 2), (16, 12, 2, 8), use_tanh_at_final=True, use_bias_at_final=True),
}


def write(folder, spec, weights=None, **config):
    torch.save({"generator": weights or seeded_weights(spec, 0)}, folder / "bigvgan_generator.pt")
    config = {key: value for key, value in (spec.stock_config() | config).items() if value is not ...}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def load(folder):
    return BigVGAN(read_file(path := folder / "bigvgan_generator.pt"), path, folder / "config.json")


def speech():
    return torch.tensor(decode(demo.clip()[0])[0][20_000:24_500])


def loud_mel(upstream):
    """A fifth of v2's samples then reach the limit."""
    return upstream["mel"].T * 8


@pytest.fixture(scope="module")
def upstream():
    return dict(np.load(UPSTREAM))


def test_the_mel_is_nvidias_and_not_that_of_vocos(upstream):
    assert relative_error(log_mel(speech(), MEL), upstream["mel"]) < TOLERANCE
    for wrong in (replace(MEL, fmax=8_000), vocos.MEL):
        assert relative_error(log_mel(speech(), wrong)[:-1][:16], upstream["mel"][:16]) > 100 * TOLERANCE


@pytest.mark.parametrize("name", SPECS)
def test_the_sound_is_nvidias(tmp_path, upstream, name):
    absent = {"use_tanh_at_final": ..., "use_bias_at_final": ...} if name == "v1" else {}
    vocode = load(write(tmp_path, SPECS[name], **absent)).open(CPU)
    assert relative_error(vocode(upstream["mel"].T), upstream[name]) < TOLERANCE
    assert relative_error(vocode(upstream["mel"].T[:, :1]), upstream[f"{name} one frame"]) < TOLERANCE
    assert relative_error(vocode(loud_mel(upstream)), upstream[f"{name} loud"]) < TOLERANCE


@pytest.mark.parametrize("switch", ["tanh", "filter", "beta", "dilations"])
def test_the_comparison_fails_on_a_wrong_switch(tmp_path, upstream, monkeypatch, switch):
    config = {"tanh": {"use_tanh_at_final": True}, "dilations": {"resblock_dilation_sizes": [[1, 3, 4]] * 3}}
    if switch == "filter":
        monkeypatch.setattr(network, "_KAISER_BETA", 8.0)
    if switch == "beta":
        monkeypatch.setattr(network.Snake, "wave", lambda snake: (snake.alpha.exp(), 1 / snake.alpha.exp()))
    vocode = load(write(tmp_path, SPECS["v2"], **config.get(switch, {}))).open(CPU)
    assert relative_error(vocode(upstream["mel"].T), upstream["v2"]) > 10 * TOLERANCE


@pytest.mark.parametrize("seed", range(6))
def test_no_sample_depends_on_a_frame_beyond_the_reach(tmp_path, seed):
    choose = random.Random(seed).choice
    rates = choose([(8, 8, 4), (2, 4, 32), (16, 16), (4, 4, 4, 4)])
    sizes, dilations = tuple(rate + choose([0, 2, rate, 2 * rate]) for rate in rates), ((1, choose([2, 5])), (3,))
    spec = BigVGANSpec(16, rates, sizes, (choose([3, 11]), choose([1, 7])), dilations)
    mel = vocoder_probe(2 * spec.reach + 9, MEL)[None].double().requires_grad_()
    middle = spec.reach + 4
    load(write(tmp_path, spec)).reference().double()(mel)[0].view(-1, MEL.hop_length)[middle].sum().backward()
    assert spec.reach - 2 <= (mel.grad[0].abs().sum(dim=0).nonzero() - middle).abs().max() <= spec.reach


def test_a_file_with_its_weight_norm_removed_sounds_the_same(tmp_path):
    normed, mel = load(write(tmp_path, SMALL)), vocoder_probe(5, MEL).numpy()
    weights = seeded_weights(SMALL, 0)
    for name in [name.removesuffix("_g") for name in weights if name.endswith("_g")]:
        weights[name] = torch._weight_norm(weights.pop(f"{name}_v"), weights.pop(f"{name}_g"))
    assert relative_error(load(write(tmp_path, SMALL, weights)).open(CPU)(mel), normed.open(CPU)(mel)) < 1e-5


def test_windows_join_into_the_whole_from_any_frame(tmp_path, monkeypatch):
    bigvgan, mel = load(write(tmp_path, SMALL)), vocoder_probe(40, MEL)
    whole = bigvgan.reference()(mel[None])[0].numpy()
    monkeypatch.setattr(runner, "WINDOW_FRAMES", 9)
    for start in (0, 13, 39):
        np.testing.assert_allclose(bigvgan.open(CPU)(mel.numpy(), start), whole[start * 256 :], atol=1e-6)
    with pytest.raises(InputError, match="from 0 to 39, the last frame, not 40"):
        bigvgan.open(CPU)(mel.numpy(), 40)


def test_the_fingerprint_follows_the_config(tmp_path):
    before = load(write(tmp_path, SMALL)).fingerprint
    (tmp_path / "config.json").write_text(json.dumps(replace(SMALL, use_tanh_at_final=True).stock_config()))
    assert load(tmp_path).fingerprint != before


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"sampling_rate": 44_100}, "sampling_rate is 44100, but must be 24000"),
        ({"fmax": 8_000}, "fmax is 8000, but must be 12000"),
        ({"activation": "snake"}, "activation is snake, but must be snakebeta"),
        ({"snake_logscale": False}, "snake_logscale is False"),
        ({"resblock": "2"}, "resblock is 2, but must be 1"),
        ({"upsample_rates": ...}, "upsample_rates is missing"),
        ({"upsample_rates": [8, 8, 8]}, "the product of upsample_rates is 512, but must be 256"),
        ({"upsample_rates": 256}, "upsample_rates must hold a list"),
        ({"upsample_kernel_sizes": [16, 15, 8]}, "plus an even number"),
        ({"upsample_initial_channel": 4}, "must be at least 8"),
        ({"resblock_kernel_sizes": [3, 4]}, "must be odd"),
        ({"resblock_dilation_sizes": [[1]]}, "as many entries"),
        ({"resblock_dilation_sizes": [[1], [0]]}, "must be a whole number from 1"),
        ({"use_tanh_at_final": "no"}, "must be true or false"),
    ],
)
def test_a_config_that_would_sound_wrong_names_its_key(tmp_path, config, message):
    with pytest.raises(InputError, match=rf"config\.json, .*{message}"):
        load(write(tmp_path, SMALL, **config))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ups.1.0.weight_g", None, r"missing: ups\.1\.0\.weight_g"),
        ("ups.1.0.weight_g", torch.ones(4, 1, 1), r"has the shape \[4, 1, 1\], not \[8, 1, 1\]"),
        ("conv_post.bias", torch.ones(1), r"unknown: conv_post\.bias"),
        ("conv_pre.weight_v", torch.zeros(16, 100, 7), "NaN or infinity: conv_pre"),
    ],
)
def test_a_wrong_weight_is_named(tmp_path, name, value, message):
    weights = {key: each for key, each in (seeded_weights(SMALL, 0) | {name: value}).items() if each is not None}
    with pytest.raises(InputError, match=rf"bigvgan_generator\.pt, .*{message}"):
        load(write(tmp_path, SMALL, weights))
