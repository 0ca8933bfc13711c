"""A chunk's key must hold all that changes its sound, or a job would reuse stale audio."""

from dataclasses import dataclass, replace

import pytest

from f5serve.core.chunk import Chunk
from f5serve.core.fields import declared
from f5serve.core.options import OPTIONS, SOUND, Options
from f5serve.jobs.store import chunk_key
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.normaliser import Normaliser

USUAL = Options(seed=0).over(F5_TTS.defaults)
OUTSIDE_THE_KEY = {
    "language": "it shows in the chunk's text, or in the key's mark for Japanese",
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
