"""Notice a Triton that lives and says that it is ready, but takes no more gRPC requests."""

import asyncio
from contextlib import closing

from f5serve.client.grpc import GrpcClient

STALL_SECONDS = 60.0
STALLED = f"Triton has taken no gRPC request for {STALL_SECONDS:g} s"


async def until_stalled(address: str, patience: float = STALL_SECONDS) -> None:
    with closing(GrpcClient(address)) as client:
        while True:
            knock = client.knock()
            for _ in range(12):  # counted in short sleeps, so that a pause of the whole host is not taken for a stall
                await asyncio.sleep(patience / 12)
                if knock.done():
                    break
            else:
                return
