"""prepare.py, and the vocoder's scripts where they stop early. tests/engine/nvidia exports and builds with them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.scripts.conftest import SCRIPTS

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _as_run_sh_sets_them(monkeypatch):
    for name, value in {"MODEL": "demo", "ENGINE": "auto", "DEVICE": "cpu"}.items():
        monkeypatch.setenv(f"F5SERVE_{name}", value)


def test_download_lists_the_files(script):
    lines = script("prepare.py", "download").out.splitlines()
    assert [Path(line.partition(": ")[2]).is_file() for line in lines] == [True] * 3


@pytest.mark.parametrize("stage", ["engine", "vocoder"])
def test_auto_goes_on_without_a_gpu_and_a_named_engine_stops(script, stage):
    assert script("prepare.py", stage).out == f"{stage.title()}: torch, fp32 on cpu\n"
    named = script("prepare.py", stage, "--engine", "trtllm")
    assert named.status == 1 and "needs a GPU" in named.err


def test_the_shell_script_passes_on_its_arguments_and_its_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    command = [SCRIPTS / "export_vocos_trt.sh", "a b.onnx", tmp_path / "vocoder.plan"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "a b.onnx" in result.stderr


def test_download_lists_a_cosyvoice_models_files(script, small_cosyvoice):
    lines = script("prepare.py", "download", "--model", small_cosyvoice.model).out.splitlines()
    assert sorted(map(Path, lines)) == sorted(file for file in Path(small_cosyvoice.model).rglob("*") if file.is_file())
