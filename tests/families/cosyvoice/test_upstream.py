"""Our results against upstream's own, and each comparison against a model with one switch wrong."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from f5serve.audio.decode import resample
from f5serve.audio.reference import prepare_reference
from f5serve.families.cosyvoice import family as cosyvoice
from f5serve.families.cosyvoice.text import TAGS, closed
from f5serve.families.cosyvoice.version import CODES, V3
from f5serve.nn import mel
from f5serve.vocoders.hift import HiFT
from tests.families.cosyvoice.cases import (
    CASES,
    SHORT,
    TEXTS,
    UPSTREAM,
    mel_error,
    same_tokens,
    spoil_encoder,
    spoken,
    upstream,
)
from tests.support.comparison import BOUND, CPU, END_TO_END_BOUND, STRIDE, clip, error


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != SHORT)) for name in CASES])
@pytest.mark.parametrize("model", ["family", "second"], ids=["3", "2"])
def test_a_request_gives_upstreams_tokens_mel_and_samples(model, name, request):
    family = request.getfixturevalue(model)
    speech, expected = spoken(family, name), upstream(family, name)
    assert speech.tokens == expected["tokens"].tolist()
    assert error(speech.mel, expected["mel"]) < BOUND
    if model == "family" or name in ("clone", "stream"):  # CosyVoice 2's other samples are not stored
        assert error(speech.samples[::STRIDE], expected["samples"]) < END_TO_END_BOUND
        assert error(family.vocoder.open(CPU)(expected["mel"])[::STRIDE], expected["samples"]) < BOUND


def test_a_clip_gives_upstreams_features(family, voice):
    expected, (speech, _) = upstream(family, "clip"), prepare_reference(clip(), 24_000)
    samples = torch.from_numpy(resample(speech.samples, speech.rate, mel.SPEECH_RATE))
    assert list(voice.tokens) == expected["tokens"].tolist()
    assert error(voice.mel, expected["mel"]) < BOUND
    assert error(voice.speaker, expected["speaker"]) < 1e-5
    assert error(mel.whisper_mel(samples, 128)[::STRIDE], expected["whisper"]) < BOUND
    assert error(mel.kaldi_fbank(samples, 80)[::STRIDE], expected["fbank"]) < 1e-3  # upstream's filters are float32


def test_texts_and_tags_get_upstreams_ids(family):
    expected = json.loads((UPSTREAM / "texts.json").read_bytes())
    found = [{"ids": family.tokenizer.encode(text), "closed": closed(text.replace("1984", "many"))} for text in TEXTS]
    assert found == expected["texts"]
    ids = {tag: family.tokenizer.tags[tag] for tag in TAGS[1:]}
    assert hashlib.sha256(json.dumps(ids).encode()).hexdigest() == expected["tags"]


def test_the_comparisons_below_pass_with_no_switch_wrong(family, voice):
    assert same_tokens(family, voice, SHORT)
    assert mel_error(family, voice) < BOUND


@pytest.mark.slow
def test_so_does_that_of_a_clone(family, voice):
    assert same_tokens(family, voice, "clone")


@pytest.mark.parametrize(
    "wrong",
    [
        {"top_k": 3},
        {"top_p": 0.95},
        {"window": 0},
        {"window": 5},
        {"repeats": 2},
        {"stops": range(CODES + 1, CODES + 2)},
    ],
    ids=str,
)
def test_a_wrong_sampling_rule_gives_other_tokens(family, voice, wrong):
    assert not same_tokens(family, voice, SHORT, model=lambda lm: replace(lm, sampling=replace(lm.sampling, **wrong)))


def test_a_wrong_rotary_base_gives_other_tokens(family, voice):
    assert not same_tokens(family, voice, "clone", model=lambda lm: replace(lm, spec=replace(lm.spec, rope_base=1e4)))


@pytest.mark.parametrize("wrong", [{"start": CODES + 1}, {"task": CODES + 1}, {"silence": V3.silence - {2_323}}])
def test_a_wrong_marker_or_silent_token_gives_other_tokens(family, voice, wrong, monkeypatch):
    monkeypatch.setattr(family, "version", replace(V3, **wrong))
    assert not same_tokens(family, voice, "clone")


def test_a_longer_silence_gives_other_tokens(family, voice, monkeypatch):
    monkeypatch.setattr(cosyvoice, "LONGEST_SILENCE", 6)
    assert not same_tokens(family, voice, "clone")


@pytest.mark.parametrize("part", ["tokens", "text_tokens"])
def test_a_prompt_that_lacks_a_part_gives_other_tokens(family, voice, part):
    assert not same_tokens(family, replace(voice, **{part: getattr(voice, part)[:1]}), "clone")


def test_a_prompt_that_lacks_its_end_gives_other_tokens(family, voice):
    def unmarked(plan):
        prompt = tuple(each for each in plan.task.prompt if each != family.tokenizer.tags["<|endofprompt|>"])
        return replace(plan, task=replace(plan.task, prompt=prompt))

    assert not same_tokens(family, voice, "clone", plan=unmarked)


@pytest.mark.parametrize("wrong", [{"rotated": 2}, {"rotated": 0}, {"block": 0}], ids=["all heads", "none", "centred"])
def test_a_wrong_network_gives_another_mel(family, voice, wrong):
    assert mel_error(family, voice, network=lambda net: replace(net, spec=replace(net.spec, **wrong))) > 100 * BOUND


@pytest.mark.parametrize(
    "wrong",
    [
        lambda task: {"fixed_noise": None},
        lambda task: {"fixed_noise": torch.randn(15_000, 80, generator=torch.Generator().manual_seed(0))},
        lambda task: {"weights": (1.0,)},
        lambda task: {"weights": (1.75, -0.75)},
        lambda task: {"times": tuple(np.linspace(0, 1, 11))},
        lambda task: {"conditions": task.conditions._replace(speaker=2 * task.conditions.speaker)},
    ],
    ids=["seeded noise", "noise by frames", "no guidance", "guidance", "even steps", "speaker's length"],
)
def test_a_wrong_task_gives_another_mel(family, voice, wrong):
    assert mel_error(family, voice, task=lambda task: replace(task, **wrong(task))) > 100 * BOUND


@pytest.mark.parametrize(
    "wrong",
    [
        lambda encoder: encoder.input.weight.copy_(encoder.input.weight.roll(80, 1)),
        lambda encoder: encoder.ahead.weight.view(-1, 80, 4)[..., -1].zero_(),
        lambda encoder: encoder.behind.weight.view(80, -1, 3)[..., 0].zero_(),
        lambda encoder: encoder.embedding[-1].copy_(encoder.embedding[0]),
    ],
    ids=["input order", "two tokens ahead", "one token behind", "token 0 after the end"],
)
def test_wrong_conditions_give_another_mel(family, voice, wrong, monkeypatch):
    spoil_encoder(monkeypatch, wrong)
    assert mel_error(family, voice) > 100 * BOUND


def test_a_wrong_slope_gives_another_mel(family, voice, monkeypatch):
    monkeypatch.setattr(F, "leaky_relu", lambda x: torch.maximum(x, 0.1 * x))
    assert mel_error(family, voice) > 100 * BOUND


def test_the_fmax_of_cosyvoice_2_gives_another_mel(compared):
    family = cosyvoice.CosyVoice(compared)
    family.config = replace(family.config, mel=replace(family.config.mel, fmax=8_000))
    assert mel_error(family, family.prepare_voice(clip())) > 100 * BOUND


@pytest.mark.slow
def test_a_stream_without_the_mask_or_with_other_blocks_gives_another_mel(compared, family, voice):
    assert mel_error(family, voice, "stream") > 100 * BOUND
    wrong, flow = cosyvoice.CosyVoice(compared), family.config.flow
    wrong.config = replace(family.config, flow=replace(flow, estimator=replace(flow.estimator, block=100)))
    assert error(spoken(wrong, "stream").mel, upstream(family, "stream")["mel"]) > 100 * BOUND


@pytest.mark.parametrize("wrong", [{"lrelu_slope": 0.2}, {"nsf_sigma": 0.03}, {"nsf_voiced_threshold": 0.0}], ids=str)
def test_a_wrong_vocoder_gives_other_samples(family, wrong):
    path, expected = family.folder.file("hift.pt"), upstream(family, "clone")
    vocoder = HiFT(replace(family.config.hift, **wrong), family.config.mel, torch.load(path), path)
    assert error(vocoder.open(CPU)(expected["mel"])[::STRIDE], expected["samples"]) > END_TO_END_BOUND
