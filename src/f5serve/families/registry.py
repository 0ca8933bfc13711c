"""The model families, and the only module on the serving path that imports one."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from f5serve.core.settings import Settings

if TYPE_CHECKING:
    from f5serve.families.base import Family

# The first that claims a model serves it. F5 claims any checkpoint, so it comes last.
FAMILIES = [
    "f5serve.families.glm.family:GlmTts",
    "f5serve.families.cosyvoice.family:CosyVoice",
    "f5serve.families.f5.family:F5",
]


def open_family(settings: Settings) -> "Family":
    return next(family(settings) for family in map(resolve_name, FAMILIES) if family.claims(settings))
