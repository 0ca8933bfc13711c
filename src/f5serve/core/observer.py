"""Hooks through which a server watches the pipeline."""


class Observer:
    """Ignores everything. Hooks are called from any thread, the GPU's included, and must return at once."""

    def stepped(self, frames: int, chunks: int) -> None:
        """One flow step was started over `chunks` chunks, with `frames` frames in all their sequences."""

    def decoded(self) -> None:
        """One step of the language model was started."""

    def staged(self, stage: str, seconds: float) -> None:
        """A chunk or request spent `seconds` in a stage: voice, text, tokens, queue, sampler or vocoder."""

    def voice_looked_up(self, hit: bool) -> None:
        """The voice cache was asked for a reference."""

    def died(self, error: BaseException) -> None:
        """The engine can do no more work, and every pending chunk has been failed."""
