"""The examples in the pages on the API, on voices and on agents."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gateway.helpers import JOHN, VOICES, seconds

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.skipif(not shutil.which("curl"), reason="the examples use curl")
def test_the_examples_run_in_order(start, triton, tmp_path, monkeypatch):
    http = start(triton.address)
    shutil.copy(JOHN, tmp_path / "me.wav")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("F5SERVE_VOICES_DIR", str(tmp_path / "voices"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    pages = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("api.md", "voices.md"))
    pages += (DOCS / "agents.md").read_text(encoding="utf-8").partition("## The socket")[2]  # tests/agents has the rest
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", pages, re.S):
        code = code.replace("localhost:8080", http.base_url.netloc.decode())
        if language == "python":
            exec(code, {})
        elif "f5serve gateway" not in code:
            subprocess.run(["sh", "-ec", code.replace("curl", "curl --fail")], check=True)
    assert len(triton.calls) >= 6 and seconds((tmp_path / "reply.pcm").read_bytes(), "pcm") > 3
    for name in ("thanks.mp3", "thanks.wav", "hello.mp3", "agent.wav"):
        assert seconds((tmp_path / name).read_bytes(), name[-3:]) > 0.4
    me = http.get(f"{VOICES}/alloy").json()
    assert (me["name"], me["options"]) == ("me", {"speed": 1.1})
