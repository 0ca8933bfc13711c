"""F5 as the rest of the package sees it."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families.f5.family import F5, time_grid
from f5serve.families.registry import open_family
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.prompt import join_prompt

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def family():
    return open_family(Settings("demo")).resolved()


@pytest.fixture(scope="module")
def clip():
    audio, transcript = demo.clip()
    return Clip(*decode(audio), transcript)


@pytest.fixture(scope="module")
def voice(family, clip):
    return family.prepare_voice(clip)


def chunk(text, **options):
    return Chunk(text, Options(seed=7, **options).over(F5_TTS.defaults))


def test_its_info_agrees_with_its_vocoder(family):
    info, vocoder = family.info, family.vocoder
    assert (family.name, family.stock) == ("demo", True)
    assert replace(info, normaliser=F5_TTS.normaliser) == F5_TTS and info.normaliser.alphabet
    assert (info.sample_rate, info.hop_length) == (vocoder.mel.sample_rate, vocoder.mel.hop_length)
    samples = vocoder.open(CPU)(np.zeros((vocoder.mel.channels, 9), np.float32))
    assert len(samples) == (9 - info.lost_frames) * info.hop_length and info.lost_frames == vocoder.lost_frames


def test_resolved_settings_hold_from_any_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "words.txt").touch()
    paths = {"model": "model.safetensors", "config": "config.yaml", "vocab": "vocab.txt", "vocoder": "vocos"}
    paths["lexicon"] = "words.txt"
    family = F5(Settings(**paths)).resolved()
    assert family.settings == Settings(**{name: str(folder / path) for name, path in paths.items()})
    assert (family.name, family.stock) == ("tuned/model.safetensors", False)
    assert family.resolved() is family


def test_a_folder_does_not_hide_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    assert F5(Settings("demo")).resolved().settings.model == "demo"


@pytest.mark.slow
def test_the_vocoder_needs_no_variant_vocabulary_or_dictionary(folder):
    (folder / "config.yaml").unlink()
    (folder / "vocab.txt").unlink()
    program = """
import sys
from f5serve.core.settings import Settings
from f5serve.families.registry import open_family
print(open_family(Settings(sys.argv[1])).vocoder.mel.channels, {"pypinyin", "rjieba"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", program, folder], capture_output=True, text=True, timeout=80)
    assert result.stdout == "100 set()\n", result.stderr


@pytest.mark.slow
def test_it_keeps_no_weights(family):
    weight = weakref.ref(family.load_network().weights["output.weight"])
    gc.collect()
    assert weight() is None


def test_the_chunker_and_the_model_measure_one_pace(family, clip, voice):
    assert voice.pace == family.info.pace(clip)


def test_a_task_follows_its_options(family, voice):
    task = family.flow_task(voice, chunk("Hello.", duration=2.0, steps=7, sway=0.5, cfg_strength=1.5))
    assert task.prompt is voice.mel and task.speech_start == len(voice.mel) - 1
    assert (task.frames - task.speech_start, task.times, task.weights) == (188, time_grid(7, 0.5), (2.5, -1.5))
    assert task.seed == 7
    assert task.conditions == family.checkpoint.vocabulary.encode(join_prompt(voice.transcript, "Hello."))
    assert family.flow_task(voice, chunk("Hello.", cfg_strength=0.0)).weights == (1,)


def test_every_token_gets_a_frame_up_to_the_limit(family, voice):
    task = family.flow_task(voice, chunk("word " * 200, duration=0.1))
    assert task.frames == len(task.conditions) + 1
    with pytest.raises(InputError, match=f"the limit is {limits.MAX_FRAMES}"):
        family.flow_task(voice, chunk("word " * 900, duration=0.1))


def test_a_text_or_transcript_that_cannot_be_said_is_refused(family, clip, voice):
    with pytest.raises(InputError, match="text is empty"):
        family.flow_task(voice, chunk("🙂"))
    with pytest.raises(InputError, match="In the reference transcript, "):
        family.prepare_voice(replace(clip, transcript="Привет, как у тебя дела сегодня утром"))


def test_the_deployments_language_holds_where_a_chunk_has_none(voice):
    japanese = F5(Settings("demo", language="ja"))
    with pytest.raises(InputError, match="東"):
        japanese.flow_task(voice, chunk("To 東京."))
    assert japanese.flow_task(voice, chunk("To 東京.", language="en"))


def test_a_probe_is_one_guided_step_over_the_clips_words(family, voice):
    task = family.probe_task(voice.mel[:700], 2_100)
    said = family.checkpoint.vocabulary.encode(f"{demo.clip()[1]} ")
    assert (task.times, task.branches, task.conditions) == ((0, 1), 2, (said * 300)[:300])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("strength", [0.0, 2.0])
def test_conditions_in_service_are_the_references(family, voice, device, strength):
    task = family.flow_task(voice, chunk("Hello.", cfg_strength=strength))
    served, plain = (family.load_conditioning(torch.device(device), "fp32", reference=each) for each in (False, True))
    found, expected = (each.encode(each.prepare(task), task) for each in (served, plain))
    assert found.shape == (task.branches * task.frames, family.checkpoint.spec.dim)
    assert (found - expected).norm() / expected.norm() < 5e-3  # a GPU may round to TF32
