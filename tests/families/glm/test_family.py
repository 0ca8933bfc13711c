"""From a voice and a text to a plan, and from its tokens to the flow's conditions."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.core import limits
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.families.glm.conditioning import stretched
from f5serve.families.glm.family import GLM, GlmTts, frames_for
from f5serve.families.glm.seeded import write_seeded_model
from f5serve.families.glm.text import PHONEME, closed, prompt_text
from f5serve.nn.device import true_float32
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import ModelInfo
from tests.families.glm.cases import chunk
from tests.support.comparison import CPU, clip

QUICK = settings(max_examples=100, deadline=None, derandomize=True)
PIECES = [*"aZé中3 .,!?'’-。，（\n", "<|user|>", "<|audio_7|>", "<|begin_of_audio|>", "<|SH|>", "<|", "|>"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def conditions(encoder, task):
    return encoder.encode(encoder.prepare(task), task).unflatten(0, (task.branches, -1)).float().cpu()


@QUICK
@given(TEXTS)
def test_only_phonemes_are_added_tokens(family, text):
    added = [each for each in family.tokenizer.encode(text) if each >= family.tokenizer.stop]
    assert added == family.tokenizer.encode("<|SH|>") * text.count("<|SH|>")


@QUICK
@given(TEXTS)
def test_a_closed_text_keeps_its_letters_and_phonemes_and_ends_in_one_stop(text):
    def letters(of):
        return [each for each in of.lower() if each.isalnum()]

    found = closed(text)
    assert (letters(found), PHONEME.findall(found)) == (letters(text), PHONEME.findall(text))
    assert not found or (found[-1] in ".。?" and found[-2] not in ".。?,， ")
    assert closed(found) == found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Café au lait", "café au lait."),
        ("The 'dogs' bowls' and/or", "the dogs bowls and or."),
        ('She asked "why?"', "she asked why?"),
        ("It is 3.5, or 1,000", "it is 3.5, or 1,000."),
        ("面积是3.14 m²", "面积是3.14 m平方。"),
        ("R&D says x < y, or x > y + z = w", "r and d says x less than y, or x greater than y plus z equals w."),
        ("对<|L|><|IU2|><|H|><|UI4|>", "对<|L|><|IOU2|><|H|><|UEI4|>。"),
        (" … ", ""),
    ],
)
def test_words_stay_apart_and_numbers_whole(text, expected):
    assert closed(text) == expected


def test_a_transcripts_numbers_are_read():
    assert prompt_text("I have 2 dogs. It's $5") == "i have two dogs. it's five dollars. "


def test_numbers_are_read_and_phonemes_kept_for_a_client_too(family, voice):
    info = ModelInfo.described(family.info.describe()).with_lexicon({"弈": "<|I4|>"})
    [found] = plan_chunks("琴<|X|><|IAN2|>断了3根，对弈。", voice.pace, Options(), info, streaming=False)
    assert closed(found.text) == "琴<|X|><|IAN2|>断了三根，对<|I4|>。"


@pytest.mark.parametrize("characters", range(5))
def test_no_chunk_ends_inside_a_syllable_of_phonemes(voice, characters):
    text = "琴" * characters + "<|X|><|IAN2|>" * 60
    texts = [each.text for each in plan_chunks(text, voice.pace, Options(), GLM, streaming=True)]
    assert len(texts) > 1 and "".join(texts) == text
    assert all(each.endswith("<|IAN2|>") for each in texts)


def test_a_stream_starts_with_a_short_chunk(voice):
    text = "Well now, the last boat leaves the harbour at sunset, so we should all be there early. Bring a coat."
    assert next(plan_chunks(text, voice.pace, Options(), GLM, streaming=True)).text == "Well now,"


def test_lengths_follow_the_text_and_the_longest_speech_fits(family, voice):
    room = limits.MAX_FRAMES // 2 - len(voice.tokens)
    for words, most in (1, 100), (30, 620), (200, room):
        plan = family.flow_task(voice, chunk("a" + " the" * (words - 1), 0))
        assert (plan.task.least, plan.task.most) == (2 * (words + 1), most)
    assert plan.flow_task([0] * room).frames == limits.MAX_FRAMES
    with pytest.raises(InputError, match="frames; the limit is 4096"):
        family.flow_task(voice, chunk("中" * 20_000, 0))
    with pytest.raises(InputError, match="nothing that this model can say"):
        family.flow_task(voice, chunk(" ,% ", 0))


def test_a_clip_needs_its_transcript(family):
    with pytest.raises(InputError, match="transcript is empty"):
        family.prepare_voice(clip(""))


def test_a_seeded_model_has_a_fixed_length_and_can_know_a_texts_words(tmp_path, voice):
    text = "I measured Seventeen extraordinary lighthouses."
    family = GlmTts(write_seeded_model(tmp_path, tokens_per_text_token=5.5, texts=[text]))
    task = family.flow_task(voice, chunk(text, 0)).task
    assert (task.least, task.most) == (33, 33)


def test_tokens_are_stretched_as_pytorch_does_at_every_length():
    for count in range(1, limits.MAX_FRAMES // 2 + 1):
        expected = F.interpolate(torch.arange(count).float()[None, None], frames_for(count))[0, 0]
        assert np.array_equal(stretched(np.arange(count), frames_for(count)), expected), count


def test_without_guidance_only_the_guided_branch_is_made(family, voice):
    encoder, task = family.load_conditioning(CPU, "fp32"), family.probe_task(voice.mel[:9], 31)
    assert conditions(encoder, replace(task, weights=(1.0,))).equal(conditions(encoder, task)[:1])


def test_threads_prepare_voices_together(compared, voice):
    with ThreadPoolExecutor(4) as threads:
        voices = list(threads.map(GlmTts(compared).prepare_voice, [clip()] * 4))
    assert all(each.tokens == voice.tokens and each.speaker.equal(voice.speaker) for each in voices)


def test_the_longest_clip_goes_past_the_speech_tokenizers_30_seconds(family):
    wave = np.sin(np.arange(30 * 24_000) * 0.05) * (1.1 + np.sin(np.arange(30 * 24_000) * 0.001)) / 4
    longest = family.prepare_voice(Clip(wave.astype(np.float32), 24_000, "la " * 100))
    assert (len(longest.tokens), len(longest.mel)) == (752, 1_502)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-5), ("fp16", 3e-3), ("bf16", 2e-2)])
def test_graphs_and_kernels_give_the_plain_conditions(family, voice, precision, bound):
    plain = family.load_conditioning(CPU, "fp32")
    with true_float32():
        graphed = family.load_conditioning(torch.device("cuda:0"), precision)
    for frames in limits.MAX_FRAMES, 77, 128, 129:
        task = family.probe_task(voice.mel[:33], frames)
        expected = conditions(plain, task)
        assert (conditions(graphed, task) - expected).norm() < bound * expected.norm()


@pytest.mark.gpu
def test_a_gpu_gives_a_clip_the_same_tokens(compared, voice):
    assert GlmTts(replace(compared, device="cuda")).prepare_voice(clip()).tokens == voice.tokens
