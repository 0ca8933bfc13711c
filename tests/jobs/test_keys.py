"""A chunk's key must hold all that changes its sound, or a job would reuse stale audio."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.files import save_audio
from f5serve.audio.reference import reference_key
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.fields import declared
from f5serve.core.options import OPTIONS, SOUND, Options
from f5serve.jobs.recording import text_job
from f5serve.jobs.store import chunk_key
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.normaliser import Normaliser

USUAL = Options(seed=0).over(F5_TTS.defaults)
OUTSIDE_THE_KEY = {
    "language": "it shows in the chunk's text, or in the key's mark for Japanese",
    "loudness": "it is set on the finished file",
    "priority": "it decides only when a chunk is made",
}


@dataclass(frozen=True)
class LaterOptions(Options):
    emotion: str | None = declared(None, "", SOUND)
    temperature: float | None = declared(None, "", SOUND)

    def __post_init__(self):
        pass


def key(options):
    return chunk_key(Chunk("Hello.", options), "voice", "model", Normaliser())


@pytest.mark.parametrize("name", [name for name in OPTIONS if name not in OUTSIDE_THE_KEY])
def test_every_option_is_in_the_key_unless_it_is_known_not_to_matter(name):
    option = OPTIONS[name]
    values = option.within or option.choices or {str: ("a", "b"), bool: (False, True)}[option.type]
    keys = {key(replace(USUAL, **{name: value})) for value in values}
    assert len(keys) == len(values), f"tag {name} with SOUND, or say in OUTSIDE_THE_KEY why it does not matter"


def test_a_later_option_changes_the_key_only_when_it_is_given():
    usual = LaterOptions(**USUAL.given())
    assert key(usual) == key(USUAL)
    changes = [{}, {"emotion": "sad"}, {"emotion": ""}, {"temperature": 0}, {"temperature": 1}]
    assert len({key(replace(usual, **change)) for change in changes}) == len(changes)
    assert key(replace(usual, temperature=1)) == key(replace(usual, temperature=1.0))


CURRENT = {"natural_speeds": F5_TTS.natural_speeds}
AUDIO, TRANSCRIPT = demo.clip()
ENGLISH, RUSSIAN = "The ferry left at seven this morning, and we were on it.", "Паром ушёл сегодня в семь часов утра."


def store_as_the_first_release(studio, text, audio=AUDIO, **options):
    voice = reference_key(Clip(*decode(audio), TRANSCRIPT))
    name = chunk_key(Chunk(text, replace(USUAL, **options)), voice, "a fp32", Normaliser())
    save_audio(studio.folder / "store" / name[:2] / f"{name}.flac", np.zeros(12_000, np.float32), 24_000)


def test_only_a_chunk_in_another_script_than_its_clips_is_made_again(studio):
    for text in (ENGLISH, RUSSIAN):
        store_as_the_first_release(studio, text)
    for made in ([RUSSIAN], []):
        studio.read(f"{ENGLISH}\n\n{RUSSIAN}", description=CURRENT)
        assert studio.texts == made


@pytest.mark.parametrize(("dbfs", "made"), [(-70, 0), (-40, 1)])
def test_a_chunk_is_made_again_only_if_noise_is_now_cut_from_its_clip(studio, dbfs, made):
    samples, rate = decode(AUDIO)
    noise = np.random.default_rng(0).normal(0, 10 ** (dbfs / 20), rate).astype(np.float32)
    save_audio(audio := studio.folder / "clip.wav", np.concatenate([noise, samples, noise]), rate)
    store_as_the_first_release(studio, ENGLISH, audio)
    assert studio.run(text_job(ENGLISH, audio, TRANSCRIPT, studio.folder / "a.wav", None), CURRENT).made == made


def test_what_an_older_server_paced_is_not_taken_for_a_newer_ones(studio):
    studio.read(f"{ENGLISH}\n\n{RUSSIAN}")
    studio.read(f"{ENGLISH}\n\n{RUSSIAN}", description=CURRENT)
    assert studio.texts == [RUSSIAN]


@pytest.mark.parametrize(("speed", "made"), [(0.5, 1), (0.9, 1), (0.97, 0), (1.2, 0), (2, 1)])
def test_the_first_releases_chunks_are_used_unstretched_at_mild_speeds_and_not_at_others(studio, speed, made):
    store_as_the_first_release(studio, ENGLISH, speed=speed)
    summary = studio.read(ENGLISH, description=CURRENT, speed=speed)
    assert summary.made == made
    assert (summary.seconds == 0.5) == (not made)
