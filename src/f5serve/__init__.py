"""F5-TTS voice cloning, in this process or served on NVIDIA Triton Inference Server."""

from typing import TYPE_CHECKING, Any

from f5serve.core.errors import InputError

if TYPE_CHECKING:
    from f5serve.runtime.synthesizer import Synthesizer

__all__ = ["InputError", "Synthesizer"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Import `Synthesizer` on first use, so that clients and the gateway never load torch."""
    if name != "Synthesizer":
        raise AttributeError(f"module 'f5serve' has no attribute {name!r}")
    from f5serve.core.extras import needs_extra

    with needs_extra("server", "Speaking in this process"):
        from f5serve.runtime.synthesizer import Synthesizer
    return Synthesizer
