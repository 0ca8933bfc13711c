from contextlib import closing

import pytest

from f5serve.client.grpc import GrpcClient


@pytest.fixture(scope="module")
def client(micro_server):
    with closing(GrpcClient(micro_server.grpc)) as client:
        yield client
