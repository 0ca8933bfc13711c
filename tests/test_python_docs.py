"""The manual holds for the code as it is: its Python examples, its options and its links."""

import inspect
import re
import shutil
from pathlib import Path

import pytest
import soundfile

from f5serve import Synthesizer, demo

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "recipe/README.md"])


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
def test_the_examples_run_in_order(micro_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo.clip()[0], "me.wav")
    program = "".join(re.findall(r"```python\n(.*?)```", read("README.md") + read("docs/python.md"), re.S))
    names = {}
    # The same code as for the demo voice, in a small part of the time.
    exec(program.replace('"demo"', repr(micro_model.model)), names)
    assert all(soundfile.info(name).duration > 0.5 for name in ("hello.wav", "price.mp3", "story.wav"))
    assert len(names["clips"]) == 2
    assert f"print(error)  # {capsys.readouterr().out.splitlines()[-1]}\n" in program


def test_every_keyword_of_load_is_listed():
    listed = re.search(r"^- `load` takes(.*?)^- ", read("docs/python.md"), re.S | re.M)[1]
    assert {"model", *re.findall(r"`(\w+)`", listed)} == set(inspect.signature(Synthesizer.load).parameters)


def test_the_table_of_options_has_every_public_one_with_its_default():
    table = re.findall(r"^\| `(\w+)` \| `(.+?)` \|", read("docs/options.md").replace('"', "'"), re.M)
    assert dict(table) == dict(re.findall(r"^python option (\w+)=(.+)", read("tests/surface.txt"), re.M))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
