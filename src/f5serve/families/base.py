"""What a model family supplies. Everything after a `FlowTask` is the same for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.nn.decoder import LanguageModel
from f5serve.nn.flow import Network
from f5serve.nn.sampling import TokenTask
from f5serve.streaming.model_info import ModelInfo
from f5serve.text.pace import Pace
from f5serve.vocoders.base import Vocoder


@dataclass(frozen=True, eq=False)
class Voice:
    """A clip in the form that a model reads. It never changes, so any number of requests and threads may share it."""

    mel: Tensor = field(repr=False)  # [frames, channels] on the CPU
    transcript: str
    gain: float  # takes the model's output back to the clip's own level
    pace: Pace = field(repr=False)

    @property
    def nbytes(self) -> int:
        return self.mel.nbytes + len(self.transcript.encode())


@dataclass(frozen=True)
class FlowTask:
    """One chunk as the sampler sees it. It may wait long in a queue, so it holds nothing large of its own."""

    prompt: Tensor  # [prompt frames, channels] on the CPU: the known start of the mel
    speech_start: int  # the first frame that goes to the vocoder
    frames: int  # in all, the prompt's included
    times: tuple[float, ...]  # from 0 to 1, one more than the steps
    weights: tuple[float, ...]  # of each guidance branch's velocity
    seed: int
    conditions: Any  # for the family's own `Conditioning`
    fixed_noise: Tensor | None = field(default=None, repr=False)  # [at least frames, channels], in place of the seed's
    streamed: bool = False  # true for every hop of a stream, so that a conditioning can use its chunk masks

    def __post_init__(self) -> None:
        if not len(self.prompt) <= self.frames <= limits.MAX_FRAMES:
            raise InputError(
                f"the reference and this text take {max(len(self.prompt), self.frames)} frames; "
                f"the limit is {limits.MAX_FRAMES}"
            )

    @property
    def branches(self) -> int:
        return len(self.weights)

    def noise(self, *, pinned: bool) -> Tensor:
        """Drawn on the CPU, so that a seed gives the same speech on every device."""
        if self.fixed_noise is not None:
            return torch.empty(self.frames, self.prompt.shape[1], pin_memory=pinned).copy_(
                self.fixed_noise[: self.frames]
            )
        generator = torch.Generator().manual_seed(self.seed)
        return torch.randn(self.frames, self.prompt.shape[1], generator=generator, pin_memory=pinned)


@dataclass(frozen=True)
class TokenPlan:
    """A chunk whose flow task is made from the speech tokens that a language model has yet to write."""

    task: TokenTask  # reaching its `most`, or stopping at its `least`, is a failure, unless the two are equal
    keep: Callable[[Sequence[int]], list[int]]  # the outputs that reach the flow. It never goes back on a choice
    # From the kept tokens. A stream lowers the task's `frames`, and only looks ahead to the tokens beyond them.
    flow_task: Callable[[Sequence[int]], FlowTask]
    frames_per_token: int
    lookahead: int  # tokens after its own that a frame's conditions depend on
    # Blocks in each hop after the first; the last count repeats. They are fixed, so that load never changes the audio.
    hop_blocks: tuple[int, ...] = (1, 2, 4)


def guidance_weights(strength: float) -> tuple[float, ...]:
    """c + w (c - u) is (1 + w) c - w u. Near zero, the unconditional branch is left out."""
    return (1 + strength, -strength) if strength >= 1e-5 else (1.0,)


class Conditioning(Protocol):
    """Turns a task into the part of the network's input that stays the same at every step."""

    def prepare(self, task: FlowTask) -> Tensor:
        """The host's share of the work, for any thread."""
        ...

    def encode(self, prepared: Tensor, task: FlowTask) -> Tensor:
        """[branches * frames, condition_dim] on the device, without waiting for it. For the engine's thread."""
        ...


class Family(ABC):
    """One model of a family. Building it reads nothing, and each part is read when it is first asked for."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @classmethod
    @abstractmethod
    def claims(cls, settings: Settings) -> bool:
        """Whether `settings.model` is of this family."""

    def resolved(self) -> "Family":
        """This model with every file fetched, and settings that name the same model from any folder or process."""
        return self

    @property
    def name(self) -> str:
        return self.settings.model

    @property
    def stock(self) -> bool:
        """Whether it is a published model, whose languages are known."""
        return False

    @property
    @abstractmethod
    def info(self) -> ModelInfo:
        """The model's own. `ModelInfo.deployed` adds the deployment's choices."""

    def info_without_weights(self) -> ModelInfo:
        """For a dry run. A family overrides it if `info` would fetch or open its weights."""
        return self.info

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Of all but the vocoder. It differs whenever the sound could, and stored chunks are found by it."""

    @property
    @abstractmethod
    def vocoder(self) -> Vocoder: ...

    @abstractmethod
    def load_network(self) -> Network:
        """For an engine. The family keeps no copy, since the weights are large."""

    @property
    def has_language_model(self) -> bool:
        return False

    def load_language_model(self) -> LanguageModel:
        """If it has one. Likewise, the family keeps no copy."""
        raise NotImplementedError

    @abstractmethod
    def load_conditioning(self, device: torch.device, precision: str, *, reference: bool = False) -> Conditioning:
        """The `reference` is the plain model, with no CUDA graphs and no padding, for the parity check."""

    def warm_up(self) -> None:  # noqa: B027
        """Load whatever `prepare_voice` and `flow_task` would otherwise load for the first request."""

    @abstractmethod
    def prepare_voice(self, clip: Clip) -> Voice: ...

    @abstractmethod
    def flow_task(self, voice: Voice, chunk: Chunk) -> FlowTask | Future[FlowTask] | TokenPlan:
        """A plan if its language model must run first. A future, which is cancelled with its chunk, for other work.

        The chunk's options hold every default and a seed, and its `seconds` may be unknown.
        """

    @abstractmethod
    def probe_task(self, prompt: Tensor, frames: int) -> FlowTask:
        """A task of one step with both guidance branches and a real request's conditions, to check and warm engines."""
