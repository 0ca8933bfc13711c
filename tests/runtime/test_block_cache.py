"""Who holds which slots of the cache of finished blocks."""

import random

import pytest
import torch

from f5serve.families.base import FlowTask
from f5serve.runtime.block_cache import BlockCache, Sentence

SLOTS_A_BLOCK = 4


def hop(frames, times=(0.0, 0.5, 1.0)):
    return FlowTask(torch.zeros(0, 1), 0, frames, times, (1.7, -0.7), 0, None)


def speak(cache, sentence, *ends):
    """The frames that each hop found cached. The last hop is the sentence's last."""
    return [cache.reserve(sentence, hop(end), last=end == ends[-1]).start for end in ends]


def test_no_block_is_solved_twice_and_only_the_voices_outlast_their_sentence():
    cache, sentence = BlockCache(100, 50), Sentence("ann", 120)
    assert speak(cache, sentence, 150, 200, 300, 377) == [0, 150, 200, 300]
    assert cache.free_slots == 100 - 6 * SLOTS_A_BLOCK
    cache.release(sentence)
    assert cache.free_slots == 100 - 2 * SLOTS_A_BLOCK
    assert speak(cache, Sentence("ann", 120), 150, 170) == [100, 150]
    assert speak(cache, Sentence("bob", 120), 150, 170) == [0, 150]
    assert cache.reserve(Sentence("ann", 120), hop(150, times=(0.0, 0.4, 1.0)), last=False).start == 0


def test_a_voices_blocks_are_not_shared_before_their_hop_has_succeeded():
    cache, failed = BlockCache(100, 50), Sentence("ann", 120)
    cache.reserve(failed, hop(150), last=False)
    assert cache.reserve(Sentence("ann", 120), hop(150), last=True).start == 0
    cache.release(failed)
    assert cache.free_slots == 100


def test_a_full_cache_gives_up_idle_voices_and_then_solves_blocks_again():
    cache, ann, bob = BlockCache(4 * SLOTS_A_BLOCK, 50), Sentence("ann", 100), Sentence("bob", 100)
    speak(cache, ann, 150, 170)
    assert speak(cache, bob, 150, 200, 220) == [0, 50, 50]
    cache.release(ann)
    cache.release(bob)
    assert speak(cache, Sentence("cat", 100), 200, 250, 270) == [0, 200, 200]
    assert speak(cache, Sentence("ann", 100), 150) == [0]


@pytest.mark.parametrize("seed", range(20))
def test_a_hop_reads_just_what_was_stored_for_it_whatever_else_comes_and_goes(seed):
    chance, cache = random.Random(seed), BlockCache(60, 50)
    stored, ends = {}, {}
    for _ in range(300):
        if len(ends) < 5:
            ends[Sentence(voice := chance.randrange(4), 60 * voice)] = 200
        sentence = chance.choice(list(ends))
        if chance.random() < 0.25:
            cache.release(sentence)
            del ends[sentence]
            continue
        reserved = cache.reserve(sentence, hop(ends[sentence]), last=False)
        ends[sentence] += 50
        for index, block in enumerate(reserved.blocks):
            owner = sentence.voice if 50 * (index + 1) <= sentence.voice_frames else sentence
            contents = {slot: (owner, index, place) for place, slot in enumerate(block)}
            if 50 * index < reserved.start:
                assert contents.items() <= stored.items()
            stored |= contents
    for sentence in ends:
        cache.release(sentence)
    assert len(cache.reserve(Sentence("new", 0), hop(4_000), last=False).blocks) == 60 // SLOTS_A_BLOCK
