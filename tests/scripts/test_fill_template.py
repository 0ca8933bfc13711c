import shutil
from pathlib import Path

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from f5serve.core.bundled import bundled
from tests.support.disk import room_for


@pytest.fixture
def config(tmp_path):
    return Path(shutil.copy(bundled("model_repo") / "f5_tts/config.pbtxt", tmp_path))


def parameters(text):
    parsed = text_format.Parse(text, model_config_pb2.ModelConfig())
    return {name: value.string_value for name, value in parsed.parameters.items()}


def test_upstreams_command_fills_the_repository(script, config, caplog):
    result = script("fill_template.py", "-i", config, "vocab:/c/vocab.txt,model:/c/m.pt,trtllm:/c/engine,vocoder:vocos")
    assert result.status == 0
    found = parameters(config.read_text())
    assert (found["vocab"], found["model"], found["variant"]) == ("/c/vocab.txt", "/c/m.pt", "${variant}")
    assert "Not used" in caplog.text and "trtllm" in caplog.text


@pytest.mark.parametrize("value", ["hf://org/repo/m.pt", "/my, own/m.pt", 'C:\\new\\"m".pt', "/模型/$5/${vocab}", ""])
def test_a_value_reaches_triton_as_it_was_given(script, config, value):
    before = config.read_bytes()
    found = parameters(script("fill_template.py", config, f"model:{value},vocab:v.txt").out)
    assert (found["model"], found["vocab"]) == (value, "v.txt")
    assert config.read_bytes() == before


def test_a_file_saved_on_windows_gets_upstreams_defaults(script, config):
    config.write_bytes("\ufeff${max_queue_size} $participant_ids\r\n${a}\r\n".encode())
    assert script("fill_template.py", config, "a:1", "--participant_ids", "7").out == "0 7\n1\n"


def test_a_malformed_list_leaves_the_file_alone(script, config):
    before = config.read_bytes()
    result = script("fill_template.py", "--in_place", config, "model=demo")
    assert result.status == 1 and "name:value" in result.err
    assert config.read_bytes() == before


def test_a_full_disk_leaves_the_file_alone(script, config):
    config.chmod(0o640)
    before = config.read_bytes()
    with room_for(100):
        result = script("fill_template.py", "--in_place", config, "model:demo")
    assert result.status == 1 and "the disk is full" in result.err
    assert config.read_bytes() == before
    assert script("fill_template.py", "--in_place", config, "model:demo").status == 0
    assert config.stat().st_mode & 0o777 == 0o640
