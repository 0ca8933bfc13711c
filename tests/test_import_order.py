"""A package imports only those before it, and the first half of them never loads torch."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import f5serve

WITHOUT_TORCH = ["core", "demo", "text", "audio", "books", "streaming", "client", "jobs", "gateway"]
WITH_TORCH = ["checkpoint", "nn", "vocoders", "families", "engine", "runtime", "backend", "launcher"]
# asr loads torch only when it is asked to listen.
ORDER = [*WITHOUT_TORCH[:-2], "asr", *WITHOUT_TORCH[-2:], *WITH_TORCH, "server", "bench", "cli"]
RELEASED_PATHS = ["f5serve.checkpoint.seeded"]  # nothing of ours imports them
# Beside a family's own files: the converter and the downloader, the comparison with upstream, and seeded models.
MAY_KNOW_A_FAMILY = (
    "f5serve.families.registry",
    "f5serve.cli.scripts",
    "f5serve.bench.upstream",
    "f5serve.bench.seeded",
)
ROOT = Path(f5serve.__file__).parent


def modules(package):
    for path in sorted((ROOT / package).rglob("*.py")):
        yield ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"), path


def imports(source):
    """The full name of everything that a module imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


def breaches(package, source):
    later = [f"f5serve.{name}" for name in ORDER[ORDER.index(package) + 1 :]]
    if "f5serve.runtime" in later:
        later.append("f5serve.Synthesizer")
    banned = [*later, *(["torch", "transformers"] if package in WITHOUT_TORCH else [])]
    # A relative import could name any package.
    return [name for name in imports(source) if f"{name}.".startswith((".", *(f"{each}." for each in banned)))]


def test_every_package_has_a_place_in_the_order():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(ORDER)


def test_no_package_imports_a_later_one():
    found = {name: breaches(package, path.read_text("utf-8")) for package in ORDER for name, path in modules(package)}
    assert {name: names for name, names in found.items() if names and name not in RELEASED_PATHS} == {}


@pytest.mark.parametrize("family", ["families.f5", "families.cosyvoice", "families.glm"])
def test_only_the_registry_names_a_family_on_the_serving_path(family):
    knowing = [name for package in ORDER for name, path in modules(package) if family in path.read_text("utf-8")]
    allowed = (f"f5serve.{family}", *MAY_KNOW_A_FAMILY, *RELEASED_PATHS)
    assert [name for name in knowing if not name.startswith(allowed)] == []


def test_the_check_sees_each_way_to_break_the_order():
    source = """
import numpy, torch.nn
from f5serve import core, Synthesizer, gateway
from ..nn import dit
def late():
    from f5serve.engine.base import Engine
"""
    assert breaches("audio", source) == [
        "torch.nn",
        "f5serve.Synthesizer",
        "f5serve.gateway",
        "..nn.dit",
        "f5serve.engine.base.Engine",
    ]


@pytest.mark.slow
def test_no_library_brings_torch_into_the_first_half():
    names = [name for package in WITHOUT_TORCH for name, _ in modules(package)]
    program = f"import sys, {', '.join(names)}; print(sorted({{'torch', 'numpy'}} & set(sys.modules)))"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert result.stdout == "['numpy']\n", result.stderr
