"""How trtllm-build is started and its failures reported, with a script in its place."""

import json
import os
import sys
from dataclasses import replace

import pytest
import torch

from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.trtllm import build

RECORDER = """
import json, os, shutil, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
shutil.copy(flags["--checkpoint_dir"] + "/config.json", flags["--output_dir"])
print(json.dumps(flags | {"gpu": os.environ["CUDA_VISIBLE_DEVICES"]}))
"""


@pytest.fixture
def install(gpu, tmp_path, monkeypatch):
    def install(builder="", version="1.2.1", on_import=""):
        site = tmp_path / "site"
        files = {
            "tensorrt_llm/__init__.py": on_import,
            "tensorrt_llm/commands/build.py": builder,
            f"tensorrt_llm-{version}.dist-info/METADATA": f"Name: tensorrt_llm\nVersion: {version}\n",
        }
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        monkeypatch.delitem(sys.modules, "tensorrt_llm", raising=False)
        (tmp_path / "engine").mkdir()
        return tmp_path / "engine"

    return install


def test_the_builder_gets_the_converted_model_the_network_and_the_gpu(install, network_of, monkeypatch):
    folder = install(RECORDER)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a1, GPU-b2")
    monkeypatch.setattr(build.library, "gpu_for", lambda settings: torch.device("cuda", 1))
    build.build(network_of("v1"), Settings(precision="fp16", frame_budget=9000), folder)
    assert sorted(file.name for file in folder.iterdir()) == ["config.json", build.LOG_FILE]
    assert json.loads((folder / "config.json").read_text())["dtype"] == "float16"
    given = json.loads((folder / build.LOG_FILE).read_text())
    assert given["--model_cls_file"].endswith("patch/network.py")
    assert (given["--max_batch_size"], given["--max_num_tokens"], given["gpu"]) == ("32", "9000", "GPU-b2")


def test_fp8_reaches_the_converter(install, family_of, network_of):
    folder = install(RECORDER)
    build.build(network_of("v1"), replace(family_of("v1").settings, precision="fp8"), folder)
    assert json.loads((folder / "config.json").read_text())["quantization"]["quant_algo"] == "FP8"


@pytest.mark.parametrize(
    ("dtype", "generation", "sequences", "accumulate"),
    [
        ("float16", 9, "32", "enable"),
        ("float16", 10, "32", "disable"),
        ("float16", 7, "3", "enable"),
        ("float32", 9, "3", "enable"),
    ],
)
def test_flags_follow_what_the_attention_plugin_can_do(dtype, generation, sequences, accumulate, tmp_path):
    words = build.build_flags(tmp_path, tmp_path, 16, dtype, 18_432, generation)
    flags = dict(zip(words[::2], words[1::2], strict=True))
    assert (flags["--max_batch_size"], flags["--bert_context_fmha_fp32_acc"]) == (sequences, accumulate)


def test_the_documented_command_has_the_flags_that_serving_uses(tmp_path, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/engines.md").read_text("utf-8").replace("\\\n", "")
    [command] = [line for line in manual.splitlines() if line.startswith("trtllm-build ")]
    words = build.build_flags(tmp_path, tmp_path, 16, "float16", Settings.frame_budget, 9)
    for flag, value in zip(words[::2], words[1::2], strict=True):
        assert f"{flag} {value}" in command or "/" in value


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        ("print('chatter\\n' * 999, flush=True); raise MemoryError('no tactic')", r"(?s)status 1:.{,999}no tactic$"),
        ("import os; os.kill(os.getpid(), 9)", "killed by SIGKILL"),
    ],
)
def test_a_failed_build_quotes_the_end_of_its_log(install, network_of, builder, message):
    with pytest.raises(SetupError, match=message):
        build.build(network_of("v1"), Settings(precision="fp16"), install(builder))


def test_a_release_without_the_builder_points_to_the_other_engine(install):
    install(version="1.3.0")
    with pytest.raises(SetupError, match=r"needs TensorRT-LLM 1.2, and this is 1.3.0. Use the tensorrt engine"):
        build.versions()


def test_an_install_that_does_not_load_says_why(install, network_of):
    folder = install(on_import="raise ImportError('libcuda.so.1: cannot open shared object file')")
    with pytest.raises(SetupError, match=r"installed but does not load: libcuda.so.1"):
        build.load(network_of("v1"), Settings(), folder)
