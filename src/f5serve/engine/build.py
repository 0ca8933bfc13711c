"""Build, check and time one candidate in this process."""

import re
import statistics
import timeit
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from f5serve.core import limits
from f5serve.core.errors import F5ServeError
from f5serve.core.settings import Settings
from f5serve.engine.base import CPU_FRAME_BUDGET, Engine
from f5serve.engine.decoder.base import DecoderEngine, Feed
from f5serve.engine.decoder.parity import USUAL_PROMPT, check_decoder, probe
from f5serve.engine.parity import USUAL, CheckReport, check_engine, check_vocoder, speech_mel
from f5serve.families.base import Family
from f5serve.nn.decoder import LanguageModel
from f5serve.nn.device import DTYPES, resolve_device
from f5serve.nn.flow import Network
from f5serve.nn.layout import Layout
from f5serve.nn.mel import MelSpec
from f5serve.vocoders.base import Vocode, Vocoder

USUAL_SPEECH_FRAMES = 600
_ROUNDS, _STEPS = 7, 8
_OUT_OF_MEMORY = re.compile("out.?of.?memory|ALLOC_FAILED", re.IGNORECASE)  # each library has an error of its own

Model = Network | Vocoder | LanguageModel


@dataclass(frozen=True)
class Candidate:
    """One way to run the flow network, the vocoder or the language model.

    Its functions are named as "module:function", so that only the process that calls one imports it.
    """

    role: str  # "engine", "vocoder" or "decoder"
    name: str
    loader: str  # (a Model, settings, folder) to an Engine, a Vocode or a DecoderEngine
    builder: str | None = None  # takes the same, and writes only in the folder
    versions: str | None = None  # () to its libraries' versions; raises SetupError if they are absent
    needs_gpu: bool = False
    only_for: str | None = None  # the models that it runs, if not all, so that nobody seeks a GPU in vain
    precision: str = "fp32"
    kernels: str | None = None  # of the `torch` engine or decoder

    def __str__(self) -> str:
        return f"{self.name} {self.role} ({', '.join(filter(None, [self.precision, self.kernels]))})"

    def is_reference(self, device: torch.device) -> bool:
        """On a CPU, `torch` is the plain model in float32."""
        return self.name == "torch" and device.type == "cpu"

    def load(self, model: Model, settings: Settings, folder: Path | None) -> Any:
        options = {"kernels": self.kernels} if self.kernels else {}
        return resolve_name(self.loader)(model, replace(settings, precision=self.precision), folder, **options)


@dataclass(frozen=True)
class Result:
    """What is known of a candidate, for one model on this host."""

    candidate: Candidate
    report: CheckReport
    versions: dict[str, str] = field(default_factory=dict)
    folder: Path | None = None  # what was built; None if it could not even be tried
    fresh: bool = False  # checked just now, and not read from the cache

    @property
    def failure_note(self) -> Path | None:
        """Where `serve` writes why Triton did not start with it, which no check outside Triton can overturn."""
        return self.folder and self.folder.with_suffix(".failed")


def run_check(candidate: Candidate, family: Family, folder: Path, *, build: bool) -> CheckReport:
    """Build into `folder` if asked, and check what is there."""
    settings, device = replace(family.settings, precision=candidate.precision), resolve_device(family.settings)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # TensorRT builds for the current device
    stage = "read the model"
    try:
        mel, model = family.vocoder.mel, _model_for(candidate.role, family)
        rescales = candidate.role == "engine" and candidate.kernels in ("hopper", "portable")  # its wide values
        if not (rescales or isinstance(model, Vocoder)) and (name := _too_large(model, candidate.precision)):
            failure = f"the weight {name} passes the range of {candidate.precision}"
            return CheckReport(failure=failure, lacks="precision")
        if build and candidate.builder:
            stage = "build"
            resolve_name(candidate.builder)(model, settings, folder)
        stage = "load"
        loaded = candidate.load(model, settings, folder)
        stage = "run"
        if isinstance(model, Network):
            report = check_engine(loaded, family, model, is_reference=candidate.is_reference(device))
            steps = _engine_steps(loaded, mel, model.spec.condition_dim)
        elif isinstance(model, LanguageModel):
            report = check_decoder(loaded, model, is_reference=candidate.is_reference(device))
            steps = _decoder_steps(loaded)
        else:
            report, steps = check_vocoder(loaded, model, device), _vocoder_steps(loaded, mel)
        return report if report.failure else replace(report, step_ms=tuple(_time(step, device) for step in steps))
    except F5ServeError as error:
        cause = str(error)
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {error}"
    lacks = "memory" if _OUT_OF_MEMORY.search(cause) else None
    return CheckReport(failure=f"it failed to {stage}: {cause.strip():.2000}", lacks=lacks)


def _model_for(role: str, family: Family) -> Model:
    if role == "vocoder":
        return family.vocoder
    return family.load_network() if role == "engine" else family.load_language_model()


def _too_large(model: Network | LanguageModel, precision: str) -> str | None:
    """The converter would refuse such a weight, and that must not pass for a fault of the builder."""
    largest = torch.finfo(DTYPES[precision]).max
    return next((name for name, weight in model.weights.items() if weight.abs().max() > largest), None)


def _engine_steps(engine: Engine, mel: MelSpec, dim: int) -> Iterator[Callable[[], object]]:
    """The two sequences of a usual request, and then as many as a step of serving holds."""
    budget = engine.frame_budget if engine.device.type == "cuda" else CPU_FRAME_BUDGET
    for count in (2, min(budget // USUAL.frames, limits.MAX_SEQUENCES)):
        layout = Layout((USUAL.frames,) * count)
        x = USUAL.state(mel).repeat(count, 1).to(engine.device)
        condition = torch.randn(layout.frames, dim, device=engine.device).to(DTYPES[engine.precision])
        yield partial(engine.velocity, x, condition, torch.full((count,), USUAL.time), layout)


def _decoder_steps(decoder: DecoderEngine) -> Iterator[Callable[[], object]]:
    """A token for one sequence, and then for as many as it holds. A CPU would be long over their prompts."""
    length = USUAL_PROMPT if decoder.device.type == "cuda" else 1
    task = probe(decoder.spec, length, most=2 * _ROUNDS * _STEPS + 1)
    feeds: list[Feed] = []
    for count in (1, decoder.slots.count):
        while len(feeds) < count and decoder.slots.has_room(task):
            decoder.step([Feed.after(slot := decoder.start(task), 0, length)])
            feeds.append(Feed.after(slot, length, length))
        yield partial(decoder.step, feeds)


def _vocoder_steps(vocode: Vocode, mel: MelSpec) -> Iterator[Callable[[], object]]:
    for frames in (USUAL_SPEECH_FRAMES, limits.MAX_FRAMES):
        yield partial(vocode, speech_mel(frames, mel).T.contiguous().numpy())


def _time(step: Callable[[], object], device: torch.device) -> float:
    """Milliseconds. A GPU gets steps back to back, as in serving; a CPU has one candidate, and takes one step."""
    rounds, steps = (_ROUNDS, _STEPS) if device.type == "cuda" else (1, 1)

    def run() -> None:
        for _ in range(steps):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    with torch.inference_mode():
        return 1000 * statistics.median(timeit.repeat(run, number=1, repeat=rounds)) / steps
