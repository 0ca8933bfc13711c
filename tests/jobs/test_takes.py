"""The prefetcher with a real store and comparison. The model and Whisper are scripted."""

import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError, NonFiniteError, SetupError, UnavailableError
from f5serve.core.futures import resolved
from f5serve.core.options import Options
from f5serve.core.pruning import prune
from f5serve.jobs.prefetcher import MAX_TAKES, Order, Prefetcher
from f5serve.jobs.report import Doubtful, report_lines
from f5serve.jobs.store import ChunkStore, chunk_key, prunable_chunks
from f5serve.jobs.takes import take_of
from f5serve.jobs.verify import Doubt, Verifier
from f5serve.text.normaliser import Normaliser
from tests.support.programs import run

A, B, C = "The ship left the harbour.", "Nobody waved from the shore.", "It began to rain."
FIRST = Chunk("", Options(seed=0))
NUMBERS = {take_of(FIRST, number).options.seed: number for number in range(50)}


def key(chunk):
    return chunk_key(chunk, "voice", "model", Normaliser())


class Booth(Verifier):
    """`slips` has what a take says in place of its text, or the error with which it fails."""

    def __init__(self, folder, slips=()):
        super().__init__()
        self.store, self.slips = ChunkStore(folder), dict(slips)

    def make(self, chunk):
        self.made.append(take := (chunk.text, NUMBERS[chunk.options.seed]))
        if isinstance(error := self.slips.get(take), Exception):
            raise error
        return resolved(np.zeros(100 + take[1], np.float32))

    def listen(self, samples, rate, chunk, language):
        self.heard.append(take := (chunk.text, len(samples) - 100))
        return resolved(self.slips.get(take, chunk.text))

    def run(self, texts, verify=False, retake=()):
        """The number of each text's take."""
        self.made, self.heard = [], []
        orders = (Order(Chunk(text, FIRST.options), key, self.make, text in retake) for text in texts)
        with closing(Prefetcher(orders, self.store, 24_000, 1, lambda: None, self if verify else None)) as self.last:
            taken = [self.last.next() for _ in texts]
        self.doubts = [each.doubt for each in taken]
        return [len(audio) - 100 if isinstance(audio, np.ndarray) else audio for audio, _ in taken]


def test_a_bad_take_is_redone_until_one_is_sound_and_later_runs_keep_it(tmp_path):
    booth = Booth(tmp_path, {(B, 0): "Nobody waved.", (B, 1): "Nobody waved from the the shore."})
    assert booth.run([A, B, C], verify=True) == [0, 2, 0]
    assert booth.doubts == [None] * 3 and (booth.last.made, booth.last.reused, booth.last.redone) == (3, 0, 1)
    assert sorted(booth.made) == sorted(booth.heard) == sorted([(A, 0), (B, 0), (B, 1), (B, 2), (C, 0)])
    for verify in (True, False):
        assert booth.run([B, A], verify) == [2, 0]
        assert booth.made == booth.heard == [] and (booth.last.reused, booth.last.redone) == (2, 0)


def test_the_best_of_a_few_bad_takes_is_kept_and_reported_on_every_run(tmp_path):
    booth = Booth(tmp_path, {(A, n): "The ship." for n in range(50)} | {(A, 1): "The ship left the."})
    for takes in (MAX_TAKES, 0):
        assert booth.run([A], verify=True) == [1]
        assert booth.doubts == [Doubt("The ship left the.", 'lost "harbour"')]
        assert len(booth.made) == len(booth.heard) == takes
    assert booth.run([A], retake=[A]) == [MAX_TAKES]


def test_verifying_reports_a_bad_retake_but_never_undoes_it(tmp_path):
    booth = Booth(tmp_path, {(A, 1): "The ship."})
    booth.run([A, B], verify=True)
    assert booth.run([A, B], verify=True, retake=[A]) == [1, 0] == booth.run([A, B], verify=True)
    assert booth.doubts[0].heard == "The ship." and booth.made == []
    assert booth.run([A, B], retake=[B]) == [1, 1]
    assert booth.run([A, B], retake=[A]) == [2, 1]


@pytest.mark.parametrize("between", [0, 20])
def test_a_sentence_that_recurs_has_one_take_which_is_made_once(tmp_path, between):
    booth, book = Booth(tmp_path), [A, *[B] * between, A]
    assert booth.run(book, retake=[A]) == [1, *[0] * between, 1] == Booth(tmp_path).run(book)
    assert booth.made.count((A, 1)) == 1 and booth.last.made + booth.last.reused == len(book)


def test_a_retake_in_another_job_stands_though_this_one_was_verifying_the_sentence(tmp_path):
    ours, theirs = Booth(tmp_path, {(A, 0): "The", (A, 1): "The"}), Booth(tmp_path)
    listen = ours.listen
    ours.listen = lambda *take: (ours.heard or theirs.run([A], retake=[A])) and listen(*take)
    assert ours.run([A], verify=True) == [2]
    assert theirs.run([A]) == [1]
    assert theirs.run([A], retake=[A]) == [3]


def test_a_take_that_fails_is_passed_over_and_not_tried_again(tmp_path):
    booth = Booth(tmp_path, {(A, 0): NonFiniteError(), (B, 1): NonFiniteError()})
    assert booth.run([A], verify=True) == [1]
    assert booth.run([B], retake=[B]) == [booth.slips[B, 1]]
    assert (booth.run([B]), booth.run([B], retake=[B])) == ([0], [2])


