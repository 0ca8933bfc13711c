import shutil
from pathlib import Path

import pytest
import soundfile

from f5serve import InputError, demo
from f5serve.core.errors import BusyError, NonFiniteError, UnavailableError
from f5serve.core.futures import resolved
from f5serve.jobs import prefetcher
from f5serve.jobs.recording import CLIPS_KEPT, manifest_job
from f5serve.jobs.store import ChunkStore
from tests.support.tone_triton import tone

LINES = [f"This is sentence {number} of a rather long and quiet book." for number in range(20)]
BOOK = " ".join(LINES)


def failing_on(words, error):
    def fault(chunk):
        if words in chunk.text:
            raise error

    return fault


def test_a_book_is_read_in_order_as_bulk_work_with_progress(studio):
    summary = studio.read(BOOK)
    assert studio.texts == LINES
    assert {chunk.options.priority for chunk in studio.chunks} == {"bulk"}
    assert [status[:2] for status in studio.progress] == [(finished, 20) for finished in range(21)]
    assert summary.seconds == pytest.approx(soundfile.info(studio.folder / "book.wav").duration)


def test_another_speed_stretches_the_same_chunks(studio):
    usual, faster = (studio.read("It is late.\n\nWe must go.", speed=speed) for speed in (1, 2))
    assert (faster.made, faster.reused) == (0, 2)
    assert faster.seconds < 0.9 * usual.seconds
    assert [studio.read("It is late.\n\nWe must go.", duration=each).made for each in (2.3, 7.1)] == [2, 0]


def test_an_edit_redoes_only_what_changed(studio):
    studio.read(BOOK)
    added, changed = "A wholly new sentence now opens the book for us.", LINES[7].replace("quiet", "noisy")
    summary = studio.read(" ".join([added, *LINES[:7], changed, *LINES[8:15], "\n\n", *LINES[16:]]), "other.flac")
    assert studio.texts == [added, changed]
    assert (summary.made, summary.reused) == (2, 18)


@pytest.mark.parametrize(
    "change",
    [
        {"voice": "ljspeech"},
        {"steps": 8},
        {"cfg_strength": 1},
        {"sway": 0},
        {"duration": 9},
        {"seed": 5},
        {"language": "en"},
        {"description": {"fingerprint": "b"}},
        {"description": {"precision": "fp8"}},
        {"description": {"steps": 32}},
        {"description": {"cfg_strength": 0}},
        {"description": {"sway": 0}},
        {"description": {"lexicon": {"book": "buck"}}},
    ],
    ids=str,
)
def test_whatever_changes_the_sound_is_made_again(studio, change):
    studio.read(LINES[0])
    assert studio.read(LINES[0], **change).made == 1
    assert studio.read(LINES[0]).made == 0


def test_a_chunk_is_reused_wherever_its_values_came_from(studio):
    studio.read(LINES[0], steps=32)
    assert studio.read(LINES[0], description={"steps": 32}).made == 0
    assert studio.read(LINES[0], description={"steps": 7, "speed": 2}, steps=32, speed=1).made == 0


@pytest.mark.parametrize("stop", [KeyboardInterrupt, UnavailableError])
def test_an_interrupted_job_resumes_to_the_same_file(studio, stop):
    studio.read(BOOK, "unbroken.wav")
    shutil.rmtree(studio.folder / "store")
    studio.fault = failing_on("sentence 12", stop())
    with pytest.raises(stop):
        studio.read(BOOK)
    finished = studio.texts
    assert sorted(path.name for path in studio.folder.iterdir()) == ["store", "unbroken.wav"]
    studio.fault = lambda chunk: None
    studio.read(BOOK)
    assert sorted(finished + studio.texts) == sorted(LINES)
    assert (studio.folder / "book.wav").read_bytes() == (studio.folder / "unbroken.wav").read_bytes()


def test_a_job_can_stop_while_it_only_reuses_chunks(studio):
    def check():
        if len(studio.progress) == 5:
            raise SystemExit

    studio.read(BOOK)
    studio.check = check
    with pytest.raises(SystemExit):
        studio.read(BOOK, "again.wav")
    assert sorted(path.name for path in studio.folder.iterdir()) == ["book.wav", "store"]


def test_a_full_queue_is_waited_out(studio, monkeypatch):
    monkeypatch.setattr(prefetcher, "BUSY_PAUSE_SECONDS", 0)
    refusals = iter([True, True, False, True] * 100)

    def fault(chunk):
        if next(refusals):
            raise BusyError

    studio.fault = fault
    assert studio.read(BOOK).made == 20


def test_a_bad_chunk_is_named_and_the_rest_are_kept(studio):
    studio.fault = failing_on("sentence 3 ", NonFiniteError("not finite"))
    summary = studio.read(BOOK)
    assert summary.failures == {studio.folder / "book.wav": f"{LINES[3]!r}: not finite"}
    assert summary.made == 19
    assert not (studio.folder / "book.wav").exists()


