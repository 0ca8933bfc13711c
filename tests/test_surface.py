"""Programs are written against every line of surface.txt, so a released line may never change or go.

An option that is left to the model is pinned with F5's default.

After adding to the surface, write the file again: python -m tests.test_surface > tests/surface.txt
"""

import inspect
import tempfile
from dataclasses import asdict, fields
from importlib import import_module
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2
from typer.main import get_command

import f5serve
from f5serve.audio.speech import Speech, TimedWord
from f5serve.cli.main import COMMANDS, load_command
from f5serve.core.bundled import bundled
from f5serve.core.options import Options
from f5serve.gateway.app import create_app
from f5serve.gateway.config import Config
from f5serve.streaming.model_info import F5_TTS
from tests.support.scripted_triton import scripted_triton

SCRIPTS = {
    "client_http.py": "client_http",
    "scripts/convert_checkpoint.py": "scripts.convert_checkpoint",
    "scripts/export_vocoder_to_onnx.py": "scripts.export_vocoder",
    "scripts/export_vocos_trt.sh": "scripts.compile_vocoder",
    "scripts/fill_template.py": "scripts.fill_template",
}
LATER_KEYWORDS = {"load": ["tokenizer"]}  # each gets a line of its own, so that the released signature's line stays
LATER_DEFAULTS = {"voice": ["transcript"]}  # likewise, for the default of a parameter that was required


def python_lines():
    yield from (f"python f5serve.{name}" for name in f5serve.__all__)
    yield f"python InputError is a ValueError: {issubclass(f5serve.InputError, ValueError)}"
    for owner in (f5serve.Synthesizer, Speech):
        properties = inspect.getmembers(owner, lambda member: isinstance(member, property))
        yield from (f"python {owner.__name__}.{name}" for name, _ in properties if not name.startswith("_"))
        for name, method in inspect.getmembers(owner, inspect.isroutine):
            if not name.startswith("_"):
                bare = [each.replace(annotation=each.empty) for each in inspect.signature(method).parameters.values()]
                later = [each for each in bare if each.name in LATER_KEYWORDS.get(name, ())]
                eased = [each for each in bare if each.name in LATER_DEFAULTS.get(name, ())]
                first = [
                    each.replace(default=each.empty) if each in eased else each for each in bare if each not in later
                ]
                yield f"python {owner.__name__}.{name}{inspect.Signature(first)}"
                yield from (f"python {owner.__name__}.{name} {each.kind.description} {each}" for each in later + eased)
    yield from (f"python Speech.{field.name}" for field in fields(Speech))
    yield f"python Speech.words holds ({', '.join(TimedWord._fields)})"
    yield from (
        f"python option {name}={default!r}" for name, default in asdict(Options().over(F5_TTS.defaults)).items()
    )


def command_lines(words, command):
    yield words
    for position, each in enumerate(each for each in command.params if each.param_type_name == "argument"):
        yield f"{words} argument {position + 1}: {each.name}{' (required)' * each.required}"
    for each in command.params:
        if each.param_type_name == "option":
            # A stored voice's option that is left out has no default at all.
            left_to_model = each.default is None and not words.startswith("f5serve voices")
            value = F5_TTS.defaults.given().get(each.name) if left_to_model else each.default
            # A default such as a folder in the user's home differs from host to host.
            plain = isinstance(value, str | int | float)
            default = " (required)" if each.required else f" = {value!r}" * plain
            variable = f" ${each.envvar}" if each.envvar else ""
            yield f"{words} {' '.join([*each.opts, *each.secondary_opts])}{variable}{default}"
    for name, below in getattr(command, "commands", {}).items():
        yield from command_lines(f"{words} {name}", below)


def cli_lines():
    for name in [*COMMANDS, "bench_engine"]:
        yield from command_lines(f"f5serve {name.replace('_', ' ')}", load_command(name))
    for script, module in SCRIPTS.items():
        yield from command_lines(script, get_command(import_module(f"f5serve.cli.{module}").app))


def triton_lines():
    for path in bundled("model_repo").glob("*/config.pbtxt"):
        config = text_format.Parse(path.read_text(encoding="utf-8"), model_config_pb2.ModelConfig())
        model = f"triton {config.name}"
        yield f"{model} batch axis: {config.max_batch_size > 0}, decoupled: {config.model_transaction_policy.decoupled}"
        yield f"{model} first output: {config.output[0].name}"
        yield from (f"{model} parameter {name}" for name in config.parameters)
        for kind, tensors in (("input", config.input), ("output", config.output)):
            for tensor in tensors:
                optional = " (optional)" * getattr(tensor, "optional", False)
                data_type = model_config_pb2.DataType.Name(tensor.data_type)
                yield f"{model} {kind} {tensor.name} {data_type} {list(tensor.dims)}{optional}"


def gateway_lines():
    with (
        tempfile.TemporaryDirectory() as folder,
        scripted_triton() as triton,
        TestClient(create_app(Config(triton=triton.address, voices_dir=Path(folder)))) as client,
    ):
        api = client.get("/openapi.json").json()
        yield from (f"gateway GET {path}" for path in ("/", "/docs", "/openapi.json") if client.get(path).is_success)
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            route = f"gateway {method.upper()} {path}"
            yield route
            yield from (f"{route} ?{each['name']}" for each in operation.get("parameters", []) if each["in"] == "query")
            for body in operation.get("requestBody", {}).get("content", {}).values():
                schema = api["components"]["schemas"].get(body["schema"].get("$ref", "").split("/")[-1], body["schema"])
                for name in schema["properties"]:
                    yield f"{route} field {name}{' (required)' * (name in schema.get('required', []))}"


def surface():
    return {*python_lines(), *cli_lines(), *triton_lines(), *gateway_lines()}


@pytest.mark.slow
def test_the_public_surface_is_as_pinned():
    pinned, found = set(Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()), surface()
    assert {"gone": sorted(pinned - found), "new": sorted(found - pinned)} == {"gone": [], "new": []}, __doc__


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
