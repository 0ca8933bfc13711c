"""Our results against upstream's own, and each comparison against a model with one switch wrong."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from f5serve.audio.decode import resample
from f5serve.audio.reference import prepare_reference
from f5serve.families.glm import checkpoint, config, locate
from f5serve.families.glm import family as glm
from f5serve.families.glm.conditioning import SpeakerConditioning
from f5serve.families.glm.speech_tokenizer import SpeechTokenizer
from f5serve.families.glm.text import closed
from f5serve.families.text_encoder.conditioning import TextEncoder
from f5serve.nn.decoder import Decoder
from f5serve.nn.mel import SPEECH_RATE
from f5serve.nn.weights import with_weights
from f5serve.vocoders.hift import HiFT
from tests.families.glm.cases import CASES, TEXTS, UPSTREAM, WHISPERS
from tests.support.comparison import BOUND, CPU, END_TO_END_BOUND, STRIDE, clip, error, solved, speak, tokens_agree


def upstream(name="english"):
    return np.load(UPSTREAM / f"{name}.npz")


def same(value):
    return value


def agrees(family, voice, model=same, prompt=same):
    plan = family.flow_task(voice, CASES["english"])
    plan = replace(plan, task=replace(plan.task, prompt=prompt(plan.task.prompt)))
    return tokens_agree(model(family.load_language_model()), plan, upstream()["tokens"].tolist())


def mel_error(family, voice, *, network=same, task=same, text=same, weights=same):
    """From upstream's tokens, over the frames that both have."""
    made = task(family.flow_task(voice, CASES["english"]).flow_task(upstream()["tokens"].tolist()))
    spec, stock = checkpoint.encoder(family.folder.file(locate.FLOW))
    conditioning = SpeakerConditioning(with_weights(lambda: TextEncoder(text(spec)), weights(stock)), CPU, graphs=False)
    expected = upstream()["mel"]
    return error(solved(network(family.load_network()), conditioning, made)[:, : expected.shape[1]], expected)


@pytest.mark.parametrize("name", CASES)
def test_a_request_gives_upstreams_tokens_mel_and_samples(family, name):
    speech, expected = speak(family, CASES[name], clip()), upstream(name)
    assert speech.tokens == expected["tokens"].tolist()
    assert error(speech.mel, expected["mel"]) < BOUND
    assert error(speech.samples[::STRIDE], expected["samples"]) < END_TO_END_BOUND
    assert error(family.vocoder.open(CPU)(expected["mel"])[::STRIDE], expected["samples"]) < BOUND


def test_a_clip_gives_upstreams_features(voice):
    expected = upstream("clip")
    assert (list(voice.tokens), list(voice.text_tokens)) == (expected["tokens"].tolist(), expected["said"].tolist())
    assert error(voice.mel[::STRIDE], expected["mel"]) < BOUND
    assert error(voice.speaker, expected["speaker"]) < 1e-5


def test_the_language_model_gives_upstreams_logits_and_not_with_a_wrong_base_or_epsilon(family, voice):
    model, ids = family.load_language_model(), torch.tensor(family.flow_task(voice, CASES["english"]).task.prompt)

    def logits_error(**wrong):
        logits = Decoder(replace(model, spec=replace(model.spec, **wrong)), CPU).logits(ids, len(ids) - 1)[0]
        return error(logits[::128], upstream("clip")["logits"])  # the last of these is the stop's

    assert logits_error() < BOUND < min(logits_error(rope_base=1e6), logits_error(eps=1e-6))


@pytest.mark.parametrize("form", WHISPERS)
def test_each_form_of_the_speech_tokenizer_matches_upstreams_and_no_other(family, form, tmp_path):
    given = json.loads(family.folder.file(locate.SPEECH_CONFIG).read_bytes())
    (tmp_path / "config.json").write_text(json.dumps(given | WHISPERS[form]))
    spec, expected = config.read_whisper_spec(tmp_path / "config.json"), upstream("clip")
    tokenizer = SpeechTokenizer(spec, checkpoint.read_whisper(family.folder.file(locate.SPEECH_TOKENIZER), spec), CPU)
    speech, _ = prepare_reference(clip(), 24_000)
    hidden = tokenizer.hidden(torch.from_numpy(resample(speech.samples, speech.rate, SPEECH_RATE)))
    assert [other for other in WHISPERS if error(hidden[::3], expected[other]) < BOUND] == [form]


def test_texts_get_upstreams_form_and_tiktokens_ids(family):
    found = [{"closed": closed(text), "ids": family.tokenizer.encode(text)} for text in TEXTS]
    assert found == json.loads((UPSTREAM / "texts.json").read_bytes())


def test_the_comparisons_below_pass_with_no_switch_wrong(family, voice):
    assert agrees(family, voice)
    assert mel_error(family, voice) < BOUND


@pytest.mark.parametrize("wrong", [{"bans": True}, {"top_k": 3}, {"top_p": 0.95}, {"window": 0}], ids=str)
def test_a_wrong_sampling_rule_gives_other_tokens(family, voice, wrong):
    assert not agrees(family, voice, model=lambda model: replace(model, sampling=replace(model.sampling, **wrong)))


def test_a_wrong_prompt_gives_other_tokens(family, voice):
    marker = family.tokenizer.begin_of_audio
    assert not agrees(family, voice, prompt=lambda prompt: tuple(each for each in prompt if each != marker))
    assert not agrees(family, replace(voice, text_tokens=voice.text_tokens[:-1]))  # the space after the transcript
    assert not agrees(family, replace(voice, tokens=voice.tokens[:-1]))  # as CosyVoice trims them


@pytest.mark.parametrize("rotated", [0, 4])
def test_other_rotated_heads_give_another_mel(family, voice, rotated):
    assert mel_error(family, voice, network=lambda net: replace(net, spec=replace(net.spec, rotated=rotated))) > 0.01


@pytest.mark.parametrize(
    "wrong",
    [
        lambda task: {"seed": task.seed + 1},
        lambda task: {"frames": task.frames + 1},
        lambda task: {"weights": (1.75, -0.75)},
        lambda task: {"times": tuple(np.linspace(0, 1, 11))},
        lambda task: {"conditions": task.conditions._replace(speaker=2 * task.conditions.speaker)},
    ],
    ids=["noise", "two frames for every token", "guidance", "even steps", "speaker's length"],
)
def test_a_wrong_task_gives_another_mel(family, voice, wrong):
    assert mel_error(family, voice, task=lambda task: replace(task, **wrong(task))) > 0.01


def test_f5s_unguided_branch_or_its_shift_of_the_tokens_gives_another_mel(family, voice):
    def shifted(weights):
        return weights | {"embedding.weight": weights["embedding.weight"].roll(-1, 0)}

    assert mel_error(family, voice, text=lambda spec: replace(spec, keeps_text=False)) > 0.01
    assert mel_error(family, voice, weights=shifted) > 0.01


def test_the_fmax_of_cosyvoice_3_gives_another_mel(family, monkeypatch):
    monkeypatch.setattr(glm, "MEL", replace(glm.MEL, fmax=12_000))
    assert mel_error(family, family.prepare_voice(clip())) > 0.01


def test_a_wrong_vocoder_gives_other_samples(family):
    path, expected = family.folder.file(locate.VOCODER), upstream()
    vocoder = HiFT(replace(family.vocoder.spec, lrelu_slope=0.2), glm.MEL, torch.load(path), path)
    assert error(vocoder.open(CPU)(expected["mel"])[::STRIDE], expected["samples"]) > END_TO_END_BOUND
