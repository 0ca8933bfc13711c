"""The wheel, installed in fresh environments that hold only what it declares, and run outside the checkout."""

import json
import sys
import sysconfig
import venv
import zipfile
from contextlib import closing
from importlib.metadata import distribution
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
import soundfile
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

from f5serve.client.http import direct
from tests.support.programs import ROOT, run, started
from tests.support.servers import free_ports
from tests.support.tone_triton import ToneTriton

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    [path] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    return Path(path)


def requirements_of(wheel, extra):
    """Every distribution that pip would install beside the wheel, as it is installed here."""
    [info] = [each for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info")]
    lines = (info / "METADATA").read_text(encoding="utf-8").splitlines()
    own = [line.removeprefix("Requires-Dist: ") for line in lines if line.startswith("Requires-Dist: ")]
    seen, waiting = set(), [("f5serve", extra), ("f5serve", "")]
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        for needed in map(Requirement, own if name == "f5serve" else distribution(name).requires or []):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                waiting += [(needed.name, each) for each in ("", *needed.extras)]
    return [distribution(name) for name in {name for name, _ in seen} - {"f5serve"}]


@pytest.fixture
def install(wheel, tmp_path, clean_env):
    """Makes an environment, and gives the keywords that run a command in it. Links stand in for downloads."""

    def with_extra(extra):
        home = tmp_path / "venv"
        venv.create(home, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
        needed = requirements_of(wheel, extra)
        tops = {each.locate_file(file.parts[0]) for each in needed for file in each.files if file.parts[0] != ".."}
        for top in tops:
            (packages / top.name).symlink_to(top)
        pip = sys.executable, "-m", "pip", "--python", home / "bin/python"
        run(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel, env=clean_env)
        variables = {"PATH": f"{home}/bin:/usr/bin:/bin", "F5SERVE_CACHE_DIR": str(tmp_path / "cache")}
        return {"cwd": tmp_path, "env": clean_env | variables}

    return with_extra


def test_the_wheel_carries_every_file_that_the_product_reads(wheel):
    folders = {"src/f5serve": "f5serve", "model_repo": "f5serve/model_repo", "patch": "f5serve/patch"}
    expected = {
        f"{inside}/{file.relative_to(ROOT / folder)}"
        for folder, inside in folders.items()
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert {".cu", ".cuh", ".pbtxt", ".safetensors", ".wav", ".js"} <= {Path(name).suffix for name in expected}


def test_the_server_extra_serves_and_speaks_for_the_demo(install, tmp_path):
    inside = install("server")
    inside["env"] |= {"F5SERVE_NO_VENV": "1", "F5SERVE_STEPS": "2"}
    assert run("python", "-c", "import f5serve; print(f5serve.__file__)", **inside).stdout.startswith(str(tmp_path))
    address = run(ROOT / "run.sh", "demo", **inside).stdout.partition("Triton HTTP ")[2].partition(",")[0]
    samples, rate = soundfile.read(tmp_path / "demo.wav")
    assert rate == 24_000
    assert 2 < len(samples) / rate < 8
    assert np.std(samples) > 0.005
    with pytest.raises(OSError, match="refused"):
        direct.open(f"http://{address}/v2/health/live")


def test_the_client_alone_has_no_torch_and_speaks_through_a_server(install, tmp_path):
    inside = install("")
    assert "No module named 'torch'" in run("python", "-c", "import torch", status=1, **inside).stderr
    with closing(ToneTriton()) as triton:
        run("f5serve", "say", "Room 47 is free.", "--server", triton.address, "-o", "out.mp3", **inside)
    assert soundfile.info(tmp_path / "out.mp3").duration > 1
    assert "'server' extra" in run("f5serve", "say", "Hi.", "--model", "demo", "-o", "x.wav", status=1, **inside).stderr
    report = run("f5serve", "doctor", status=1, **inside).stdout
    assert "pip install -e '.[server]'" in report
    assert "cannot start here. See above: PyTorch, Triton, torch engine, Gateway." in report


def test_the_gateway_extra_has_no_torch_and_serves_the_page_and_the_api(install):
    inside = install("gateway")
    run("python", "-c", "import torch", status=1, **inside)
    [port] = free_ports(1)
    with closing(ToneTriton()) as triton:
        command = "f5serve", "gateway", f"--triton={triton.address}", f"--port={port}", "--voices-dir=voices"
        with started(command, stderr=PIPE, text=True, **inside) as gateway:
            assert any("listens on" in line for line in gateway.stderr)
            url = f"http://127.0.0.1:{port}"
            assert b"Clone a voice" in direct.open(url).read()
            request = json.dumps({"input": "共有47人。", "voice": "john", "response_format": "opus"}).encode()
            assert direct.open(f"{url}/v1/audio/speech", request).read().startswith(b"OggS")
