"""CUDA graphs, captured at start-up so that no request waits on a compiler or on many small launches."""

import gc
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from f5serve.core import limits

LENGTH_BUCKETS = (128, 256, 384, 512, 640, 768, 1024, 1280, 1536, 1792, 2048, 2560, 3072, 3584, limits.MAX_FRAMES)


def bucket_for(size: int, buckets: Sequence[int]) -> int:
    return buckets[bisect_left(buckets, size)]


class Graphs:
    """`run(bucket)`, captured for every bucket. It must read only tensors that outlive the graphs.

    The graphs share their working memory, so a result lasts only until the next replay of any of them.
    """

    def __init__(self, run: Callable[[int], Tensor], buckets: Sequence[int], device: torch.device) -> None:
        self._buckets = buckets
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
        torch.cuda.synchronize(device)
        with torch.cuda.device(device), torch.cuda.stream(stream), _without_collection():
            for bucket in reversed(buckets):  # the largest first, so that the rest fit in its memory
                run(bucket)  # compiles, and lets libraries choose their algorithms
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    self._captured[bucket] = graph, run(bucket)
                finally:
                    graph.capture_end()
                graph.replay()  # the first replay uploads the graph
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()

    def replay(self, size: int) -> Tensor:
        """Run the smallest bucket that holds `size`."""
        graph, result = self._captured[bucket_for(size, self._buckets)]
        graph.replay()
        return result


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python's collector may free an earlier model's graphs at any moment, and CUDA then abandons the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
