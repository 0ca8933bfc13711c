"""`f5serve serve` from its start to its end, by a signal or a fault."""

import json
import re
import signal
import socket
from contextlib import closing, suppress
from dataclasses import replace
from urllib.request import Request

import psutil
import pytest

from f5serve.client.grpc import GrpcClient
from f5serve.client.http import direct
from f5serve.core.chunk import Chunk
from f5serve.core.errors import EngineDeadError, F5ServeError, UnavailableError
from f5serve.launcher.ports import REPLICA_STRIDE
from tests.server.helpers import (
    FATAL,
    HELD,
    JOHN,
    QUICK,
    faulty_server,
    in_background,
    leaving_nothing,
    same_audio,
    speak,
    stream,
    wait_for_metric,
)
from tests.support.collector import collector
from tests.support.servers import HOST, PATIENCE, free_ports, start_server, wait_for
from tests.support.texts import passage

pytestmark = pytest.mark.slow


def failure_of(server):
    """Its one message."""
    assert server.process.wait(PATIENCE) == 1
    log = server.log()
    assert "Ready" not in log
    return log[log.index("Error: ") :]


def test_sigterm_turns_unready_refuses_new_work_finishes_the_rest_and_sends_its_spans(micro_model, tmp_path):
    only_at_the_end = {"OTEL_BSP_SCHEDULE_DELAY": "3600000", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2048"}
    with (
        collector() as spans,
        faulty_server(micro_model, tmp_path, f"--grace={PATIENCE}", env=spans.variables() | only_at_the_end) as running,
        leaving_nothing(running[0]),
    ):
        server, client, gate = running
        requests = [(route, client, passage(60), JOHN, HELD) for route in (speak, stream)]
        expected = [route(*arguments) for route, *arguments in requests]
        unread = client.stream(passage(700), JOHN, QUICK)  # more than gRPC's windows hold
        next(unread)
        wait_for_metric(server, "request_seconds_count", 2, kind="stream")
        gate.touch()
        accepted = [in_background(*request) for request in requests]
        wait_for_metric(server, "queue_depth", 2)
        assert client.ready()

        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: not client.ready(), "it to turn unready")
        for route in (speak, stream):
            with pytest.raises(UnavailableError, match="stopping"):
                route(client)
        later_chunk = client.synthesize(JOHN, Chunk("And so on.", QUICK, 3, stream="a gateway's stream"))
        gate.unlink()

        assert len(later_chunk.result())
        assert all(same_audio(request.result(), samples) for request, samples in zip(accepted, expected, strict=True))
        wait_for(lambda: "f5_tts" not in server.processes(), "Triton to unload its models")
        assert sum(len(piece.samples) for piece in unread) > 200 * 24_000
        assert server.process.wait(PATIENCE) == 0
        assert "Stopping. Accepted requests have" in server.log()
        assert not re.search("ERROR|Error|source=", server.log())
        assert sorted(span.failed for span in spans.named("f5_tts_stream")) == [False, False, False, True]
        assert [span.attributes["f5serve.kind"] for span in spans.named("f5_tts")].count("whole") == 3


def test_ctrl_c_waits_no_longer_than_the_grace_and_cuts_streams_with_an_error(micro_model, tmp_path):
    with faulty_server(micro_model, tmp_path, "--grace=0.5") as (server, client, gate), leaving_nothing(server):
        gate.touch()
        stuck = [in_background(route, client, options=HELD) for route in (speak, stream)]
        wait_for_metric(server, "queue_depth", 2)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
        assert all(isinstance(request.exception(), UnavailableError) for request in stuck)
        assert "without waiting for the remaining requests" in server.log()


def test_a_dead_engine_fails_what_is_pending_and_ends_serve(micro_model, tmp_path):
    with faulty_server(micro_model, tmp_path) as (server, client, gate), leaving_nothing(server):
        gate.touch()
        pending = [in_background(route, client, options=HELD) for route in (speak, stream)]
        wait_for_metric(server, "queue_depth", 2)
        pending.append(client.speak("Hi.", JOHN, FATAL))
        assert all(isinstance(request.exception(), EngineDeadError | UnavailableError) for request in pending)
        assert server.process.wait(PATIENCE) == 1
        assert server.log().splitlines()[-1] == (
            "Error: The model f5_tts failed: the engine has stopped: "
            "RuntimeError: CUDA error: an illegal memory access was encountered"
        )


