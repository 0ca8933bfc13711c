import numpy as np
import pytest

from f5serve.audio.join import FADE_SAMPLES, joinable


@pytest.mark.parametrize("pause", [0.0, 0.15])
def test_pieces_of_opposite_sign_meet_without_a_step(pause):
    high = np.full(2_400, 0.8, np.float32)
    first = joinable(high, fade_in=False, fade_out=True, pause=pause)
    joined = np.concatenate([first, joinable(-high, fade_in=True, fade_out=False, pause=0)])
    assert len(joined) == 4_800 + round(pause * 24_000)
    assert np.abs(np.diff(joined)).max() < 0.01
    assert np.array_equal(joined[: 2_400 - FADE_SAMPLES], high[FADE_SAMPLES:])
    assert joined[-1] == -high[0] == -high[-1]


@pytest.mark.parametrize("length", [0, 1, 2, 100])
def test_a_piece_shorter_than_the_fade_keeps_its_length(length):
    assert len(joinable(np.ones(length, np.float32), fade_in=True, fade_out=True, pause=0)) == length
