"""How far word times are from a speech recogniser's, and what they cost.

    python -m benchmarks.word_times error
    python -m benchmarks.word_times cost

Each prints its figures as JSON. `error` exits with status 1 if a case misses the target. Its reference times are
model-labelled, by CTC forced alignment. Change the estimator against `--texts tuning`, never the held-out texts.
"""

import asyncio
import hashlib
import json
import pickle
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from f5serve import demo
from f5serve.audio.decode import decode, resample
from f5serve.audio.silence import WINDOWS_A_SECOND, window_levels
from f5serve.cli.main import main
from f5serve.core.chunk import Chunk, Word
from f5serve.core.clip import Clip
from f5serve.core.event_loop import iterate
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.speakers import Speaker
from f5serve.streaming.stream import AudioStream, Piece, planned

MAX_MEDIAN_MS, MAX_95TH_MS = 70, 200
CASES = ("whole", "streamed", "speed=0.5", "speed=2", "duration=7", "voices")
FIRST_SEEDS = {"tuning": 0, "held_out": 1_000}
ALIGNER, ALIGNER_RATE, ALIGNER_FRAME_SECONDS = "facebook/wav2vec2-base-960h", 16_000, 0.02
VOICED_RANGE_DB = 30

Labelled = tuple[list[Piece], list[float | None]]  # a reference start for each `Word` of the pieces that has letters

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def error(
    cases: Annotated[list[str] | None, typer.Argument()] = None,
    texts: str = "held_out",
    model: str = "demo",
    steps: int = 7,
    every: int = 1,
    cache: Path | None = None,
) -> None:
    """Speak `every` nth text in both demo voices, and compare each word's start with the aligner's.

    A case is whole, streamed, speed=X, duration=X, or voices for a change of voice at the first comma.
    The baseline spreads a chunk's spoken letters evenly over its voiced span. `cache` keeps audio and alignments.
    """
    has_missed = False
    with closing(Labeller(model, steps, cache)) as labeller:
        for case in cases or CASES:
            clips = list(labeller.clips(texts, case, every))
            ours, even = (errors_ms(clips, starts) for starts in (estimated_starts, even_starts))
            figures = summary(ours)
            has_missed |= figures["median_ms"] > MAX_MEDIAN_MS or figures["95th_ms"] > MAX_95TH_MS
            typer.echo(json.dumps({"case": case, "words": len(ours), **figures, "even_spread": summary(even)}))
    raise typer.Exit(int(has_missed))


@app.command()
def cost(rounds: int = 200) -> None:
    """CPU milliseconds to time one chunk, by its length. It is a bundled clip, repeated and cut."""
    audio, transcript = demo.clip()
    samples, rate = decode(audio)
    words = [Word(f"{word} ", f"{word} ") for word in transcript.split()]
    for seconds in (1, 2, 5, 10, 20):
        said = tuple((words * seconds)[: round(len(words) * seconds * rate / len(samples))])
        chunk = Chunk("".join(word.spoken for word in said).strip(), Options(), words=said)
        piece, taken = Piece(np.resize(samples, seconds * rate), chunk, rate, 0.0), []
        for _ in range(rounds):
            began = time.thread_time()
            piece.words()
            taken.append(1000 * (time.thread_time() - began))
        typer.echo(json.dumps({"seconds": seconds, "words": len(said), "median_ms": round(np.median(taken), 2)}))


