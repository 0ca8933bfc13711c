"""The test family's line in the registry, for every process that has this folder on its path."""

from f5serve.families.registry import FAMILIES

FAMILIES.insert(0, "tests.families.hum:Hum")
