"""f5_tts's own copy of the vocoder, in a real Triton."""

from contextlib import closing

import numpy as np
import pytest

from f5serve.client.grpc import GrpcClient
from f5serve.core.errors import F5ServeError, OutOfMemoryError
from tests.server.helpers import HELD, JOHN, faulty_server, speak, stream, wait_for_metric, wait_until_idle
from tests.support.servers import PATIENCE, start_server

pytestmark = pytest.mark.slow


def vocoder_calls(client):
    """The count of calls that have been answered, which may lag a moment behind the last."""
    [stats] = [each for each in client.statistics()["model_stats"] if each["name"] == "vocoder"]
    return int(stats.get("inference_count", 0))


def test_a_lone_request_uses_the_copy_and_its_faults_are_those_of_the_vocoder_model(micro_model, tmp_path):
    fault = tmp_path / "vocoder"
    with faulty_server(micro_model, tmp_path, env={"F5SERVE_LOCAL_VOCODER": "idle"}) as (server, client, gate):
        alone = speak(client)
        fault.write_text("memory")
        for route in (speak, stream):
            with pytest.raises(OutOfMemoryError, match="in the vocoder"):
                route(client)

        gate.touch()
        held = client.speak("Hello there.", JOHN, HELD)
        wait_for_metric(server, "queue_depth", 1)
        assert np.array_equal(speak(client), alone)  # by the vocoder model, which has no fault
        fault.unlink()
        gate.unlink()
        assert len(held.result().samples)
        wait_until_idle(server)

        fault.write_text("CUDA error: device lost")
        with pytest.raises(F5ServeError):
            speak(client)
        assert server.process.wait(PATIENCE)
        assert "the vocoder has stopped: RuntimeError: CUDA error: device lost" in server.log()


def test_a_gpu_without_room_for_the_copy_serves_without_it(micro_model, tmp_path):
    (tmp_path / "vocoder").write_text("memory")
    with faulty_server(micro_model, tmp_path, env={"F5SERVE_LOCAL_VOCODER": "always"}) as (server, client, _):
        assert np.any(speak(client))
        assert "no room for a second copy of the vocoder" in server.log()


@pytest.mark.gpu
def test_on_a_gpu_the_copy_serves_by_default_and_gives_the_vocoder_models_samples():
    made = {}
    for when in ("", "never"):
        env = {"F5SERVE_LOCAL_VOCODER": when}
        with start_server("demo", env=env) as server, closing(GrpcClient(server.grpc)) as client:
            made[when] = [speak(client) for _ in range(8)]
            assert (vocoder_calls(client) > 4) == (when == "never")  # two calls warm it
    assert np.array_equal(made[""], made["never"])
