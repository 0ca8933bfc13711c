"""Training is meant for a GPU. On a CPU it runs small batches, as a trial."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"


def bfloat16() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=CUDA, cache_enabled=False)


def fused(function: Callable[..., T]) -> Callable[..., T]:
    return torch.compile(function, dynamic=True) if CUDA else function


def synchronize() -> None:
    if CUDA:
        torch.cuda.synchronize()


def captured(function: Callable[[], T], stream: Any) -> Callable[[], T]:
    """`function` as a CUDA graph that replays on `stream`."""
    if not CUDA:
        return function
    synchronize()
    with torch.cuda.stream(stream):
        for _ in range(2):
            function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = function()

    def replay() -> T:
        with torch.cuda.stream(stream):
            graph.replay()
        return result

    return replay