def test_a_job_that_loses_its_server_among_the_takes_goes_on_from_there(tmp_path):
    booth = Booth(tmp_path, {(A, 0): "The", (A, 1): "The", (A, 2): UnavailableError()})
    assert booth.run([A], verify=True) == [booth.slips.pop((A, 2))]
    assert booth.run([A], verify=True) == [2]
    assert booth.made == booth.heard == [(A, 2)]


def test_the_model_goes_on_while_whisper_listens(tmp_path):
    booth, transcript = Booth(tmp_path), Future()
    booth.listen = lambda samples, rate, chunk, language: transcript if chunk.text == A else resolved(chunk.text)
    make = booth.make
    booth.make = lambda chunk: (chunk.text == C and transcript.set_result(A)) or make(chunk)
    assert booth.run([A, B, C], verify=True) == [0, 0, 0]


def test_changed_audio_and_another_whisper_are_listened_to_afresh(tmp_path):
    booth = Booth(tmp_path)
    booth.run([A, B], verify=True)
    booth.store.put(key(Chunk(A, FIRST.options)), np.full(100, 0.5, np.float32), 24_000)
    booth.run([A, B], verify=True)
    assert booth.heard == [(A, 0)]
    booth.listener = Verifier("openai/whisper-tiny").listener
    booth.run([A, B], verify=True)
    assert booth.heard == [(A, 0), (B, 0)]


def test_the_takes_of_a_version_1_record_keep_their_seeds(tmp_path):
    booth, name = Booth(tmp_path), key(Chunk(A, FIRST.options))
    (path := tmp_path / "takes-v1" / name[:2] / f"{name}.json").parent.mkdir(parents=True)
    path.write_text('{"take": 2, "tried": 4, "is_asked": false}')
    assert booth.run([A]) == [2]
    assert [take_of(FIRST, number).options.seed for number in range(3)] == [0, 778162986, 707644324]
    assert (tmp_path / "chunk-store-version").read_text() == "1\n"


@pytest.mark.parametrize("damage", ["", "[]", '{"take": "1"}', '{"take": 5, "tried": 2}', '{"other": 1}'])
def test_a_damaged_choice_is_named_and_a_damaged_transcript_is_heard_again(tmp_path, damage):
    booth = Booth(tmp_path)
    booth.run([A], verify=True, retake=[A])
    next(tmp_path.rglob("*.heard-v1.json")).write_text(damage)
    assert booth.run([A], verify=True) == [1] and booth.heard == [(A, 1)]
    next(tmp_path.glob("takes-v1/*/*.json")).write_text(damage)
    with pytest.raises(InputError, match=r"\.json is damaged\. Delete it"):
        booth.run([A])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.sets(st.tuples(st.sampled_from([A, B]), st.integers(0, 4))),
    st.lists(st.tuples(st.booleans(), st.sets(st.sampled_from([A, B])), st.booleans()), max_size=4),
)
def test_whatever_a_run_chose_the_next_one_keeps_even_after_pruning(tmp_path_factory, bad, runs):
    booth, book = Booth(tmp_path_factory.mktemp("store"), dict.fromkeys(bad, "Hm.")), [A, B, A]
    ever = set()
    for verify, retake, is_pruned in runs:
        takes = booth.run(book, verify, retake)
        assert not ever & {(text, takes[book.index(text)]) for text in retake}
        ever |= set(booth.made)
        if is_pruned:
            prune(prunable_chunks(booth.store.folder), 0, None)
        assert booth.run(book, verify) == takes
        assert set(booth.made) == (set(zip(book, takes, strict=True)) if is_pruned else set())


def test_a_job_is_right_though_its_store_is_emptied_all_the_while(tmp_path):
    def keep_pruning():
        while not is_over.is_set():
            assert not prune(prunable_chunks(tmp_path), 0, None).failures

    booth, is_over = Booth(tmp_path, {(B, 0): "Nobody."}), Event()
    with ThreadPoolExecutor() as pool:
        pruning = pool.submit(keep_pruning)
        try:
            assert [booth.run([A, B, C], verify=True) for _ in range(10)] == [[0, 1, 0]] * 10
        finally:
            is_over.set()
    pruning.result()


def test_a_resumed_job_clears_the_chunk_that_it_was_killed_in(tmp_path):
    name = key(Chunk(A, FIRST.options))
    program = "import os, sys, f5serve.core.writing as w\nwith w.replacing(w.Path(sys.argv[1])): os._exit(0)"
    run(sys.executable, "-c", program, tmp_path / name[:2] / f"{name}.flac")
    [leftover] = tmp_path.rglob("*.part")
    Booth(tmp_path).run([A])
    assert not leftover.exists()


def test_a_whisper_that_is_no_folder_is_refused_at_once(tmp_path):
    with pytest.raises(SetupError, match="there is no such folder"):
        Verifier(str(tmp_path / "nowhere"))


def test_the_report_gives_cue_time_and_text_and_no_control_codes():
    doubtful = Doubtful(Path("book.m4b"), 12, 3_725.9, "Go\x1b[2J\nhome.", Doubt("", 'lost "go home"'))
    assert report_lines([doubtful])[1:] == [
        'Cue 12 at 1:02:05 in book.m4b: lost "go home"',
        "  text:  Go [2J home.",
        "  heard: (nothing)",
    ]