class Labeller:
    """Speaks and aligns. Neither model is loaded unless the cache lacks something."""

    def __init__(self, model: str, steps: int, cache: Path | None) -> None:
        self._model, self._steps, self._cache = model, steps, cache

    def clips(self, texts: str, case: str, every: int = 1) -> Iterator[Labelled]:
        lines = Path(__file__).with_name(f"word_times_{texts}.txt").read_text(encoding="utf-8").splitlines()
        for seed, text in list(enumerate(lines, FIRST_SEEDS[texts]))[::every]:
            for voice in demo.VOICES:
                yield self._cached(text, voice, case, seed)

    def close(self) -> None:
        if "_pipeline" in vars(self):
            self._pipeline.close()

    def _cached(self, *request: Any) -> Labelled:
        if self._cache is None:
            return self._label(*request)
        path = self._cache / hashlib.sha256(repr((self._model, self._steps, request)).encode()).hexdigest()
        if not path.exists():
            self._cache.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(self._label(*request)))
        return pickle.loads(path.read_bytes())

    def _label(self, text: str, voice: str, case: str, seed: int) -> Labelled:
        """The aligner hears the whole clip, and is not told where its chunks meet."""
        pieces = self._speak(text, voice, case, seed)
        samples = resample(np.concatenate([piece.samples for piece in pieces]), pieces[0].rate, ALIGNER_RATE)
        return pieces, self._align(samples, [word.spoken for piece in pieces for word in piece.chunk.words])

    def _speak(self, text: str, name: str, case: str, seed: int) -> list[Piece]:
        """As `Synthesizer` does, but with voices that a tag can name."""
        kind, _, value = case.partition("=")
        pipeline, info, streaming = self._pipeline, self._pipeline.info, kind == "streamed"
        options = Options(seed=seed, steps=self._steps, **({kind: float(value)} if value else {})).over(info.defaults)
        clips = {each: Clip(*decode(demo.clip(each)[0]), demo.clip(each)[1]) for each in demo.VOICES}
        voices = {each: pipeline.voice(clip) for each, clip in clips.items()}
        speakers = {each: Speaker(clip, voices[each].pace, options) for each, clip in clips.items()}
        if kind == "voices":
            text = text.replace(", ", f", [voice:{next(each for each in voices if each != name)}] ", 1)
        chunks = plan_chunks(text, voices[name].pace, options, info, streaming=streaming, speakers=speakers.__getitem__)
        stream = AudioStream(
            next(chunks),
            lambda chunk: pipeline.synthesize(voices[chunk.voice or name], chunk),
            info.sample_rate,
            streaming=streaming,
        )
        return list(iterate(stream.pieces(planned(chunks, asyncio.to_thread))))

    def _align(self, samples: np.ndarray, spoken: list[str]) -> list[float | None]:
        """A word starts with the first frame that is given to its first letter."""
        import torch

        processor, network = self._aligner
        with torch.inference_mode():
            heard = processor(samples, sampling_rate=ALIGNER_RATE, return_tensors="pt").input_values
            scores = network(heard).logits[0].log_softmax(-1).numpy()
        spelt, firsts = "", list[int | None]()
        for word in spoken:
            letters = "".join(f"{part}|" for part in re.findall("[A-Z][A-Z']*", word.upper()))
            firsts.append(len(spelt) if letters else None)
            spelt += letters
        tokens = processor.tokenizer.convert_tokens_to_ids(list(spelt))
        frames = forced_alignment(scores, tokens, processor.tokenizer.pad_token_id)
        return [None if first is None else ALIGNER_FRAME_SECONDS * frames[first] for first in firsts]

    @cached_property
    def _pipeline(self) -> Any:
        from f5serve.runtime.pipeline import Pipeline

        return Pipeline.load(Settings(model=self._model))

    @cached_property
    def _aligner(self) -> tuple[Any, Any]:
        from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

        return Wav2Vec2Processor.from_pretrained(ALIGNER), Wav2Vec2ForCTC.from_pretrained(ALIGNER)


def forced_alignment(scores: np.ndarray, tokens: Sequence[int], blank: int) -> list[int]:
    """The first frame of each token, on the likeliest CTC path through `scores`, which are (frames, vocabulary)."""
    states = np.full(2 * len(tokens) + 1, blank)
    states[1::2] = tokens
    may_skip = np.r_[False, False, states[2:] != states[:-2]]  # the blank between two different tokens
    best, moves = np.r_[0.0, np.full(len(states) - 1, -np.inf)], []
    for frame in scores:
        skipped = np.where(may_skip, np.r_[-np.inf, -np.inf, best[:-2]], -np.inf)
        choices = np.stack([best, np.r_[-np.inf, best[:-1]], skipped])
        moves.append(choices.argmax(axis=0))
        best = choices.max(axis=0) + frame[states]
    state, path = len(states) - 2 + int(best[-2:].argmax()), []
    for move in reversed(moves):
        path.append(state)
        state -= move[state]
    return np.searchsorted(path[::-1], np.arange(1, len(states), 2)).tolist()


def estimated_starts(piece: Piece) -> list[float | None]:
    """For each `Word`. Of written words that are read together, the aligner can only time the first."""
    timed, starts = list(piece.words()), []
    for word in piece.chunk.words:
        count = len(word.written.split())
        starts.append(timed[0].start if count else None)
        del timed[:count]
    return starts


def even_starts(piece: Piece) -> list[float | None]:
    levels = window_levels(piece.samples, piece.rate)
    voiced = np.flatnonzero(levels >= levels.max() - VOICED_RANGE_DB) / WINDOWS_A_SECOND
    letters = np.cumsum([0, *(len(word.spoken) for word in piece.chunk.words)])
    starts = piece.start + np.interp(letters[:-1], [0, len(piece.chunk.text)], voiced[[0, -1]])
    return [start if word.written.strip() else None for start, word in zip(starts, piece.chunk.words, strict=True)]


def errors_ms(clips: list[Labelled], starts_of: Callable[[Piece], list[float | None]]) -> np.ndarray:
    """Positive where the estimate is late. No word that both have is left out, however badly it was spoken."""
    errors = []
    for pieces, reference in clips:
        pairs = zip((start for piece in pieces for start in starts_of(piece)), reference, strict=True)
        errors += [1000 * (ours - theirs) for ours, theirs in pairs if ours is not None and theirs is not None]
    return np.array(errors)


def summary(errors: np.ndarray) -> dict[str, int]:
    median, high = np.percentile(np.abs(errors), [50, 95])
    return {"median_ms": round(median), "95th_ms": round(high), "signed_median_ms": round(np.median(errors))}


if __name__ == "__main__":
    main(app, "python -m benchmarks.word_times")
