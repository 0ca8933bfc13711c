"""The examples and tables of docs/python.md hold for the code as it is."""

import inspect
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from f5serve import Synthesizer, demo
from f5serve.audio.decode import decode
from f5serve.core.options import Options

PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")


def defaults_under(header):
    table = PAGE[PAGE.index(f"| {header} | Default |") :].partition("\n\n")[0]
    return {name: eval(default) for name, default in re.findall(r"^\| `(\w+)` \| `(.+?)` \|", table, re.M)}


def test_the_examples_run_in_order(micro_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo.clip()[0], "me.wav")
    program = "".join(re.findall(r"```python\n(.*?)```", PAGE, re.S))
    names = {}
    # The same code as for the demo voice, in a small part of the time.
    exec(program.replace('"demo"', repr(micro_model.model)), names)
    assert all(len(decode(name)[0]) > 12_000 for name in ("hello.wav", "morning.mp3", "story.wav"))
    assert len(names["clips"]) == 2
    assert f"print(error)  # {capsys.readouterr().out.splitlines()[-1]}\n" in program


@pytest.mark.parametrize(
    ("header", "actual"),
    [
        ("Argument", {name: each.default for name, each in inspect.signature(Synthesizer.load).parameters.items()}),
        ("Option", asdict(Options())),
    ],
)
def test_a_table_lists_every_name_with_its_default(header, actual):
    assert defaults_under(header) == actual
