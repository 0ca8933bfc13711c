import numpy as np
import pytest

from f5serve.audio.join import FADE_SECONDS, join_piece
from f5serve.core.chunk import Chunk
from f5serve.core.options import Options


def piece(samples, rate=24_000, **fields):
    return join_piece(samples, Chunk("Hi.", Options(), **fields), rate)


@pytest.mark.parametrize("rate", [24_000, 32_000])
@pytest.mark.parametrize("pause", [0.0, 0.15])
def test_pieces_of_opposite_sign_meet_without_a_step(pause, rate):
    high, fade = np.full(2_400, 0.8, np.float32), round(FADE_SECONDS * rate)
    joined = np.concatenate([piece(high, rate, last=False), piece(-high, rate, index=1, pause=pause)])
    assert len(joined) == 4_800 + round(pause * rate)
    assert np.abs(np.diff(joined)).max() < 0.01
    assert np.array_equal(joined[: 2_400 - fade], high[fade:])
    assert joined[-1] == -high[0] == -high[-1]


def test_the_pause_comes_before_the_speech_and_the_padding_after():
    assert piece(np.ones(2, np.float32), 10, pause=0.3, padding=0.1).tolist() == [0, 0, 0, 1, 1, 0]


@pytest.mark.parametrize("length", [0, 1, 2, 100])
def test_a_piece_shorter_than_the_fade_keeps_its_length(length):
    assert len(piece(np.ones(length, np.float32), index=1, last=False)) == length
