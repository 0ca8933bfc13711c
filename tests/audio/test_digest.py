import hashlib

import numpy as np
import pytest

from f5serve.audio import digest
from f5serve.audio.digest import Digests, glance_at
from f5serve.core.clip import Clip


def clip_of(seed, length=24_000):
    return Clip(np.random.default_rng(seed).random(length, np.float32), 24_000, "Hello.")


def stored_key(clip):
    return hashlib.sha256(b"(24000, 'Hello.')" + clip.samples.tobytes()).hexdigest()


@pytest.fixture
def hashed(monkeypatch):
    """The size of each clip that has been hashed."""
    sizes, real = [], digest._sha256
    monkeypatch.setattr(
        digest, "_sha256", lambda heading, samples: sizes.append(len(samples)) or real(heading, samples)
    )
    return sizes


def test_a_clip_that_comes_again_is_not_hashed_again(hashed):
    digests = Digests()
    assert {digests.of(clip_of(0)) for _ in range(3)} == {stored_key(clip_of(0))}
    assert len(hashed) == 1


def test_a_clip_that_only_looks_like_a_known_one_gets_its_own_digest():
    digests, clip = Digests(), clip_of(0)
    before, glance = digests.of(clip), glance_at(clip)
    clip.samples[1] = 0  # in place, as when Triton uses its memory again
    assert glance_at(clip) == glance
    assert before != digests.of(clip) == stored_key(clip)


def test_the_clips_that_are_kept_are_bounded(hashed):
    digests = Digests(max_bytes=200_000)  # two of these
    for clip in (clip_of(0), clip_of(1), clip_of(2), clip_of(3, 60_000), clip_of(2), clip_of(0)):
        assert digests.of(clip) == stored_key(clip)
    assert len(hashed) == 5
