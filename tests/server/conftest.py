from contextlib import closing

import pytest

from f5serve.client.grpc import GrpcClient
from tests.server.helpers import wait_until_idle


@pytest.fixture(scope="module")
def client(micro_server):
    with closing(GrpcClient(micro_server.grpc)) as client:
        yield client


@pytest.fixture
def faulty(deployment):
    """The module's own `deployment`, with its gate shut."""
    server, _, gate = deployment
    gate.touch()
    yield deployment
    gate.unlink(missing_ok=True)
    wait_until_idle(server)
