"""The import path of a released benchmark recipe."""

from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.f5.spec import ModelSpec

__all__ = ["ModelSpec", "write_seeded_model"]
