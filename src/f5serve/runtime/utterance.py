"""A chunk that a language model writes: its speech tokens, and the hops in which a stream turns them into audio."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, repeat
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from f5serve.core.errors import LanguageModelError
from f5serve.core.futures import fail, link, resolve, resolved, then, when_done
from f5serve.core.options import MAX_SEED
from f5serve.families.base import FlowTask, TokenPlan
from f5serve.nn.sampling import TokenTask

ATTEMPTS = 3
FIRST_AUDIO_FRAMES = 16  # the least in a first part, which must last until the second is made
_SEED_STEP = 0x9E3779B97F4A7C15  # odd and large, so that a second attempt repeats no other request's


class Generate(Protocol):
    def __call__(
        self, task: TokenTask, *, on_tokens: Callable[[Sequence[int]], None] | None = None, urgent: int = 0
    ) -> Future[list[int]]: ...


def speech_tokens(
    plan: TokenPlan, generate: Callable[[TokenTask], Future[list[int]]], retry_below: float = float("inf")
) -> Future[list[int]]:
    """The tokens that reach the flow. A failed attempt of fewer than `retry_below` is made again, with other draws."""

    def attempt(number: int) -> Future[list[int]]:
        seed = (plan.task.seed + number * _SEED_STEP) % (MAX_SEED + 1)
        return then(generate(replace(plan.task, seed=seed)), partial(judge, number + 1))

    def judge(attempts: int, outputs: list[int]) -> Future[list[int]]:
        task, kept = plan.task, plan.keep(outputs)
        if task.least == task.most or (task.least < len(kept) and len(outputs) < task.most):
            return resolved(kept)
        if attempts < ATTEMPTS and len(kept) < retry_below:
            return attempt(attempts)
        if len(outputs) == task.most:
            fault = f"did not stop within {task.most:,} speech tokens, the limit for this text"
        else:
            fault = f"stopped after {len(kept):,} speech tokens, too few to say this text"
        tried = f", in the last of {attempts} attempts" * (attempts > 1)
        raise LanguageModelError(f"The language model {fault}{tried}. Try another seed, or check the clip's transcript")

    return attempt(0)


class Hops:
    """Each hop solves whole blocks as soon as their tokens are written, and the last solves what is left.

    One hop is solved at a time, since it reads the blocks of those before it. Its audio is made while the next runs.
    """

    def __init__(
        self,
        plan: TokenPlan,
        prompt_frames: int,
        block: int,
        held_back: int,
        solve: Callable[[FlowTask, bool], Future[Tensor]],
        vocode: Callable[[Tensor, int, int], Future[np.ndarray]],
        on_part: Callable[[np.ndarray], None],
    ) -> None:
        """`solve` is told whether a hop is the last. `vocode` gives the samples of a mel between two of its frames.

        The vocoder looks ahead, so a part ends `held_back` frames before its hop does.
        """
        self._plan, self._prompt_frames, self._held_back = plan, prompt_frames, held_back
        self._solve, self._vocode, self._on_part = solve, vocode, on_part
        self._ends = _hop_ends(prompt_frames + held_back + FIRST_AUDIO_FRAMES, block, plan.hop_blocks)
        self._lock = threading.Lock()
        self._start, self._end = prompt_frames, next(self._ends)  # of the hop that is next, or being solved
        self._tokens: list[int] = []
        self._is_written = self._is_solving = False
        self._mels: list[Tensor] = []
        self._parts: list[np.ndarray] = []
        self._sent: Future[None] = resolved(None)  # every part so far
        self._audio: Future[np.ndarray] = Future()

    def run(self, generate: Generate) -> Future[np.ndarray]:
        """All the samples. Cancelling the future drops every stage."""
        first = self._tokens_needed()
        tokens = speech_tokens(self._plan, partial(generate, on_tokens=self._hear, urgent=first), retry_below=first)
        self._follow(then(tokens, self._written))
        return self._audio

    def _tokens_needed(self) -> int:
        return -((self._prompt_frames - self._end) // self._plan.frames_per_token) + self._plan.lookahead

    def _hear(self, outputs: Sequence[int]) -> None:
        if len(outputs) >= self._tokens_needed() > len(self._tokens):
            kept = self._plan.keep(outputs)
            if len(kept) >= self._tokens_needed():  # until then, another attempt may take their place
                self._tokens = kept
                self._follow(then(resolved(None), lambda _: self._advance()))

    def _written(self, tokens: list[int]) -> Future[None]:
        with self._lock:
            self._tokens, self._is_written = tokens, True
        return self._advance()

    def _advance(self) -> Future[None]:
        with self._lock:
            tokens, needed = self._tokens, self._tokens_needed()
            last = len(tokens) < needed
            if self._is_solving or self._audio.done() or (last and not self._is_written):
                return resolved(None)
            self._is_solving = True
        task = self._plan.flow_task(tokens[:needed])
        task = replace(task, frames=task.frames if last else self._end, streamed=True)
        return then(self._solve(task, last), partial(self._solved, task.frames, last))

    def _solved(self, end: int, last: bool, mel: Tensor) -> Future[None]:
        self._mels.append(mel[self._start - end :])
        speech, earlier = torch.cat(self._mels), self._start - self._prompt_frames
        frames = max(0, earlier - self._held_back), len(speech) - (0 if last else self._held_back)
        self._sent = then(self._sent, lambda _: then(self._vocode(speech, *frames), partial(self._send, last)))
        self._follow(self._sent)
        if not last:
            with self._lock:
                self._start, self._end, self._is_solving = end, next(self._ends), False
            self._follow(self._advance())
        return resolved(None)

    def _send(self, last: bool, samples: np.ndarray) -> Future[None]:
        self._parts.append(samples)
        if last:
            resolve(self._audio, np.concatenate(self._parts))
        elif not self._audio.done():
            self._on_part(samples)
        return resolved(None)

    def _follow(self, stage: Future[None]) -> None:
        """A stage's failure is the chunk's, and the chunk's end cancels the stage."""
        link(self._audio, stage)
        when_done(stage, self._stage_ended)

    def _stage_ended(self, stage: Future[None]) -> None:
        if stage.cancelled():
            self._audio.cancel()
        elif error := stage.exception():
            fail(self._audio, error)


def _hop_ends(least: int, block: int, later: Sequence[int]) -> Iterator[int]:
    """Blocks are counted from the start of the clip."""
    sizes = chain([-(-least // block)], later, repeat(later[-1]))
    return (blocks * block for blocks in accumulate(sizes))