def test_when_a_model_on_one_gpu_is_killed_its_clients_get_errors_and_the_other_gpu_finishes(micro_model, tmp_path):
    flags = ["--gpus=0,1", "--device=cpu", "--api-keys=open-sesame-1234567890", f"--grace={PATIENCE}"]
    with faulty_server(micro_model, tmp_path, *flags, gateway=True) as (server, first, gate), leaving_nothing(server):
        url, body = (
            f"{server.gateway}/v1/audio/speech",
            {"input": passage(60), "voice": "john", "response_format": "pcm"},
        )
        body = json.dumps({**body, "steps": 1, "cfg_strength": 0, "seed": 1, "sway": HELD.sway}).encode()
        headers = {"Content-Type": "application/json", "Authorization": "Bearer open-sesame-1234567890"}

        def through_gateway():
            with direct.open(Request(url, body, headers)) as reply:
                return reply.read()

        with pytest.raises(OSError, match="401"):
            direct.open(Request(url, body, {"Content-Type": "application/json"}))
        assert "open-sesame" not in " ".join(server.processes()["gateway"].cmdline())
        expected = through_gateway()

        with closing(GrpcClient(f"{HOST}:{server.ports[1] + REPLICA_STRIDE}")) as second:
            pieces = first.stream(passage(2_000), JOHN, HELD)
            next(pieces)
            gate.touch()
            doomed = [in_background(list, pieces), first.speak("Hi.", JOHN, HELD)]
            spared = second.speak("Hi.", JOHN, replace(HELD, steps=2))
            moved = [in_background(through_gateway) for _ in range(2)]
            wait_for_metric(server, "queue_depth", 3)  # with one of the gateway's two
            victim = next(
                model
                for triton in server.processes()["gateway"].parent().children()
                if f"--grpc-port={server.ports[1]}" in triton.cmdline()
                for model in triton.children()
                if "/f5_tts/" in model.cmdline()[1]
            )
            victim.kill()

            assert all(isinstance(request.exception(), F5ServeError) for request in doomed)
            gate.unlink()
            assert len(spared.result().samples)
            assert [len(request.result()) for request in moved] == [len(expected)] * 2
        assert server.process.wait(PATIENCE) == 1
        assert "Error: The model f5_tts failed: its process has died" in server.log()


@pytest.mark.parametrize("busy", ["f5serve build", "/vocoder/1/"], ids=["builds", "starts"])
def test_killing_the_launcher_before_it_is_ready_leaves_nothing(micro_model, busy):
    def has_begun():
        with suppress(psutil.Error):
            return any(busy in " ".join(each.cmdline()) for each in launcher.children(recursive=True))

    with start_server(micro_model, wait=False) as server:
        launcher = psutil.Process(server.process.pid)
        wait_for(has_begun, busy)
        with leaving_nothing(server, soon=True):
            launcher.kill()
        assert "Ready" not in server.log()


def test_a_model_that_fails_inside_triton_gives_one_message(micro_model, tmp_path):
    with faulty_server(micro_model, tmp_path, env={"FAULT_WHILE_LOADING": "1"}, wait=False) as (server, _, _):
        message = failure_of(server)
    assert message.startswith("Error: The model f5_tts failed: ")
    assert message.count("RuntimeError: no kernel image is available") == 1


def test_a_missing_model_gives_one_line():
    with start_server("no-such-model", wait=False) as server:
        (line,) = failure_of(server).splitlines()
    assert "'no-such-model' is not a file" in line


def test_a_bad_choice_of_local_vocoder_is_refused_before_anything_starts():
    with start_server("demo", gateway=True, env={"F5SERVE_LOCAL_VOCODER": "yes"}, wait=False) as server:
        assert server.process.wait(PATIENCE) == 1
        assert server.log() == "Error: F5SERVE_LOCAL_VOCODER must be one of auto, never, idle, always, not 'yes'\n"


@pytest.mark.parametrize(("index", "flag"), [(1, "--grpc-port"), (3, "--gateway-port")])
def test_a_busy_port_gives_one_line(index, flag):
    ports = free_ports(4)
    with (
        socket.create_server((HOST, ports[index])),
        start_server("demo", ports=ports, gateway=True, wait=False) as server,
    ):
        assert server.process.wait(PATIENCE) == 1
        assert (
            server.log() == f"Error: Port {ports[index]} is in use. Stop what holds it, or choose another with {flag}\n"
        )
