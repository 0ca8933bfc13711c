import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from f5serve import InputError
from f5serve.audio.cache import VoiceCache


def test_the_least_recently_used_voice_goes_when_the_bytes_run_out():
    hits = []
    cache = VoiceCache(250_000, hits.append)
    for key in "abacab":
        assert cache.get(key, lambda key=key: np.full(100_000, ord(key), np.uint8))[0] == ord(key)
        assert cache.nbytes <= 250_000
    assert hits == [False, False, True, False, True, False]


def test_a_voice_larger_than_the_cache_is_returned_and_evicts_nothing():
    cache = VoiceCache(10_000)
    small = cache.get("small", lambda: np.zeros(10))
    assert len(cache.get("large", lambda: np.zeros(10_000))) == 10_000
    assert cache.get("small", pytest.fail) is small


def test_threads_that_miss_together_prepare_once():
    arrived = threading.Semaphore(0)
    cache = VoiceCache(0, lambda hit: arrived.release())

    def prepare():
        assert all(arrived.acquire(timeout=10) for _ in range(4))
        return np.zeros(1)

    with ThreadPoolExecutor(4) as pool:
        voices = list(pool.map(lambda _: cache.get("key", prepare), range(4)))
    assert all(voice is voices[0] for voice in voices)


def test_a_failure_is_not_kept():
    def refuse():
        raise InputError("silent")

    cache = VoiceCache(10_000)
    with pytest.raises(InputError, match="silent"):
        cache.get("key", refuse)
    assert cache.get("key", lambda: np.ones(1)) == 1
