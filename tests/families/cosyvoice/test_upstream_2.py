"""The stages that are CosyVoice 2's own against upstream's results, each also with one switch wrong."""

import json
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from f5serve.families.cosyvoice.encoder import ConformerEncoder
from f5serve.families.cosyvoice.family import CosyVoice
from f5serve.families.cosyvoice.version import CODES, V2, V3
from f5serve.nn import conformer
from f5serve.vocoders.hift import HiFT
from tests.families.cosyvoice.cases import (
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


def test_texts_and_tags_get_upstreams_ids(second, family):
    expected = json.loads((UPSTREAM / "2/texts.json").read_bytes())
    assert [second.tokenizer.encode(text) for text in TEXTS] == expected["ids"]
    assert [family.tokenizer.encode(text) for text in TEXTS] != expected["ids"]
    assert [second.tokenizer.tags[tag] for tag in V2.tags[1:]] == expected["tags"]


def test_the_comparisons_below_pass_with_no_switch_wrong(second, second_voice):
    assert same_tokens(second, second_voice, SHORT)
    assert same_tokens(second, second_voice, "clone")
    assert mel_error(second, second_voice) < BOUND


@pytest.mark.parametrize(
    "wrong",
    [
        {"start": V3.start},
        {"task": V3.task},
        {"start": V2.task, "task": V2.start},
        {"system_prompt": V3.system_prompt},
        {"silence": V3.silence},
    ],
    ids=["start", "task", "swapped", "system prompt", "silence"],
)
def test_a_wrong_prompt_or_a_silence_filter_gives_other_tokens(second, second_voice, wrong, monkeypatch):
    monkeypatch.setattr(second, "version", replace(V2, **wrong))
    assert not same_tokens(second, second_voice, "clone")


@pytest.mark.parametrize(
    "wrong",
    [
        lambda model: replace(model, spec=replace(model.spec, head_bias=False)),
        lambda model: replace(model, sampling=replace(model.sampling, stops=range(CODES, CODES + 1))),
    ],
    ids=["no bias", "one stop"],
)
def test_a_wrong_head_gives_other_tokens(second, second_voice, wrong):
    assert not same_tokens(second, second_voice, "clone", model=wrong)


def swap_query_biases(block):
    biases = block.qqkv.bias.view(4, -1)
    biases[:2] = biases[:2].flip(0)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda encoder: swap_query_biases(encoder.conformer.blocks[0]),
        lambda encoder: encoder.conformer.blocks[-1].distance.weight.zero_(),
        lambda encoder: encoder.conformer.up_blocks[-1].distance.weight[:, ::2].neg_(),
        lambda encoder: encoder.conformer.upsample.weight.view(32, 32, 5)[..., 0].zero_(),
        lambda encoder: encoder.conformer.up_blocks.pop(-1),
        lambda encoder: encoder.embedding.div_(32**0.5),
        lambda encoder: encoder.embedding[-1].copy_(encoder.embedding[0]),
    ],
    ids=["biases", "no positions", "direction", "four taps", "three blocks", "unscaled", "token 0 after the end"],
)
def test_a_wrong_conformer_gives_another_mel(second, second_voice, wrong, monkeypatch):
    spoil_encoder(monkeypatch, wrong)
    assert mel_error(second, second_voice) > 100 * BOUND


def test_cosyvoice_3s_order_of_conditions_gives_another_mel(second, second_voice, monkeypatch):
    monkeypatch.setattr(ConformerEncoder, "join", lambda _, *parts: torch.cat(parts, dim=1))
    assert mel_error(second, second_voice) > 100 * BOUND


def test_another_activation_gives_another_mel(second, second_voice, monkeypatch):
    silu = F.silu
    monkeypatch.setattr(
        F, "silu", lambda x: F.gelu(x) if x.shape[-1] == second.config.flow.conformer.ff_dim else silu(x)
    )
    assert mel_error(second, second_voice) > 100 * BOUND


@pytest.mark.parametrize("queries", [1, 7, 49])
def test_queries_that_attend_in_groups_give_the_same_mel(second, second_voice, queries, monkeypatch):
    monkeypatch.setattr(conformer, "QUERIES", queries)
    assert mel_error(second, second_voice) < BOUND


def test_the_fmax_of_cosyvoice_3_gives_another_mel(second, family):
    wrong = CosyVoice(second.settings)
    wrong.config = replace(second.config, mel=family.config.mel)
    assert mel_error(wrong, wrong.prepare_voice(clip())) > 100 * BOUND


@pytest.mark.slow
def test_the_conformers_masks_are_for_streams_alone(second, second_voice):
    assert mel_error(second, second_voice, task=lambda task: replace(task, streamed=True)) > 100 * BOUND
    wrong, flow = CosyVoice(second.settings), second.config.flow
    wrong.config = replace(second.config, flow=replace(flow, conformer=replace(flow.conformer, block=2_048)))
    assert error(spoken(wrong, "stream").mel, upstream(second, "stream")["mel"]) > 100 * BOUND


def test_a_wrong_vocoder_gives_other_samples(second):
    path, expected = second.folder.file("hift.pt"), upstream(second, "clone")
    vocoder = HiFT(replace(second.config.hift, nsf_sigma=0.03), second.config.mel, torch.load(path), path)
    assert error(vocoder.open(CPU)(expected["mel"])[::STRIDE], expected["samples"]) > END_TO_END_BOUND
