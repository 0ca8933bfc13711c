"""Choose the engine and the vocoder that a deployment runs. Only one that passed the parity check is ever chosen."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from f5serve.checkpoint.load import Checkpoint
from f5serve.checkpoint.stock import read_stock_model
from f5serve.checkpoint.vocoder import load_vocoder
from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.candidates import ENGINES, VOCODERS, Candidate
from f5serve.engine.seam import Engine, resolve_device, resolve_precision
from f5serve.engine.selection import Selection
from f5serve.engine.vetting import vet

log = logging.getLogger(__name__)

_WIDER = {"fp8": "fp16", "fp16": "fp32"}


def engine_candidates(settings: Settings) -> list[Candidate]:
    return list(ENGINES.values()) if settings.engine == "auto" else [ENGINES[settings.engine]]


def vocoder_candidates(settings: Settings, *, allow_plan: bool) -> list[Candidate]:
    """The plan goes with the two TensorRT engines, and `auto` tries it first."""
    if settings.engine == "torch" or not allow_plan:
        return [VOCODERS["torch"]]
    return list(VOCODERS.values()) if settings.engine == "auto" else [VOCODERS["tensorrt"]]


def select_engine(settings: Settings) -> Selection:
    """A fault in the model's files is raised before anything is built."""
    return _first_to_pass(engine_candidates(settings), settings, read_stock_model(settings).fingerprint)


def select_vocoder(settings: Settings, *, allow_plan: bool) -> Selection:
    """`allow_plan` says whether the caller can run a TensorRT plan."""
    candidates = vocoder_candidates(settings, allow_plan=allow_plan)
    return _first_to_pass(candidates, settings, load_vocoder(settings).fingerprint)


def open_engine(checkpoint: Checkpoint, settings: Settings, selection: Selection | None = None) -> Engine:
    """Without a `selection` it makes one, though a program that asks for the reference itself waits for no check."""
    candidates = engine_candidates(settings)
    if selection is None and candidates[-1].is_reference(resolve_device(settings)):
        return candidates[-1].load(checkpoint, settings, None)
    selection = selection or _first_to_pass(candidates, settings, checkpoint.fingerprint)
    return ENGINES[selection.name].load(checkpoint, settings, selection.folder)


def _first_to_pass(candidates: Sequence[Candidate], settings: Settings, fingerprint: str) -> Selection:
    resolve_precision(settings)  # a device or precision that this host lacks is no candidate's fault
    dropped: dict[str, str] = {}
    for candidate in candidates:
        last = candidate is candidates[-1]
        try:
            # With another to fall back on, a failed build is not repeated at every start.
            selection = vet(candidate, settings, fingerprint, retry=last)
            reason = selection.report.failure
            if reason and selection.report.rows and selection.precision in _WIDER:
                reason += f". --precision {_WIDER[selection.precision]} may pass"
        except SetupError as error:
            reason = str(error)
        if reason is None:
            return replace(selection, dropped=dropped)
        dropped[candidate.name] = reason
        if not last:
            log.warning("Dropped the %s: %s", candidate, reason)
    if len(candidates) == 1:
        raise SetupError(f"The {candidate} cannot serve: {reason}")
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in dropped.items())
    raise SetupError(f"No {candidate.role} can serve:{reasons}")
