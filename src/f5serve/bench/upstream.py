"""Upstream's own model on our checkpoints: the oracle of the tests, and the baseline of the benchmark.

The `f5-tts` and `vocos` packages import far more than their models use, so they are installed without their
dependencies and imported here around what is missing.
"""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.families.f5.checkpoint import ROTARY_FREQUENCIES, Checkpoint
from f5serve.families.f5.config import config_document


def import_upstream(name: str) -> ModuleType:
    """A module of `f5_tts.model` or of `vocos`."""
    try:
        if name.startswith("f5_tts.") and "f5_tts.model" not in sys.modules:
            # The package's own __init__ imports the trainer, so it is registered without being run.
            spec = importlib.util.find_spec("f5_tts.model")
            if spec is not None:
                sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        # Only the BigVGAN mel calls librosa, and only Vocos's other variant calls EnCodec.
        with _standing_in_for("librosa", "librosa.filters"), _standing_in_for("encodec"):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise SetupError(
            f"Comparing with upstream needs {error.name}, which is not installed. "
            "In the f5serve checkout, ./run.sh test installs upstream's packages"
        ) from error


def build_cfm(model: dict[str, Any], ids: dict[str, int], vocab_size: int) -> Any:
    """Upstream's `CFM`, from the `model` section of a config. The caller must set every weight."""
    backbone = getattr(import_upstream(f"f5_tts.model.backbones.{model['backbone'].lower()}"), model["backbone"])
    with mock.patch("torch.nn.Linear.reset_parameters"):  # seconds at Base size
        network = backbone(**model["arch"], text_num_embeds=vocab_size)
    return import_upstream("f5_tts.model.cfm").CFM(network, mel_spec_kwargs=model["mel_spec"], vocab_char_map=ids)


def load_upstream(settings: Settings, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> Any:
    """Upstream's `CFM`, with the weights and vocabulary that `settings` names, cast as upstream casts it."""
    checkpoint = Checkpoint(settings)
    ids = {token: index for index, token in enumerate(checkpoint.vocabulary.tokens)}
    cfm = build_cfm(config_document(checkpoint.spec)["model"], ids, checkpoint.spec.vocab_size)
    frequencies = {ROTARY_FREQUENCIES: cfm.transformer.rotary_embed.inv_freq}
    cfm.transformer.load_state_dict(checkpoint.stock_weights() | frequencies)
    return cfm.to(device, dtype).requires_grad_(False).eval()


@contextmanager
def _standing_in_for(package: str, *modules: str) -> Iterator[None]:
    """Let an absent package be imported for a while. It must not stay, since transformers looks for such packages."""
    names = [] if importlib.util.find_spec(package) else [package, *modules]
    sys.modules.update({name: mock.Mock() for name in names})
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]
