import pytest

from f5serve.core.options import Options
from tests.support.texts import PACE, pace_of

PACES = [
    PACE,
    pace_of(200, "x" * 70),
    pace_of(900, "Very slow speech."),
    pace_of(400, "对，这就是我，万人敬仰的太乙真人。"),
]


def speech_frames(pace, text, options):
    return round(pace.seconds_for(text, options) * pace.frame_rate)


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize("text", ["No.", "Okay.", "Room 4", "好。"])
def test_a_short_phrase_has_time_to_be_spoken_and_follows_speed(pace, text):
    frames = speech_frames(pace, text, Options())
    assert frames / pace.frame_rate >= 0.69
    assert speech_frames(pace, text, Options(speed=2)) == pytest.approx(frames / 2, abs=1)
    assert speech_frames(pace, text, Options(speed=0.5)) == pytest.approx(frames * 2, abs=1)


@pytest.mark.parametrize("pace", PACES)
def test_duration_never_falls_as_text_grows(pace):
    frames = [speech_frames(pace, "x" * size, Options()) for size in range(1, 100)]
    assert frames == sorted(frames)
    assert frames[0] < frames[14] < frames[29]


def test_a_sentence_gets_upstreams_frames():
    transcript_bytes = len(PACE.transcript) + len(".  ")
    assert speech_frames(PACE, "x" * 90, Options(speed=1.2)) == int(500 / transcript_bytes * 90 / 1.2)


@pytest.mark.parametrize("size", [5, 10, 30, 200])
def test_size_for_inverts_seconds_for(size):
    seconds = PACE.seconds_for("x" * size, Options())  # rounded down to a frame
    assert PACE.size_for(seconds) <= size < PACE.size_for(seconds + 1 / PACE.frame_rate)


def test_a_duration_overrides_speed():
    assert speech_frames(PACE, "No.", Options(duration=3.2, speed=2)) == 300
