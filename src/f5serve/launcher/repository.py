"""Write a model repository: the bundled one, with a deployment's settings in its configs."""

import json
import logging
import platform
import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from f5serve import __version__
from f5serve.backend.parameters import ALPHABET, FAILURE_NOTE, FORMAT, STREAM_BUFFER, VOCODER_MODEL, settings_parameters
from f5serve.checkpoint.digest import digest_of
from f5serve.client.protocol import DEPLOYMENT_DIGEST, DEPLOYMENT_PARAMETER, MODEL, STREAM_MODEL
from f5serve.core.bundled import bundled
from f5serve.core.errors import InputError, SetupError
from f5serve.core.fields import check_range
from f5serve.core.settings import Settings
from f5serve.engine.build import Result
from f5serve.engine.registry import format_table, select_engine, select_vocoder
from f5serve.engine.tensorrt.vocoder import PLAN_FILE
from f5serve.families.f5.locate import is_stock_or_demo, locate
from f5serve.families.f5.spec import STOCK_SPECS
from f5serve.families.f5.stock import read_stock_model
from f5serve.families.f5.variant import settle_variant
from f5serve.nn.device import check_gpu_in_use, device_name, resolve_device
from f5serve.text.normaliser import Normaliser
from f5serve.vocoders.vocos_checkpoint import load_vocoder

log = logging.getLogger(__name__)

_MODELS = (MODEL, STREAM_MODEL, VOCODER_MODEL)
_CONFIG = "config.pbtxt"
_ADAPTER = "model.py"


def build_repository(settings: Settings, folder: Path, *, allow_plan: bool, stream_buffer_mb: int) -> None:
    """Select and check the engines, and write the three models into `folder`. Other models there are left alone."""
    check_range(STREAM_BUFFER, stream_buffer_mb, (1, 1_000_000), whole=True)
    _check_ours(folder)
    check_gpu_in_use(settings)
    settings = _with_absolute_paths(settings)
    locate(settings)  # so that one message lists every file that is missing
    settings = settle_variant(settings)
    model, vocos = read_stock_model(settings), load_vocoder(settings)
    reading = Normaliser.from_settings(settings, model.vocabulary.alphabet)
    engine = (engines := select_engine(settings)).chosen
    vocoder = (vocoders := select_vocoder(settings, allow_plan=allow_plan)).chosen
    table, device = engines.rows() + vocoders.rows(), device_name(resolve_device(settings))
    log.info("%s", format_table(table))
    runs = engine.candidate
    log.info("Engine: %s, %s on %s. Vocoder: %s", runs.name, runs.precision, device, vocoder.candidate.name)

    # Only the engine's name is kept. Its files and verdict are looked up again at each start, for that host's GPU.
    parameters = settings_parameters(replace(settings, engine=runs.name))
    configs = {name: _config(name, parameters) for name in _MODELS}
    deployment = {
        "model": model.name,
        "stock": is_stock_or_demo(settings.model),
        "fingerprint": digest_of(model.fingerprint, vocos.fingerprint),
        **_what_runs(engine, vocoder, device),
        "candidates": table,
        **reading.describe(),
        **asdict(settings.defaults()),
    }
    configs[MODEL].parameters[DEPLOYMENT_PARAMETER].string_value = described = json.dumps(deployment)
    configs[STREAM_MODEL].parameters[DEPLOYMENT_DIGEST].string_value = digest_of(described)
    configs[STREAM_MODEL].parameters[ALPHABET].string_value = model.vocabulary.alphabet
    configs[STREAM_MODEL].parameters[STREAM_BUFFER].string_value = str(stream_buffer_mb)
    payloads = {name: bundled("model_repo") / name / "1" / _ADAPTER for name in _MODELS}
    if runs.kernels != "plain":  # the last resort
        configs[MODEL].parameters[FAILURE_NOTE].string_value = str(engine.failure_note)
    if vocoder.candidate.name == "tensorrt":
        assert vocoder.folder is not None
        configs[VOCODER_MODEL].parameters[FAILURE_NOTE].string_value = str(vocoder.failure_note)
        _move_to_tensorrt(configs[VOCODER_MODEL], vocos.spec.mel.channels)
        payloads[VOCODER_MODEL] = vocoder.folder / PLAN_FILE
    try:
        for name in _MODELS:
            _write_model(folder / name, configs[name], payloads[name])
    except OSError as error:
        raise SetupError(f"Cannot write the model repository {folder}: {error.strerror}") from error


def _check_ours(folder: Path) -> None:
    for name in _MODELS:
        config = folder / name / _CONFIG
        if config.is_file() and FORMAT.encode() not in config.read_bytes():
            raise InputError(f"{config} was not written by f5serve build, and would be lost. Choose another folder")


def _with_absolute_paths(settings: Settings) -> Settings:
    """So that Triton may be started from any folder."""
    paths: dict[str, Any] = {
        name: str(Path(value).expanduser().absolute())
        for name in ("model", "config", "vocab", "vocoder", "lexicon")
        if (value := getattr(settings, name))
        and value not in STOCK_SPECS
        and (name, value) != ("model", "demo")
        and Path(value).expanduser().exists()
    }
    return replace(settings, **paths)


def _config(name: str, parameters: Mapping[str, str]) -> Any:
    template = (bundled("model_repo") / name / _CONFIG).read_text(encoding="utf-8")
    config = text_format.Parse(template, model_config_pb2.ModelConfig())
    for key, value in parameters.items():
        config.parameters[key].string_value = value
    return config


def _move_to_tensorrt(config: Any, channels: int) -> None:
    config.backend, config.default_model_filename = "tensorrt", PLAN_FILE
    config.instance_group[0].kind = model_config_pb2.ModelInstanceGroup.KIND_GPU
    config.instance_group[0].gpus.append(0)
    config.input[0].dims[0] = channels  # that backend wants an axis fixed wherever the plan fixes it


def _what_runs(engine: Result, vocoder: Result, device: str) -> dict[str, Any]:
    on_gpu = device != "cpu"
    return {
        "engine": engine.candidate.name,
        "precision": engine.candidate.precision,
        "kernels": engine.candidate.kernels,
        "vocoder": vocoder.candidate.name,
        "device": "cuda" if on_gpu else "cpu",
        "gpu": device if on_gpu else None,
        "versions": {
            "f5serve": __version__,
            "python": platform.python_version(),
            **vocoder.versions,
            **engine.versions,
        },
    }


def _write_model(folder: Path, config: Any, payload: Path) -> None:
    version = folder / "1"
    version.mkdir(parents=True, exist_ok=True)
    for earlier in (_ADAPTER, PLAN_FILE):
        (version / earlier).unlink(missing_ok=True)
    shutil.copyfile(payload, version / payload.name)
    (folder / _CONFIG).write_text(text_format.MessageToString(config, as_utf8=True), encoding="utf-8")
