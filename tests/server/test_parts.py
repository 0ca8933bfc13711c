"""Logic that needs hardware we lack, or more memory than a test may use."""

import importlib.util
import logging
import os
import queue
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from f5serve.backend import call_log, capacity
from f5serve.backend.call_limiter import CallLimiter
from f5serve.backend.control import LOG_PREFIX
from f5serve.backend.stream_buffer import SHORT_SECONDS, StreamBuffer
from f5serve.backend.watchdog import Watchdog
from f5serve.client import protocol
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError, InputError, SetupError
from f5serve.core.memory_budget import MemoryBudget
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.launcher import gpus, launcher, workspace
from f5serve.launcher.output import ChildOutput
from f5serve.launcher.ports import Ports, check_free
from tests.support.programs import started

BYTES_A_SECOND = 4 * 24_000


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_bls_reply_outside_host_memory_is_copied_through_dlpack(monkeypatch, device):
    """Triton's module exists only inside its processes, and answers so only from the tensorrt backend."""
    samples = torch.arange(6.0, device=device)[None]
    tensor = SimpleNamespace(is_cpu=lambda: False, to_dlpack=lambda: torch.utils.dlpack.to_dlpack(samples))
    reply = SimpleNamespace(has_error=lambda: False, waveform=tensor)
    backend = SimpleNamespace(
        Tensor=lambda name, array: array,
        PreferredMemory=lambda kind, index: kind,
        TRITONSERVER_MEMORY_CPU="cpu",
        InferenceRequest=lambda **request: SimpleNamespace(exec=lambda: reply),
        get_output_tensor_by_name=getattr,
    )
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", backend)
    spec = importlib.util.find_spec("f5serve.backend.wire")
    spec.loader.exec_module(wire := importlib.util.module_from_spec(spec))

    received = wire.waveform(wire.call("vocoder", {"mel": np.zeros((1, 100, 4), np.float32)}))
    samples.zero_()  # Triton takes its buffer back
    assert received.tolist() == [0, 1, 2, 3, 4, 5]


def test_audio_that_nobody_has_read_keeps_long_streams_out_until_it_is_freed():
    memory = [50_000_000]
    buffer = StreamBuffer(100, 24_000, lambda: memory[0])  # 1,092 s
    buffer.admit("stalled", 800)
    buffer.sending("stalled", 500)
    memory[0] += 500 * BYTES_A_SECOND
    buffer.admit("fits", 290)
    with pytest.raises(BusyError):
        buffer.admit("too much", 61)
    buffer.admit("conversation", SHORT_SECONDS)

    for stream in ("stalled", "fits", "conversation"):
        buffer.release(stream)
    with pytest.raises(BusyError):
        buffer.admit("book", 800)
    memory[0] -= 500 * BYTES_A_SECOND
    buffer.admit("book", 800)
    buffer.sending("book", 1_000)
    with pytest.raises(InputError, match="limit for one gRPC stream"):
        buffer.sending("book", 100)


def test_memory_that_no_long_stream_took_does_not_fill_the_buffer():
    memory = [0]
    buffer = StreamBuffer(100, 24_000, lambda: memory[0])  # 1,092 s

    def run(stream, seconds):
        buffer.admit(stream, seconds)
        buffer.sending(stream, seconds)
        memory[0] += seconds * BYTES_A_SECOND
        buffer.release(stream)

    for conversation in range(30):
        run(conversation, 50)
    run("read", 1_000)
    memory[0] -= 1_000 * BYTES_A_SECOND
    run("unread", 500)
    memory[0] += 2_000 * BYTES_A_SECOND  # whole requests, which the stream model never sees
    with pytest.raises(BusyError):
        buffer.admit("too much", 600)
    run("fits", 590)


def test_the_stream_buffer_holds_fewer_seconds_at_a_higher_rate():
    with pytest.raises(InputError, match="limit for one gRPC stream is 546 s"):
        StreamBuffer(100, 48_000, lambda: 0).admit("book", 800)


@pytest.mark.parametrize(
    ("device", "flag", "placed", "shown"),
    [
        ("auto", None, "auto", ["4"]),
        ("cuda:1", None, "cuda", ["GPU-b"]),
        ("auto", "all", "cuda", ["4", "GPU-b", "7"]),
        ("cuda", "2, 0", "cuda", ["7", "4"]),
        ("cpu", "0,1", "cpu", ["", ""]),
    ],
)
def test_each_triton_is_shown_one_of_the_visible_gpus(monkeypatch, device, flag, placed, shown):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-b,7")
    assert gpus.place(Settings(device=device), flag) == (Settings(device=placed), shown)


@pytest.mark.parametrize(
    ("device", "flag", "cause"),
    [
        ("auto", "0,3", "no GPU 3"),
        ("auto", "0,0", "different"),
        ("auto", "one", "numbers"),
        ("cuda:1", "0", "not both"),
    ],
)
def test_gpus_that_cannot_be_used_are_named(monkeypatch, device, flag, cause):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-b,7")
    with pytest.raises((InputError, SetupError), match=cause):
        gpus.place(Settings(device=device), flag)