@pytest.mark.parametrize("kept", [0, 30, 2_000])
def test_a_damaged_chunk_is_made_again(studio, kept):
    studio.read(LINES[0])
    [chunk] = (studio.folder / "store").rglob("*.flac")
    chunk.write_bytes(chunk.read_bytes()[:kept])
    assert studio.read(LINES[0]).made == 1


def test_a_version_1_store_is_still_used(studio):
    shutil.copytree(Path(__file__).parent / "store_v1", studio.folder / "store")
    summary = studio.read("Héllo.")
    assert (summary.made, summary.reused) == (0, 1)
    assert soundfile.info(studio.folder / "book.wav").frames == 600


def test_a_store_of_a_later_version_is_left_alone(tmp_path):
    (tmp_path / "chunk-store-version").write_text("2\n")
    with pytest.raises(InputError, match="chunk store of version 2"):
        ChunkStore(tmp_path)


@pytest.mark.slow
def test_a_book_too_long_for_wav_is_refused_before_any_of_it_is_made(studio):
    [reason] = studio.read("word " * 70_000, speed=0.25).failures.values()
    assert "Write .flac" in reason
    assert not studio.chunks


def test_a_wav_file_holds_fewer_hours_at_a_higher_rate(studio):
    [reason] = studio.read("word " * 70_000, speed=0.25, description={"sample_rate": 32_000}).failures.values()
    assert "a WAV file holds 18.6" in reason


def test_the_audio_and_the_store_are_at_the_models_rate_and_chunks_have_its_defaults(studio):
    summary = studio.read(BOOK, description={"sample_rate": 32_000, "hop_length": 640, "steps": 10})
    written = [soundfile.info(path) for path in (studio.folder / "book.wav", *studio.folder.rglob("*.flac"))]
    assert {each.samplerate for each in written} == {32_000}
    assert summary.seconds == written[0].duration
    assert {chunk.options.steps for chunk in studio.chunks} == {10}


def test_a_bad_manifest_line_fails_alone(studio):
    audio, transcript = demo.clip()
    (studio.folder / "noise.wav").write_text("no audio")
    rows = [("a", audio, "One."), ("b", "noise.wav", "Two."), ("c", audio, "Три."), ("../d", audio, "…")]
    manifest = studio.folder / "list.txt"
    manifest.write_text("".join(f"{name}|{transcript}|{clip}|{text}\n" for name, clip, text in rows), "utf-8")
    summary = studio.run(manifest_job(manifest, studio.folder / "out", "flac", "vtt"), {"alphabet": "OneTwo"})
    assert [path.name for path in summary.failures] == ["b.flac", "c.flac"]
    assert sorted(path.name for path in (studio.folder / "out").iterdir()) == ["a.flac", "a.vtt", "d.flac", "d.vtt"]


@pytest.mark.parametrize("replacement", [None, "ljspeech"], ids=["deleted", "replaced"])
def test_a_clip_that_changes_during_the_job_fails_its_line_alone(studio, replacement):
    def change(chunk):
        last.unlink(missing_ok=True)
        if replacement:
            last.symlink_to(demo.clip(replacement)[0])

    (audio, transcript), names = demo.clip("john"), range(2 * CLIPS_KEPT)
    for name in names:
        (studio.folder / f"{name}.wav").symlink_to(audio)
    manifest, last, studio.fault = studio.folder / "list.txt", studio.folder / f"{names[-2]}.wav", change
    manifest.write_text("".join(f"{name}|{transcript}|{name}.wav|Line {name}.\n" for name in names))
    summary = studio.run(manifest_job(manifest, studio.folder / "out", "wav", None))
    assert [path.name for path in summary.failures] == [last.name] and summary.files == len(names) - 1
    assert last.name in summary.failures[studio.folder / "out" / last.name]


@pytest.mark.parametrize(
    ("alphabet", "remade"), [("です学校一~", ["学校。"]), ("です学校一=", [])], ids=["pinyin", "char"]
)
def test_a_chunk_of_kanji_alone_stays_japanese_and_is_not_mistaken_for_the_chinese_one(studio, alphabet, remade):
    text, model = "学校です。\n\n学校。", {"alphabet": alphabet}
    studio.read(text, description=model)
    assert [chunk.options.language for chunk in studio.chunks] == ["ja", "ja"]
    studio.read("学校。", description=model, language="zh")
    assert studio.texts == remade


def test_speech_that_outgrows_its_plan_and_a_wav_file_is_kept_for_another_format(studio, monkeypatch):
    monkeypatch.setattr("f5serve.jobs.assembly._MAX_WAV_SAMPLES", 10 * 24_000)
    studio.synthesize = lambda clip, chunk: resolved(tone(6))
    [reason] = studio.read(" ".join(LINES[:2])).failures.values()
    assert "Write .flac" in reason and not (studio.folder / "book.wav").exists()
    assert studio.read(" ".join(LINES[:2]), "book.flac").reused == 2
