"""A full GPU, on every route. The server takes its CPU for one, and learns its speed from a stream that is held."""

from contextlib import closing
from dataclasses import replace

import pytest

from f5serve.core.errors import BusyError
from f5serve.runtime.step_times import COLD_STEPS, TRUSTED_STEPS
from tests.gateway import helpers as gateway
from tests.server.helpers import HELD, QUICK, faulty_server, in_background, speak, stream, wait_for_metric
from tests.support.agent import Agent
from tests.support.gateway import running_gateway
from tests.support.servers import wait_for
from tests.support.texts import passage

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def deployment(micro_model, tmp_path_factory):
    with faulty_server(micro_model, tmp_path_factory.mktemp("overload"), env={"FAULT_AS_GPU": "1"}) as running:
        yield running


def test_a_new_live_stream_is_refused_or_sent_elsewhere_and_all_else_is_served(faulty, micro_server, tmp_path):
    server, client, gate = faulty
    playing = in_background(stream, client, passage(20), options=replace(HELD, steps=128))
    wait_for(lambda: server.metric("batch_frames_count") > COLD_STEPS + TRUSTED_STEPS, "its speed to be learned")

    with pytest.raises(BusyError, match="starve"):
        stream(client)
    with running_gateway(server.grpc, tmp_path) as url, gateway.connect(url) as http, closing(Agent(url)) as agent:
        for fields in ({}, {"response_format": "mp3"}, {"stream_format": "sse"}):
            response = gateway.speak(http, **fields)
            assert "starve" in gateway.refusal(response, 429) and response.headers["Retry-After"] == "1"
        ending = agent.speak().ending
        assert (ending["status_code"], ending["error_code"]) == (429, "busy")
        wait_for_metric(server, "refusals_total", 5)  # so none was tried twice

    with running_gateway(f"{server.grpc},{micro_server.grpc}", tmp_path) as url, gateway.connect(url) as http:

        def is_sent_on():
            assert gateway.speak(http, steps=1).status_code == 200
            return server.metric("refusals_total") > 5

        wait_for(is_sent_on, "the full replica to be tried")

    assert len(stream(client, options=replace(QUICK, priority="bulk"))) and len(speak(client))
    gate.unlink()
    assert len(playing.result())
    wait_for(lambda: server.metric("load") > 0, "the load to show")
