"""What `f5serve build` writes, read with Triton's own schema and served by a plain tritonserver."""

import json
import os
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from f5serve.backend.parameters import read_model_info, read_parameters, read_settings
from f5serve.client import protocol
from f5serve.client.grpc import GrpcClient
from f5serve.core.bundled import bundled
from f5serve.core.errors import InputError, SetupError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.engine.build import Result
from f5serve.engine.parity import CheckReport
from f5serve.engine.registry import VOCODERS, Selection
from f5serve.launcher import repository
from f5serve.launcher.binary import find_triton
from f5serve.launcher.ports import Ports
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.normaliser import Normaliser
from tests.server.helpers import same_audio, speak, stream
from tests.support.programs import started
from tests.support.servers import HOST, PATIENCE, free_ports, wait_for

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent / "stored_format_1"


def configs(folder):
    found = {
        file.parent.name: text_format.Parse(file.read_text(encoding="utf-8"), model_config_pb2.ModelConfig())
        for file in folder.glob("*/config.pbtxt")
    }
    assert {name: config.name for name, config in found.items()} == {
        name: name for name in ("f5_tts", "f5_tts_stream", "vocoder")
    }
    return found


def parameters(config):
    return read_parameters(
        {"parameters": {key: {"string_value": value.string_value} for key, value in config.parameters.items()}}
    )


def build(settings, folder, allow_plan=False):
    repository.build_repository(settings, folder, allow_plan=allow_plan, stream_buffer_mb=100)
    return configs(folder)


@pytest.mark.parametrize("name", [protocol.MODEL, protocol.STREAM_MODEL])
def test_the_bundled_configs_hold_the_protocols_tensors(name):
    config = configs(bundled("model_repo"))[name]

    def kinds(tensors):
        names = {tensor.name: model_config_pb2.DataType.Name(tensor.data_type) for tensor in tensors}
        return {name: kind.removeprefix("TYPE_").replace("STRING", "BYTES") for name, kind in names.items()}

    assert kinds(config.input) == protocol.INPUTS
    assert list(kinds(config.output).items()) == list(protocol.OUTPUTS.items())
    assert {tensor.name for tensor in config.input if not tensor.optional} == {"reference_text", "target_text"}
    assert read_settings(parameters(config)) == Settings()


def test_build_adds_an_option_that_the_bundled_configs_lack(micro_model, tmp_path, monkeypatch):
    monkeypatch.setitem(protocol.OPTION_INPUTS, "mood", "BYTES")
    built = build(micro_model, tmp_path)
    for name in (protocol.MODEL, protocol.STREAM_MODEL):
        *listed, added = built[name].input
        assert listed == list(configs(bundled("model_repo"))[name].input)
        assert (added.name, added.data_type, added.dims, added.optional) == (
            "mood",
            model_config_pb2.TYPE_STRING,
            [1],
            True,
        )


def test_the_stream_model_knows_the_model_as_the_pipeline_does(micro_model, tmp_path):
    settings = replace(micro_model, language="en", defaults=Options(steps=3))
    given = parameters(build(settings, tmp_path)[protocol.STREAM_MODEL])
    with closing(Pipeline.load(settings)) as pipeline:
        assert read_model_info(given).deployed(read_settings(given)) == pipeline.info


def test_a_repository_that_does_not_describe_its_model_holds_f5():
    info = read_model_info(parameters(configs(STORED)[protocol.STREAM_MODEL]))
    assert info == replace(F5_TTS, normaliser=Normaliser("auto", alphabet=info.normaliser.alphabet))
    assert info.normaliser.alphabet.startswith("0123456789ABC")


def test_a_new_repository_holds_nothing_that_the_first_release_would_refuse(micro_model, tmp_path):
    for name, config in build(micro_model, tmp_path).items():
        assert (tmp_path / name / "1/model.py").read_text() == (STORED / name / "1/model.py").read_text()
        assert parameters(config).items() >= {"repository_format": "1", "engine": "torch"}.items()
    assert "alphabet" in parameters(configs(tmp_path)[protocol.STREAM_MODEL])


def test_settings_reach_every_model_with_absolute_paths_whatever_they_hold(micro_model, tmp_path, monkeypatch):
    odd = 'my "voix" \\ é ${x}'
    shutil.copytree(micro_model.model, tmp_path / odd)
    monkeypatch.chdir(tmp_path)
    defaults = Options(steps=32, cfg_strength=0.0, speed=1.1)
    settings = Settings(model=odd, engine="auto", language="zh", max_queue=7, defaults=defaults)
    for config in build(settings, Path("repository")).values():
        assert read_settings(parameters(config)) == replace(settings, model=str(tmp_path / odd), engine="torch")


def test_the_description_agrees_with_the_pipelines_own(micro_model, tmp_path):
    described = json.loads(parameters(build(micro_model, tmp_path)["f5_tts"])[protocol.DEPLOYMENT_PARAMETER])
    with closing(Pipeline.load(micro_model)) as pipeline:
        own = pipeline.describe()
    assert {name: described.get(name) for name in own} == json.loads(json.dumps(own))
    assert (described["engine"], described["gpu"], described["stock"]) == ("torch", None, False)


