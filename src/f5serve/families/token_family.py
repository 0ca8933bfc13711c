"""What the families share in which a language model writes speech tokens, and a flow turns those into a mel."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.checkpoint.config import number
from f5serve.checkpoint.folder import Folder
from f5serve.checkpoint.hyperyaml import HyperYaml
from f5serve.core import limits
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families.base import Family, FlowTask, Voice, guidance_weights
from f5serve.streaming.model_info import ModelInfo

FRAMES_PER_TOKEN = 2
LEAST_RATIO, MOST_RATIO = 2, 20  # speech tokens for each token of text
MOST_FLOOR = 100  # speech tokens, since one word may take longer than that ratio allows
_F5_SETTINGS = ("variant", "config", "vocab", "tokenizer", "vocoder", "weights")


@dataclass(frozen=True, eq=False)
class TokenVoice(Voice):
    tokens: tuple[int, ...] = field(repr=False)  # of the clip's speech, about one for FRAMES_PER_TOKEN of its mel
    speaker: Tensor = field(repr=False)
    text_tokens: tuple[int, ...] = field(repr=False)  # of the transcript

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.speaker.nbytes + 36 * (len(self.tokens) + len(self.text_tokens))  # as Python ints


class Conditions(NamedTuple):
    tokens: Sequence[int]  # the clip's, then the new ones
    speaker: Tensor


class TokenFamily(Family):
    def __init__(self, settings: Settings, published: ModelInfo, folder: Folder) -> None:
        super().__init__(settings)
        if given := [f"--{name}" for name in _F5_SETTINGS if getattr(settings, name) != getattr(Settings, name)]:
            raise InputError(f"{' and '.join(given)} cannot be used with a {published.family} model")
        published.options_for(settings.defaults)  # a default that it refuses shows before the long download
        self.folder, self._published = folder, published
        self._loading = threading.Lock()  # several threads would each load a gigabyte

    def resolved(self) -> Family:
        """A subclass first fetches and checks its files."""
        if not isinstance(self.folder.root, Path):
            return self
        model = str(Path(self.settings.model).expanduser().absolute())
        return type(self)(replace(self.settings, model=model))  # type: ignore[call-arg]

    @property
    def name(self) -> str:
        return self.folder.name

    def info_without_weights(self) -> ModelInfo:
        return self._published if self.stock else self.info

    @property
    def has_language_model(self) -> bool:
        return True

    def warm_up(self) -> None:
        """Load and try all that a voice needs, so that no request waits for it or finds it faulty."""
        audio, transcript = demo.clip()
        self.prepare_voice(Clip(*decode(audio), transcript))


def read_fixed_ratio(document: HyperYaml) -> float | None:
    """Our own key in a model's config, which fixes the length of a seeded model's speech."""
    fixed = {"tokens_per_text_token": document.get("tokens_per_text_token")}
    return None if None in fixed.values() else float(number(fixed, "tokens_per_text_token", 1.0, least=LEAST_RATIO))


def length_bounds(voice: TokenVoice, text_tokens: int, fixed_ratio: float | None) -> tuple[int, int]:
    """The least and the most speech tokens. A seeded model may fix their ratio to the text's."""
    room = limits.MAX_FRAMES // FRAMES_PER_TOKEN - len(voice.tokens)
    least = int((fixed_ratio or LEAST_RATIO) * text_tokens)
    if least >= room:
        raise InputError(
            f"the reference and this text take over {len(voice.mel) + least * FRAMES_PER_TOKEN - 1} frames; "
            f"the limit is {limits.MAX_FRAMES}"
        )
    return least, least if fixed_ratio else min(max(MOST_RATIO * text_tokens, MOST_FLOOR), room)


def make_task(
    prompt: Tensor, frames: int, conditions: Conditions, options: Options, fixed_noise: Tensor | None = None
) -> FlowTask:
    assert options.steps is not None and options.cfg_strength is not None
    times, weights = time_grid(options.steps), guidance_weights(options.cfg_strength)
    return FlowTask(prompt, len(prompt), frames, times, weights, int(options.seed or 0), conditions, fixed_noise)


def random_task(prompt: Tensor, frames: int, codes: int, speaker_dim: int, guidance: float) -> FlowTask:
    """For `probe_task`. Its noise is its own, since a leak between sequences would hide if they shared theirs."""
    generator = torch.Generator().manual_seed(frames)
    tokens = torch.randint(codes, (-(-frames // FRAMES_PER_TOKEN),), generator=generator)
    speaker = torch.randn(speaker_dim, generator=generator)
    conditions = Conditions(tokens.tolist(), speaker / speaker.norm())
    return make_task(prompt, frames, conditions, Options(steps=1, seed=frames, cfg_strength=guidance))


@lru_cache(maxsize=256)
def time_grid(steps: int) -> tuple[float, ...]:
    """`steps + 1` float32 values from 0 to 1, crowded toward 0."""
    times = 1 - torch.cos(torch.linspace(0, 1, steps + 1) * torch.pi / 2)
    return (*times[:-1].tolist(), 1.0)
