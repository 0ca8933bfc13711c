import numpy as np
import pytest

from f5serve import InputError, demo
from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference, reference_key
from f5serve.core.clip import Clip
from f5serve.text.pace import Pace

CLIP, TRANSCRIPT = demo.clip()
SAMPLES, RATE = decode(CLIP)


def hiss(seconds, dbfs):
    return np.random.default_rng(0).normal(0, 10 ** (dbfs / 20), int(seconds * RATE)).astype(np.float32)


def prepared(samples=SAMPLES, transcript=TRANSCRIPT):
    return prepare_reference(Clip(samples, RATE, transcript), RATE)[0]


def frames(speech):
    pace = Pace.of(speech, 256)
    return round(pace.seconds * pace.frame_rate)


def test_the_ends_are_cut_at_minus_42_dbfs_and_50_ms_of_silence_added():
    tone = 0.2 * np.sin(np.arange(RATE, dtype=np.float32) * 0.3)
    faint = 0.005 * tone / 0.2  # -49 dBFS
    reference, gain = prepare_reference(Clip(np.concatenate([faint, tone, faint]), RATE, "A long note."), RATE)
    np.testing.assert_array_equal(reference.samples, np.pad(tone, (0, 1_200)))
    assert (gain, frames(reference)) == (1, 25_200 // 256)


@pytest.mark.parametrize("silence", [np.zeros(3 * RATE, np.float32), hiss(3, -55)], ids=["zeros", "room noise"])
@pytest.mark.parametrize("level", [1, 0.1])
def test_silence_round_a_clip_leaves_its_pace(silence, level):
    padded = level * np.concatenate([silence, SAMPLES, silence])
    assert frames(prepared(padded)) == pytest.approx(frames(prepared()), abs=2)


def test_a_long_pause_is_shortened_to_two_seconds():
    speech = prepared().samples[:-1_200]
    joined = prepared(np.concatenate([speech, np.zeros(9 * RATE, np.float32), speech]), f"{TRANSCRIPT} {TRANSCRIPT}")
    assert len(joined.samples) == 2 * len(speech) + 2 * RATE + 1_200


@pytest.mark.parametrize("level", [0.3, 0.01])
def test_a_quiet_clip_keeps_its_words_and_is_raised_to_upstreams_level(level):
    quiet, gain = prepare_reference(Clip(SAMPLES * level, RATE, TRANSCRIPT), RATE)
    assert frames(quiet) == pytest.approx(frames(prepared()), abs=2)
    assert np.sqrt(np.mean(quiet.samples**2)) == pytest.approx(0.1)
    assert np.abs(quiet.samples).max() * gain == pytest.approx(np.abs(SAMPLES).max() * level)


def test_a_clip_is_brought_to_the_models_rate_with_the_same_speech():
    speech, _ = prepare_reference(Clip(SAMPLES, RATE, TRANSCRIPT), 32_000)
    assert speech.rate == 32_000
    assert len(speech.samples) / 32_000 == pytest.approx(len(prepared().samples) / RATE, abs=0.02)


def test_a_25_second_clip_is_kept_whole_with_its_transcript():
    transcript = " ".join([TRANSCRIPT] * 6)
    reference = prepared(np.tile(SAMPLES, 6), transcript)
    assert reference.transcript == transcript
    assert len(reference.samples) == pytest.approx(5 * len(SAMPLES) + len(prepared().samples), abs=480)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.zeros(5 * RATE), "is silent: it has no signal"),
        (np.full(5 * RATE, 0.3), "is silent"),
        (hiss(5, -90), r"is silent: it peaks at -89 dBFS"),
        (hiss(5, -55), "nearly all silence or noise"),
        (np.pad(SAMPLES[2_000:6_800], RATE), r"has 0\.2\d s of speech, and needs 0.5 s"),
        (np.append(SAMPLES, np.nan), "NaN or infinite"),
        (np.append(SAMPLES, -np.inf), "NaN or infinite"),
        (SAMPLES * 32_768, "from -1 to 1"),
        (SAMPLES[:300], "too short: 300 samples"),
        (SAMPLES[:0], "too short: 0 samples"),
        (np.tile(SAMPLES, 8), "the limit is 30 s"),
        (np.pad(SAMPLES, 60 * RATE), "the limit is 120 s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_audio_is_refused_with_the_cause(samples, cause):
    with pytest.raises(InputError, match=cause):
        prepared(samples)


@pytest.mark.parametrize(
    ("transcript", "cause"),
    [
        ("word " * 300, "does not match the clip"),
        ("好" * 100, "does not match the clip"),
        ("Hi.", "does not match the clip"),
        ("word " * 2_000, "the limit is 5,000"),
        (" \r\n", "is empty"),
        ("...", "is empty"),
        ("Caf\udce9 society today", "not valid UTF-8"),
        (None, "must be a string"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_an_unusable_transcript_is_refused_with_the_cause(transcript, cause):
    with pytest.raises(InputError, match=cause):
        prepared(transcript=transcript)


@pytest.mark.parametrize("transcript", ["对，这就是我，万人敬仰的太乙真人。", "सुप्रभात, आज हम नदी के किनारे टहलने जाएँगे।"])
def test_ordinary_transcripts_in_other_scripts_match(transcript):
    assert prepared(transcript=transcript).transcript == transcript


def test_a_transcript_pasted_from_a_file_reads_like_a_clean_one():
    assert prepared(transcript="\ufeff" + TRANSCRIPT.replace(". ", ".\r\n") + "\r\n").transcript == TRANSCRIPT


def test_the_key_changes_with_any_sample_the_rate_or_the_transcript():
    nudged = SAMPLES.copy()
    nudged[50_001] += 1e-4
    clips = [(SAMPLES, RATE, "a"), (nudged, RATE, "a"), (SAMPLES, 16_000, "a"), (SAMPLES, RATE, "b")]
    assert len({reference_key(Clip(*clip)) for clip in clips}) == 4
    assert reference_key(Clip(SAMPLES.copy(), np.int32(RATE), "a")) == reference_key(Clip(SAMPLES, RATE, "a"))


@pytest.mark.parametrize("transcript", ["", " \r\n", "\ufeff", "..."], ids=ascii)
def test_a_model_that_needs_no_transcript_gets_the_same_speech_without_one(transcript):
    speech, _ = prepare_reference(Clip(SAMPLES, RATE, transcript), RATE, needs_transcript=False)
    assert speech.transcript == ""
    np.testing.assert_array_equal(speech.samples, prepared().samples)


@pytest.mark.parametrize(
    ("repeats", "transcript", "cause"),
    [(8, "", "the limit is 30 s"), (1, "Hi.", "does not match"), (1, None, "string")],
)
def test_a_model_that_needs_no_transcript_keeps_the_other_checks(repeats, transcript, cause):
    with pytest.raises(InputError, match=cause):
        prepare_reference(Clip(np.tile(SAMPLES, repeats), RATE, transcript), RATE, needs_transcript=False)