def test_the_stream_models_small_config_tells_when_the_description_has_changed(micro_model, tmp_path):
    lexicon, digests = tmp_path / "lexicon.txt", []
    for spoken in ("sequel", "sequel", "squeal"):
        lexicon.write_text(f"SQL = {spoken}\n")
        config = build(replace(micro_model, lexicon=str(lexicon)), tmp_path / "models")[protocol.STREAM_MODEL]
        assert spoken not in str(config)
        digests.append(parameters(config)[protocol.DEPLOYMENT_DIGEST])
    assert digests[0] == digests[1] != digests[2]


def test_f5_tts_gets_a_copy_of_the_vocoder_on_a_gpu_or_when_asked(micro_model, tmp_path, monkeypatch):
    def written():
        return parameters(build(replace(micro_model, device="cpu"), tmp_path)["f5_tts"])["local_vocoder"]

    assert written() == "never"
    monkeypatch.setattr(repository, "device_name", lambda device: "NVIDIA L4")
    assert written() == "idle"
    monkeypatch.setenv("F5SERVE_LOCAL_VOCODER", "always")
    assert written() == "always"
    monkeypatch.setenv("F5SERVE_LOCAL_VOCODER", "yes")
    with pytest.raises(InputError, match="F5SERVE_LOCAL_VOCODER must be one of auto, never, idle, always, not 'yes'"):
        written()


def test_a_plan_that_passed_goes_to_the_tensorrt_backend_and_leaves_when_it_is_not_wanted(
    micro_model, tmp_path, monkeypatch
):
    (tmp_path / "vocoder.plan").write_bytes(b"a plan")
    version = tmp_path / "models/vocoder/1"
    with monkeypatch.context() as patch:
        passed = Result(VOCODERS["tensorrt"], CheckReport(), {}, tmp_path)
        patch.setattr(repository, "select_vocoder", lambda family, allow_plan: Selection((passed,), passed))
        patch.setenv("F5SERVE_LOCAL_VOCODER", "always")
        written = build(micro_model, tmp_path / "models", allow_plan=True)
    config = written["vocoder"]
    assert parameters(written["f5_tts"])["local_vocoder"] == "never"
    assert (config.backend, config.default_model_filename) == ("tensorrt", "vocoder.plan")
    assert config.instance_group[0].kind == model_config_pb2.ModelInstanceGroup.KIND_GPU
    assert [(tensor.name, tensor.dims) for tensor in (*config.input, *config.output)] == [
        ("mel", [100, -1]),
        ("waveform", [-1]),
    ]
    assert {file.name: file.read_bytes() for file in version.iterdir()} == {"vocoder.plan": b"a plan"}

    assert build(micro_model, tmp_path / "models")["vocoder"].backend == "python"
    assert [file.name for file in version.iterdir()] == ["model.py"]


def test_a_repository_of_someone_elses_is_not_overwritten(micro_model, tmp_path):
    (tmp_path / "vocoder").mkdir()
    (tmp_path / "vocoder/config.pbtxt").write_text('name: "vocoder"')
    with pytest.raises(InputError, match="would be lost"):
        build(micro_model, tmp_path)
    assert [file.name for file in tmp_path.rglob("*")] == ["vocoder", "config.pbtxt"]


def test_a_parameter_that_is_no_number_is_refused_by_name():
    with pytest.raises(InputError, match="speed must be a number, not 'fast'"):
        read_settings({"speed": "fast"})


def test_a_later_format_is_refused_by_name():
    with pytest.raises(SetupError, match="has format 2"):
        read_parameters({"parameters": {"repository_format": {"string_value": "2"}}})


def test_a_plain_tritonserver_serves_a_stored_repository_of_format_1(micro_model, tmp_path):
    models, ports = shutil.copytree(STORED, tmp_path / "models"), Ports(*free_ports(3))
    for file in models.glob("*/config.pbtxt"):
        file.write_text(file.read_text().replace("${model}", micro_model.model))
    command, variables = find_triton().command(tmp_path)
    command += [f"--model-repository={models}", "--disable-auto-complete-config", "--log-info=false"]
    command += [f"--{name}-address={HOST}" for name in ("http", "grpc", "metrics")]
    command += [f"{flag}={port}" for flag, port in ports.by_flag().items()]
    with started(command, env=os.environ | variables) as triton:
        with closing(GrpcClient(f"{HOST}:{ports.grpc}")) as client:
            wait_for(lambda: triton.poll() is not None or client.ready(), "Triton")
            assert same_audio(stream(client, "Take 5."), speak(client, "Take five."))
            released = Options(steps=16, cfg_strength=2, sway=-1, speed=1, seed=1)
            assert same_audio(speak(client, options=Options(seed=1)), speak(client, options=released))
        triton.terminate()
        assert triton.wait(PATIENCE) == 0
