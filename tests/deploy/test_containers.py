"""The image and Compose files, read by their real tools. No Docker engine is needed."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import metadata

import pytest

from f5serve.gateway.config import Config, parse_routes
from tests.support.programs import ROOT, program, run

DOCKERFILE = (ROOT / "Dockerfile.server").read_text()


@pytest.fixture
def service(clean_env):
    def configure(**variables):
        command = program("docker-compose"), "--env-file", "/dev/null", "config", "--format", "json"
        return json.loads(run(*command, cwd=ROOT, env=clean_env | variables).stdout)["services"]["tts"]

    return configure


def published(service):
    return {port["target"]: port.get("host_ip", "") for port in service["ports"]}


def test_hadolint_accepts_the_dockerfile():
    run(program("hadolint"), ROOT / "Dockerfile.server")


def test_the_image_installs_extras_that_exist_and_keeps_its_torch():
    extras = {extra for listed in re.findall(r'pip install .*\[([\w,]+)\]"', DOCKERFILE) for extra in listed.split(",")}
    assert {"server", "gateway"} <= extras <= set(metadata("f5serve").get_all("Provides-Extra"))
    assert {"torch", "numpy", "tensorrt"} <= set(re.search(r"grep -iE '\^\((.*)\)==", DOCKERFILE)[1].split("|"))
    assert "--constraint /opt/image-constraints.txt" in DOCKERFILE


def test_compose_serves_the_stock_model_on_a_gpu(service):
    tts = service()
    assert (tts["environment"]["F5SERVE_MODEL"], tts["environment"]["F5SERVE_ENGINE"]) == ("F5TTS_v1_Base", "auto")
    assert tts["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert tts["environment"]["F5SERVE_DEVICE"] == "cuda"
    assert published(tts) == dict.fromkeys((8000, 8001, 8002, 8080), "")
    assert int(tts["shm_size"]) >= 2**30
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", tts["stop_grace_period"]).groups()
    assert 60 * int(minutes) + int(seconds) > Config.grace + 10


def test_everything_that_is_built_or_stored_lands_on_a_volume(service):
    kept = tuple(each["target"] for each in service()["volumes"] if each["type"] == "volume")
    folders = re.findall(r"\b(\w+_(?:DIR|HOME))=(\S+)", DOCKERFILE)
    assert {"F5SERVE_CACHE_DIR", "F5SERVE_VOICES_DIR", "HF_HOME"} <= dict(folders).keys()
    assert [folder for _, folder in folders if not folder.startswith(kept)] == []


def test_a_fine_tune_is_mounted_and_named(service, tmp_path):
    tts = service(MODEL="/models/my voice.pt", MODELS_DIR=str(tmp_path), F5SERVE_VARIANT="v0")
    assert (tts["environment"]["F5SERVE_MODEL"], tts["environment"]["F5SERVE_VARIANT"]) == ("/models/my voice.pt", "v0")
    [mount] = [each for each in tts["volumes"] if each["target"] == "/models"]
    assert (mount["source"], mount["read_only"]) == (str(tmp_path), True)


def test_a_second_model_has_no_port_and_none_of_the_firsts_settings_and_is_routed_to(clean_env, variables_of):
    files = "--file=docker-compose.yml", "--file=deploy/compose.second-model.yml"
    command = program("docker-compose"), "--env-file", "/dev/null", *files, "config", "--format", "json"
    chosen = {"SECOND_MODEL": "GLM-TTS", "SECOND_NAME": "glm", "F5SERVE_VARIANT": "v0", "F5SERVE_ROUTES": "de=gpu:1"}
    services = json.loads(run(*command, cwd=ROOT, env=clean_env | chosen).stdout)["services"]
    first, second = services["tts"], services["second"]
    assert parse_routes(first["environment"]["F5SERVE_ROUTES"].split()) == {"glm": "second:8001", "de": "gpu:1"}
    assert second["environment"]["F5SERVE_MODEL"] == "GLM-TTS" and "ports" not in second
    own = {name for name in second["environment"] if name.startswith("F5SERVE_")}
    assert own <= variables_of("serve") - {"F5SERVE_VARIANT"}
    assert all(first[key] == second[key] for key in ("build", "deploy", "stop_grace_period"))
    assert [each for each in first["volumes"] if each["target"] != "/voices"] == second["volumes"]


def test_the_device_and_the_defaults_can_be_set(service):
    chosen = {"F5SERVE_DEVICE": "cpu", "F5SERVE_STEPS": "32", "F5SERVE_SWAY": "0"}
    assert service(**chosen)["environment"].items() >= (chosen | {"F5SERVE_SPEED": None}).items()


def test_keys_take_tritons_ports_off_the_network(service):
    private = dict.fromkeys((8000, 8001, 8002), "127.0.0.1")
    assert published(service(F5SERVE_API_KEYS="secret")) == private | {8080: ""}
    assert published(service(TRITON_BIND="127.0.0.1")) == private | {8080: ""}


def test_compose_passes_on_every_setting_but_those_that_it_fixes(service, variables_of):
    passed = {name for name in service()["environment"] if name.startswith("F5SERVE_")}
    fixed = "HOST TRITON_HOST HTTP_PORT GRPC_PORT METRICS_PORT GATEWAY_PORT GATEWAY GRACE VOICES_DIR API_KEYS_FILE"
    assert passed == variables_of("serve") - {f"F5SERVE_{name}" for name in fixed.split()}


@pytest.mark.parametrize(("answer", "status"), [(200, 0), (503, 1)])
def test_the_health_check_follows_readiness(service, answer, status):
    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(answer if self.path == "/ready" else 404)
            self.end_headers()

    _, *command = service()["healthcheck"]["test"]
    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert run(*(word.replace("8080", str(server.server_port)) for word in command), status=status).stderr == ""