def test_large_requests_share_a_budget_that_small_ones_do_not_need():
    budget, first = MemoryBudget("Clips", limit_mb=100, small_mb=4), Future()
    budget.hold(60 * 2**20, first)
    budget.hold(40 * 2**20, Future())
    with pytest.raises(BusyError, match="Clips are at their limit of 100 MB"):
        budget.hold(5 * 2**20, Future())
    budget.hold(4 * 2**20, Future())
    first.cancel()
    budget.hold(60 * 2**20, Future())


def test_inputs_of_more_than_any_clip_needs_are_refused():
    tensors = protocol.request_tensors("Hi.", Clip(np.zeros(1), 24_000, "Hi."), Options())
    tensors["reference_wav"] = np.broadcast_to(np.float32(0), (1, protocol.MAX_REQUEST_BYTES // 4))
    with pytest.raises(InputError, match="the limit is 134,217,728"):
        protocol.read_request(tensors)


@pytest.mark.parametrize("index", [0, 1])
def test_calls_that_share_one_stream_id_are_bounded_and_give_their_places_back(index):
    limiter, ended, chunk = CallLimiter(1), Future(), Chunk("Hi.", Options(), index, stream="same")
    for _ in range(capacity.CALLS_A_STREAM):
        limiter.admit(chunk, ended)
    with pytest.raises(BusyError, match="limit of 32 open calls"):
        limiter.admit(chunk, Future())
    ended.set_result(None)
    limiter.admit(Chunk("Hi.", Options(), stream="another"), Future())


def test_an_unexpected_error_is_logged_by_its_type_and_place_since_its_message_may_quote_text(caplog):
    try:
        {}["the caller's words"]
    except KeyError as error:
        call_log.note(error, model="f5_tts")
    (record,) = caplog.records
    assert (record.fields["cause"], record.fields["error"]) == ("internal", "KeyError")
    assert "test_parts:" in record.fields["stack"]
    assert "words" not in str(vars(record))


def test_tritons_lines_are_logged_at_their_own_level_and_a_models_pass_as_they_are(monkeypatch, caplog, capsys):
    monkeypatch.setenv("F5SERVE_LOG_FORMAT", "json")
    output, record = ChildOutput("triton", LOG_PREFIX), '{"time": "now", "level": "info", "message": "ours"}\n'
    with os.fdopen(output.descriptor, "w") as pipe:
        pipe.write(f"E1226 09:35:17.123456 77 server.cc:12] broken\n{LOG_PREFIX}{record}")
        pipe.write(f'{LOG_PREFIX}{{"time": "cut\n{"x" * 5_000}\n')
    output.wait()
    assert capsys.readouterr().err == record
    assert [(each.levelno, each.message) for each in caplog.records] == [
        (logging.ERROR, "server.cc:12] broken"),
        (logging.WARNING, 'f5serve: {"time": "cut'),
        (logging.WARNING, "x" * 2_000),
    ]


@pytest.mark.parametrize(
    ("host", "warned"),
    [("0.0.0.0", True), ("::", True), ("192.0.2.1", True), ("127.0.0.2", False), ("localhost", False), ("::1", False)],
)
def test_serve_warns_when_other_hosts_can_reach_triton(monkeypatch, caplog, host, warned):
    """Nothing is started, so nothing listens."""
    monkeypatch.setattr(launcher, "check_free", lambda wanted: None)
    monkeypatch.setattr(launcher.asyncio, "run", lambda work: work.close())
    launcher.serve(Settings(), host, Ports(), gateway=None, on_gpus=None, stream_buffer_mb=1, grace=1, announce=print)
    assert ("has no keys" in caplog.text, "can crash Triton 2.51" in caplog.text) == (warned, warned)


def test_a_port_out_of_range_is_named():
    with pytest.raises(InputError, match="--http-port must be a whole number from 1 to 65535"):
        check_free([("--http-port", "127.0.0.1", 80_000)])


def test_the_next_start_removes_what_a_killed_launcher_left_and_spares_a_living_one():
    script = (
        "import os; from f5serve.launcher.workspace import *\n"
        "with workspace() as folder:\n"
        "    Path(f'/dev/shm/{region_prefix(folder)}_1').touch(); print(folder, flush=True); input(); os._exit(9)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with started([sys.executable, "-c", script], **pipes) as process:
        folder = Path(process.stdout.readline().strip())

        def left_after_a_start():
            with workspace.workspace():
                return folder.exists() + len(list(Path("/dev/shm").glob(f"*{folder.name}*")))

        assert left_after_a_start() == 3
        process.communicate("\n")
    assert left_after_a_start() == 0


def test_the_watchdog_reports_work_that_has_stopped_moving_with_each_threads_place():
    failures = queue.Queue()
    Watchdog(failures.put).start(lambda: 3, seconds=0.05)
    message = str(failures.get(timeout=60))
    assert "holds 3 requests, and none has moved for 0.05 s" in message
    assert "watchdog.py" in message
