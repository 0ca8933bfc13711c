"""Write a model repository: the bundled one, with a deployment's settings in its configs."""

import json
import logging
import platform
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from f5serve import __version__
from f5serve.backend.parameters import (
    CURRENT_FORMAT,
    FAILURE_NOTE,
    FORMAT,
    LOCAL_VOCODER,
    STREAM_BUFFER,
    VOCODER_MODEL,
    model_info_parameters,
    settings_text,
)
from f5serve.checkpoint.digest import digest_of
from f5serve.client.protocol import DEPLOYMENT_DIGEST, DEPLOYMENT_PARAMETER, MODEL, MORE, OPTION_INPUTS, STREAM_MODEL
from f5serve.core.bundled import bundled
from f5serve.core.errors import InputError
from f5serve.core.fields import check_range
from f5serve.core.settings import Settings
from f5serve.core.writing import explained, write_file
from f5serve.engine.build import Result
from f5serve.engine.registry import format_table, select_decoder, select_engine, select_vocoder
from f5serve.engine.tensorrt.vocoder import PLAN_FILE
from f5serve.families.registry import open_family
from f5serve.launcher.local_vocoder import local_vocoder, wanted_local_vocoder
from f5serve.nn.device import check_gpu_in_use, device_name, resolve_device

log = logging.getLogger(__name__)

_CONFIG = "config.pbtxt"
_ADAPTER = "model.py"


def build_repository(settings: Settings, folder: Path, *, allow_plan: bool, stream_buffer_mb: int) -> None:
    """Select and check the engines, and write the three models into `folder`. Other models there are left alone."""
    check_range(STREAM_BUFFER, stream_buffer_mb, (1, 1_000_000), whole=True)
    wanted = wanted_local_vocoder()
    _check_ours(folder)
    check_gpu_in_use(settings)
    family = open_family(settings).resolved()
    settings = family.settings
    if settings.lexicon:  # so that Triton may be started from any folder
        settings = replace(settings, lexicon=str(Path(settings.lexicon).expanduser().absolute()))
    info, fingerprint = family.info.deployed(settings), digest_of(family.fingerprint, family.vocoder.fingerprint)
    engine = (engines := select_engine(family)).chosen
    vocoder = (vocoders := select_vocoder(family, allow_plan=allow_plan)).chosen
    table, device = engines.rows() + vocoders.rows(), device_name(resolve_device(settings))
    if family.has_language_model:
        _ = (decoders := select_decoder(family)).chosen  # the model looks it up again as it starts
        table += decoders.rows()
    log.info("%s", format_table(table))
    runs = engine.candidate
    log.info("Engine: %s, %s on %s. Vocoder: %s", runs.name, runs.precision, device, vocoder.candidate.name)

    model = {"model": family.name, "stock": family.stock, "fingerprint": fingerprint}
    deployment = json.dumps({**model, **_what_runs(engine, vocoder, device), "candidates": table, **info.describe()})
    # Only the engine's name is kept. Its files and its check's result are looked up at each start, for that host's GPU.
    shared = {FORMAT: str(CURRENT_FORMAT), **settings_text(replace(settings, engine=runs.name))}
    of_speech = {DEPLOYMENT_PARAMETER: deployment, LOCAL_VOCODER: local_vocoder(wanted, vocoder.candidate.name, device)}
    if runs.kernels != "plain":  # the last resort
        of_speech[FAILURE_NOTE] = str(engine.failure_note)
    of_stream = {DEPLOYMENT_DIGEST: digest_of(deployment), STREAM_BUFFER: str(stream_buffer_mb)}
    for name, own in (MODEL, of_speech), (STREAM_MODEL, of_stream | model_info_parameters(family.info)):
        config = _with_every_option(_config(name, shared | own))
        if name == MODEL and info.streams_in_chunk:
            config.output.add(name=MORE, data_type="TYPE_INT32", dims=[1])
        _write_model(folder, config)
    if vocoder.candidate.name == "tensorrt":
        assert vocoder.folder is not None
        config = _config(VOCODER_MODEL, shared | {FAILURE_NOTE: str(vocoder.failure_note)})
        _write_model(folder, _on_tensorrt(config, family.vocoder.mel.channels), vocoder.folder / PLAN_FILE)
    else:
        _write_model(folder, _config(VOCODER_MODEL, shared))


def _check_ours(folder: Path) -> None:
    for name in (MODEL, STREAM_MODEL, VOCODER_MODEL):
        config = folder / name / _CONFIG
        if config.is_file() and FORMAT.encode() not in config.read_bytes():
            raise InputError(f"{config} was not written by f5serve build, and would be lost. Choose another folder")


def _config(name: str, parameters: Mapping[str, str]) -> Any:
    template = (bundled("model_repo") / name / _CONFIG).read_text(encoding="utf-8")
    config = text_format.Parse(template, model_config_pb2.ModelConfig())
    for key, value in parameters.items():
        config.parameters[key].string_value = value
    return config


def _with_every_option(config: Any) -> Any:
    """The bundled configs list the tensors, so that they serve as they are, and may lack an option that is new."""
    listed = {tensor.name for tensor in config.input}
    for name, kind in OPTION_INPUTS.items():
        if name not in listed:
            config.input.add(name=name, data_type=f"TYPE_{kind.replace('BYTES', 'STRING')}", dims=[1], optional=True)
    return config


def _on_tensorrt(config: Any, channels: int) -> Any:
    config.backend, config.default_model_filename = "tensorrt", PLAN_FILE
    config.instance_group[0].kind = model_config_pb2.ModelInstanceGroup.KIND_GPU
    config.instance_group[0].gpus.append(0)
    config.input[0].dims[0] = channels  # that backend wants an axis fixed wherever the plan fixes it
    return config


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


def _write_model(repository: Path, config: Any, plan: Path | None = None) -> None:
    folder = repository / config.name
    payload = plan or bundled("model_repo") / config.name / "1" / _ADAPTER
    with explained(folder):
        write_file(folder / "1" / payload.name, payload.read_bytes())
        write_file(folder / _CONFIG, text_format.MessageToString(config, as_utf8=True))
        (folder / "1" / (_ADAPTER if plan else PLAN_FILE)).unlink(missing_ok=True)
