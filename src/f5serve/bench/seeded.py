"""Any stock model with seeded random weights, at its own size or small, for benchmarks and tests."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from f5serve.core.fields import check_choice
from f5serve.core.settings import Settings
from f5serve.families.f5 import seeded as f5
from f5serve.families.f5.spec import STOCK_SPECS
from f5serve.streaming.model_info import COSYVOICE_2, COSYVOICE_3, GLM_TTS

# Their writers need the onnx extra, so each is imported only when it is called.
TOKEN_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    COSYVOICE_2: ("f5serve.families.cosyvoice.seeded:write_seeded_model", {"version": 2}),
    COSYVOICE_3: ("f5serve.families.cosyvoice.seeded:write_seeded_model", {"version": 3}),
    GLM_TTS: ("f5serve.families.glm.seeded:write_seeded_model", {}),
}
SEEDED_MODELS = (*STOCK_SPECS, *TOKEN_MODELS)


def write_seeded(
    name: str, folder: Path, size: str = "stock", *, texts: Iterable[str] = (), tokens_per_text_token: float = 4
) -> Settings:
    """A language model gets one token for each word of `texts`, and writes a fixed number of speech tokens."""
    check_choice("With random weights, the model", name, SEEDED_MODELS)
    check_choice("size", size, ("small", "stock"))
    if name not in TOKEN_MODELS:
        return (
            f5.write_small_model(folder, name) if size == "small" else f5.write_seeded_model(folder, STOCK_SPECS[name])
        )
    writer, own = TOKEN_MODELS[name]
    settings: Settings = resolve_name(writer)(
        folder, size, texts=texts, tokens_per_text_token=tokens_per_text_token, **own
    )
    return settings


def with_random_weights(settings: Settings, folder: Path) -> Settings:
    """Write a seeded model of the size of `settings.model` into `folder`, and name it instead."""
    seeded = write_seeded(settings.model, folder)
    return replace(settings, model=seeded.model, config=seeded.config, vocab=seeded.vocab, vocoder=seeded.vocoder)
