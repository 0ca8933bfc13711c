"""From a voice and a text to a plan, and from its tokens to the flow's conditions."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.engine.eager import EagerEngine
from f5serve.families.cosyvoice import conditioning
from f5serve.families.cosyvoice.family import CosyVoice, published_info, without_long_silences
from f5serve.families.cosyvoice.seeded import write_seeded_model
from f5serve.families.cosyvoice.text import TAGS, closed, spoken_tags
from f5serve.families.cosyvoice.version import V3
from f5serve.nn.graphs import LENGTH_BUCKETS, bucket_for
from f5serve.nn.layout import Layout
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import ModelInfo
from tests.support.comparison import clip
from tests.support.harsh import FLOW_VARIANTS, write_flow_variant

CPU = torch.device("cpu")
QUICK = settings(max_examples=60, deadline=None, derandomize=True)
CONTROL_TAGS = sorted(set(TAGS) - set(spoken_tags(TAGS)))


def plan(family, voice, text, **options):
    return family.flow_task(voice, Chunk(text, Options(seed=1, **options).over(family.info.defaults)))


def conditions(encoder, task):
    return encoder.encode(encoder.prepare(task), task).unflatten(0, (task.branches, -1))


@QUICK
@given(st.lists(st.sampled_from([*CONTROL_TAGS, "<|", "|>", "endofprompt", "[breath]", " ", "a"]), max_size=6))
def test_no_text_transcript_or_instruction_can_lay_out_the_prompt(family, voice, pieces):
    text, control = "Hi" + "".join(pieces), {family.tokenizer.tags[tag]: tag for tag in CONTROL_TAGS}
    told = replace(voice, text_tokens=tuple(family.tokenizer.encode(text)))
    for made in plan(family, told, text), plan(family, voice, text, instructions=text):
        assert [control[each] for each in made.task.prompt if each in control] == ["<|endofprompt|>"]


def test_the_models_own_tags_reach_it_through_the_chunker(family, voice):
    text = "Well [breath] that is <strong>good</strong> [laughter]. Say [R][IH0][K] and 报道[j][ǐ]予."
    for language in None, "en":
        chunks = plan_chunks(text, voice.pace, Options(language=language), family.info, streaming=False)
        tags = {each: tag for tag, each in family.tokenizer.tags.items()}
        found = [tags[each] for chunk in chunks for each in family.tokenizer.encode(closed(chunk.text)) if each in tags]
        assert "".join(found) == "[breath]<strong></strong>[laughter][R][IH0][K][j][ǐ]"


def test_cosyvoice_2_has_its_numbers_spelt_out_and_only_the_tags_for_sounds(second, second_voice):
    [chunk] = plan_chunks("I have 3 [breath] dogs [R].", second_voice.pace, Options(), second.info, streaming=False)
    tags = {each: tag for tag, each in second.tokenizer.tags.items()}
    assert "three" in chunk.text
    assert [tags[each] for each in second.tokenizer.encode(chunk.text) if each in tags] == ["[breath]"]


def test_numbers_are_left_to_the_model_for_a_client_too(family, voice):
    info = ModelInfo.described(family.info.describe() | {"stock": True})
    [chunk] = plan_chunks("Ich habe 3 Hunde.", voice.pace, Options(), info, streaming=False)
    assert (chunk.text, info) == ("Ich habe 3 Hunde.", published_info(V3))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Well,", "Well."),
        ("Really?", "Really?"),
        (" a\n b ", "a b."),
        ("圆周率是3.14", "圆周率是3.14。"),
        ("用 Deep Learning 吧", "用Deep Learning吧。"),
        ("カコ ワ 過去、", "カコ ワ 過去。"),
    ],
)
def test_a_text_is_closed_with_a_stop(text, expected):
    assert closed(text) == expected == closed(expected)


def test_blank_instructions_are_none(family, voice):
    assert plan(family, voice, "Hi.", instructions=" \n").task == plan(family, voice, "Hi.").task


def test_lengths_follow_the_text_with_a_floor_and_within_the_room(family, voice):
    room = (limits.MAX_FRAMES - len(voice.mel)) // 2
    for words, most in (1, 100), (30, 620), (200, room):
        task = plan(family, voice, "a" + " the" * (words - 1) + ".").task
        assert (task.least, task.most) == (2 * (words + 1), most)
    assert plan(family, voice, "a " * 200).flow_task([0] * room).frames == limits.MAX_FRAMES
    with pytest.raises(InputError, match="frames; the limit is 4096"):
        plan(family, voice, "a " * 1_100)
    with pytest.raises(InputError, match="text is empty"):
        plan(family, voice, " , ")


def test_a_seeded_model_has_a_fixed_length_and_can_know_a_texts_words(tmp_path, voice):
    text = "I measured seventeen extraordinary lighthouses."
    task = plan(CosyVoice(write_seeded_model(tmp_path, tokens_per_text_token=5.5, texts=[text])), voice, text).task
    assert (task.least, task.most) == (33, 33)


@QUICK
@given(st.lists(st.sampled_from([7, *sorted(V3.silence)]), max_size=40), st.integers(0, 40))
def test_the_silence_filter_keeps_all_speech_and_never_goes_back(tokens, cut):
    kept, earlier = without_long_silences(V3.silence, tokens), without_long_silences(V3.silence, tokens[:cut])
    assert kept[: len(earlier)] == earlier
    runs, kept_runs = ("".join(".-"[token != 7] for token in each).split(".") for each in (tokens, kept))
    assert kept_runs == [run[:5] for run in runs]


@pytest.mark.parametrize("frames", [64, 65, 99, 100])
def test_a_frames_conditions_depend_on_three_tokens_ahead_and_no_more(family, voice, frames):
    encoder, tokens = family.load_conditioning(CPU, "fp32"), list(range(100, 160))
    flow_task, needed = plan(family, voice, "Hi.").flow_task, -(-frames // 2) - len(voice.tokens) + 3
    whole = conditions(encoder, flow_task(tokens))[:, :frames]
    enough, short = (conditions(encoder, replace(flow_task(tokens[:n]), frames=frames)) for n in (needed, needed - 1))
    assert (enough - whole).abs().max() < 1e-5 < 1e-2 < (short - whole).abs().max()


def test_cosyvoice_2s_streamed_blocks_never_change_once_their_tokens_are_known(second, second_voice):
    encoder = second.load_conditioning(CPU, "fp32")

    @settings(QUICK, max_examples=15)
    @given(st.sampled_from([50, 100, 150]), st.integers(8, 70))
    def check(frames, more):
        task, needed = replace(second.probe_task(second_voice.mel[:40], frames + more), streamed=True), frames // 2 + 3
        whole = conditions(encoder, task)[:, :frames]

        def change(count, **changes):
            known = task.conditions._replace(tokens=task.conditions.tokens[:count])
            return (conditions(encoder, replace(task, conditions=known, **changes))[:, :frames] - whole).abs().max()

        assert change(needed, frames=frames) < 1e-5 < 1e-2 < change(needed - 1, frames=frames)
        assert change(None, streamed=False) > 1e-2

    check()


class Replayed:
    """Runs what a graph would hold, on the CPU."""

    def __init__(self, run, buckets, device):
        self.replay = lambda size: run(bucket_for(size, buckets))


@pytest.mark.parametrize("model", ["family", "second"], ids=["3", "2"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-4), (torch.float16, 2e-2)], ids=["fp32", "fp16"])
def test_the_graphs_padding_changes_no_condition(model, voice, device, dtype, bound, request, monkeypatch):
    family = request.getfixturevalue(model)
    plain = family.load_conditioning(CPU, "fp32")
    if device == "cpu":
        empty = torch.empty
        monkeypatch.setattr(torch, "empty", lambda *size, pin_memory=False, **rest: empty(*size, **rest))
        monkeypatch.setattr(conditioning, "Graphs", Replayed)
    encoder = family.load_conditioning(CPU, "fp32")._encoder
    graphed = conditioning.TokenConditioning(encoder, torch.device(device), dtype, graphs=True)
    longest = limits.MAX_FRAMES if (device, model) != ("cpu", "second") else 300
    for frames, streamed in (longest, False), (77, True), (LENGTH_BUCKETS[0], True), (LENGTH_BUCKETS[0] + 1, False):
        task = replace(family.probe_task(voice.mel[:33], frames), streamed=streamed)
        assert (conditions(graphed, task).cpu() - conditions(plain, task)).abs().max() < bound


def test_threads_prepare_voices_together(compared, voice):
    with ThreadPoolExecutor(4) as threads:
        voices = list(threads.map(CosyVoice(compared).prepare_voice, [clip()] * 4))
    assert all(each.tokens == voice.tokens and each.speaker.equal(voice.speaker) for each in voices)


def test_the_longest_clip_stays_within_the_speech_tokenizers_30_seconds(family):
    wave = np.sin(np.arange(30 * 24_000) * 0.05) * (1.1 + np.sin(np.arange(30 * 24_000) * 0.001)) / 4
    longest = family.prepare_voice(Clip(wave.astype(np.float32), 24_000, ""))
    assert (len(longest.tokens), len(longest.mel), longest.text_tokens) == (750, 1_500, ())


@pytest.mark.parametrize("variant", FLOW_VARIANTS)
def test_harsh_flows_have_the_extremes_that_they_are_named_for(compared, family, voice, variant, tmp_path):
    def velocity(model, precision):
        task, encoder = model.probe_task(voice.mel[:16], 50), model.load_conditioning(CPU, "fp32")
        inputs = task.noise(pinned=False), conditions(encoder, task)[0], torch.tensor([0.5]), Layout((50,))
        return EagerEngine(model.load_network(), CPU, precision, 8_192).velocity(*inputs)

    harsh = CosyVoice(write_flow_variant(variant, compared, tmp_path))
    expected = velocity(harsh, "fp32")
    assert harsh.fingerprint != family.fingerprint
    assert expected.allclose(velocity(family, "fp32"), atol=1e-4) == (variant != "hard heads")
    assert velocity(harsh, "fp16").isfinite().all() == (variant != "wide values")
    assert (velocity(harsh, "bf16") - expected).norm() < 0.2 * expected.norm()
