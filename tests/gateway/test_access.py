"""API keys, who owns a voice, and limits."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
from fastapi import WebSocket, WebSocketDisconnect
from fastapi.testclient import TestClient

from f5serve.core.errors import InputError
from f5serve.gateway.app import create_app
from f5serve.gateway.config import Config, parse_origins
from f5serve.gateway.keys import Keys
from tests.gateway.helpers import LINDA, SPEECH, VOICES, as_key, connect, refusal, sdk, speak, upload
from tests.support.gateway import running_gateway
from tests.support.servers import wait_for
from tests.support.tone_triton import ToneTriton

KEYS = Keys("operator:root-secret, ann:ann-secret, ann:ann-rotated, bob-secret")
OPEN = {"/health", "/ready"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    limits = {"keys": KEYS, "max_concurrent": 2, "max_voices": 2, "max_upload_mb": 1}
    voices = tmp_path_factory.mktemp("voices")
    with closing(ToneTriton()) as triton, running_gateway(triton.address, voices, **limits) as url:
        yield triton, url


@pytest.fixture
def holder(guarded, cleanup):
    """Give a client that sends a key. Its voices are deleted after the test."""

    def holder(key):
        client = cleanup.enter_context(connect(guarded[1]))
        if key:
            client.headers["Authorization"] = f"Bearer {key}"
        return client

    yield holder
    for client in map(holder, ["root-secret", "ann-secret", "bob-secret"]):
        for voice in client.get(VOICES).json()["voices"]:
            client.delete(f"{VOICES}/{voice['id']}")


def own_names(client):
    return [voice["name"] for voice in client.get(VOICES).json()["voices"] if voice["created_at"]]


@pytest.mark.slow
def test_every_route_needs_a_key_but_the_health_checks_and_the_page(holder):
    paths = holder("ann-secret").get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths.keys() - OPEN for method in paths[path]]
    assert len(routes) > 10
    assert {path for path in paths if not any("security" in each for each in paths[path].values())} == OPEN
    for client in (holder(None), holder("ann-secre"), holder("ann")):
        for method, path in [*routes, ("get", "/docs"), ("get", "/openapi.json"), ("get", "/unknown")]:
            assert "API key" in refusal(client.request(method, path), 401), path
        assert [client.get(path).status_code for path in (*OPEN, "/", "/web/app.js")] == [200] * 4
    assert holder(None).get("/web/%2e%2e/keys.py").status_code == 404


@pytest.mark.parametrize("path", ["/v1/socket", "/web/socket"])
def test_a_websocket_is_refused_before_any_route_sees_it(triton, tmp_path, path):
    app, reached = create_app(Config(triton=triton.address, voices_dir=tmp_path, keys=KEYS)), []

    @app.websocket(path)
    async def accept(socket: WebSocket):
        reached.append(path)
        await socket.accept()

    with TestClient(app) as client, pytest.raises(WebSocketDisconnect), client.websocket_connect(path):
        pass
    assert not reached


def test_the_sdk_knows_a_wrong_key(holder):
    with pytest.raises(openai.AuthenticationError, match="not valid"):
        sdk(holder(None), "wrong").models.list()
    assert [model.id for model in sdk(holder(None), "bob-secret").models.list()] == ["f5-tts"]


def test_a_browser_gives_its_key_as_a_password_for_the_openapi_page_only(holder):
    browser = holder(None)
    assert browser.get("/docs").headers["www-authenticate"].startswith("Basic")
    assert browser.get("/docs", auth=("", "ann-secret")).status_code == 200
    assert browser.get(VOICES, auth=("", "ann-secret")).status_code == 401


def test_others_cannot_list_use_or_change_a_voice(holder):
    ann = holder("ann-secret")
    id = upload(ann).json()["id"]
    for other in (holder("bob-secret"), holder("root-secret")):
        assert own_names(other) == []
        for voice in (id, "mine"):
            attempts = [
                speak(other, voice=voice),
                other.get(f"{VOICES}/{voice}"),
                other.get(f"{VOICES}/{voice}/audio"),
                other.put(f"{VOICES}/{voice}", data={"steps": 8}),
                other.delete(f"{VOICES}/{voice}"),
                other.put("/v1/audio/aliases/alloy", json={"voice": voice}),
            ]
            assert [attempt.status_code for attempt in attempts] == [404] * 6
    assert upload(holder("bob-secret"), clip=LINDA).json()["id"] != id
    assert holder("ann-rotated").get(f"{VOICES}/mine").json()["id"] == id


def test_the_operators_voices_and_aliases_are_shared_and_read_only(holder):
    operator, ann, bob = holder("root-secret"), holder("ann-secret"), holder("bob-secret")
    upload(operator, "house")
    operator.put("/v1/audio/aliases/alloy", json={"voice": "house"})
    assert speak(ann, voice="house").status_code == 200
    assert "shared" in refusal(ann.delete(f"{VOICES}/house"), 403)
    assert "shared" in refusal(ann.put(f"{VOICES}/house", data={"steps": 8}), 403)
    upload(ann)
    ann.put("/v1/audio/aliases/alloy", json={"voice": "mine"})
    assert [client.get(f"{VOICES}/alloy").json()["name"] for client in (ann, bob)] == ["mine", "house"]


def test_each_key_has_a_limit_on_voices(holder):
    ann = holder("ann-secret")
    assert [upload(ann, name).status_code for name in "ab"] == [200, 200]
    assert "limit of 2 voices" in refusal(upload(ann, "c"), 400)
    assert upload(holder("bob-secret"), "c").status_code == 200
    ann.delete(f"{VOICES}/a")
    assert upload(ann, "c").status_code == 200


def test_each_key_has_a_limit_on_concurrent_requests(guarded, holder):
    triton, release = guarded[0], threading.Event()
    triton.calls.clear()
    triton.before = lambda call: call.text == "Wait." and release.wait(60)
    with ThreadPoolExecutor() as threads:
        held = [threads.submit(speak, holder(key), "Wait.") for key in ("ann-secret", "ann-rotated")]
        wait_for(lambda: len(triton.calls) == 2, "both calls")
        refused, other = speak(holder("ann-secret")), speak(holder("bob-secret"))
        release.set()
    assert "limit of 2 concurrent" in refusal(refused, 429)
    assert refused.headers["retry-after"] == "1"
    assert [other.status_code, *(each.result().status_code for each in held)] == [200] * 3
    ann = holder("ann-secret")
    assert [speak(ann, steps=steps).status_code for steps in (0, 0, 0, 1, 1, 1)] == [400] * 3 + [200] * 3


@pytest.mark.parametrize("path", [SPEECH, VOICES])
def test_a_large_body_is_refused_whether_or_not_it_states_its_size(holder, path):
    ann = holder("ann-secret")
    head = b'--x\r\nContent-Disposition: form-data; name="audio_sample"; filename="a"\r\n\r\n'
    pieces = [head, *[bytes(1 << 16)] * 32]
    for content in (b"".join(pieces), iter(pieces)):
        response = ann.post(path, content=content, headers={"Content-Type": "multipart/form-data; boundary=x"})
        assert "limit of 1 MB" in refusal(response, 413)
    assert speak(ann).status_code == 200


@pytest.mark.slow
def test_without_keys_the_pages_of_other_sites_are_refused(http):
    assert "other sites" in refusal(http.post(VOICES, headers={"Sec-Fetch-Site": "cross-site"}), 403)
    assert http.post(SPEECH, json={"input": "Hi."}, headers={"Sec-Fetch-Site": "same-origin"}).status_code == 200


def preflight(http, origin):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    return http.options(SPEECH, headers={"Origin": origin, **asking})


def test_a_preflight_is_told_of_the_setting(holder):
    assert "--allow-origin" in refusal(preflight(holder(None), "https://app.example"), 403)


@pytest.mark.parametrize("keys", [KEYS, Keys()], ids=["keys", "no keys"])
def test_only_listed_sites_may_call_and_they_can_read_errors_too(start, triton, keys):
    http = start(triton.address, keys=keys, origins=parse_origins(["https://App.example:443/"]))
    assert preflight(http, "https://app.example").headers["access-control-allow-origin"] == "https://app.example"
    unlisted = preflight(http, "https://app.example.org")
    assert "--allow-origin" in refusal(unlisted, 403)
    assert "access-control-allow-origin" not in unlisted.headers and "x-request-id" in unlisted.headers
    http.headers.update({"Origin": "https://app.example", "Sec-Fetch-Site": "cross-site", **as_key("ann-secret")})
    for response, status in ((speak(http), 200), (speak(http, voice="nobody"), 404), (speak(http, steps=0), 400)):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (
            status,
            "https://app.example",
        )
        assert "X-Request-Id" in response.headers["access-control-expose-headers"]
    del http.headers["Authorization"]
    http.headers["Origin"] = "https://other.example"
    assert speak(http).status_code == (401 if keys else 403)


def test_origins_are_parsed_or_refused():
    listed = parse_origins(["http://localhost:3000, http://a.b:80", "* http://[::1]:8"])
    assert listed == ("http://localhost:3000", "http://a.b", "*", "http://[::1]:8")
    for entry in ("example.com", "https://example.com/page", "https://*.example.com", "null"):
        with pytest.raises(InputError, match="SCHEME://HOST"):
            parse_origins([entry])
