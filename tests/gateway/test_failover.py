"""Two real Tritons behind one gateway, of which one is killed under load."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import psutil
import pytest

from f5serve.client import balancer
from tests.gateway.helpers import assert_same_speech, metric, sentences, speak, streaming
from tests.support.servers import start_server, wait_for

pytestmark = pytest.mark.slow

KINDS = [{"seed": 0}, {"seed": 10}, {"seed": 20}, {"seed": 30, "stream": False}]


def test_every_request_finishes_on_the_other_replica(start, micro_model, micro_server, monkeypatch):
    monkeypatch.setattr(balancer, "STREAM_PATIENCE", 1)
    killed = threading.Event()

    def ask(fields):
        response = speak(http, sentences(2), steps=2, **fields)
        assert response.status_code == 200, response.text
        return response.content

    def keep_asking(fields):
        answers = []
        while not killed.is_set():
            answers.append(ask(fields))
        return [*answers, ask(fields)]

    with start_server(micro_model) as doomed, ThreadPoolExecutor(len(KINDS)) as threads:
        http = start(f"{doomed.grpc},{micro_server.grpc}", routes={"alone": doomed.grpc})
        processes = doomed.processes().values()
        callers = [threads.submit(keep_asking, fields) for fields in KINDS]
        try:
            wait_for(lambda: doomed.metric("audio_seconds_total") and doomed.metric("queue_depth"), "load")
            with streaming(http, sentences(2_000), model="alone", steps=2) as stranded:
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                killed.set()
                with pytest.raises(httpx2.RemoteProtocolError):  # with no replica left, an error and no clean end
                    stranded.read()
        finally:
            killed.set()
    for fields, caller in zip(KINDS, callers, strict=True):
        undisturbed = ask(fields)
        for answer in caller.result():
            assert_same_speech(answer, undisturbed)
    assert metric(http, "speech_failures_total", model="f5-tts") == 0
    assert (http.get("/ready").status_code, speak(http, model="alone").status_code) == (200, 503)
