"""CUDA graphs, captured at start-up so that no request waits on a compiler or on many small launches."""

import gc
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, pairwise

import torch
from torch import Tensor

from f5serve.core import limits

LENGTH_BUCKETS = (128, 256, 384, 512, 640, 768, 1024, 1280, 1536, 1792, 2048, 2560, 3072, 3584, limits.MAX_FRAMES)
TIMED_ROUNDS = 4


def bucket_for(size: int, buckets: Sequence[int]) -> int:
    return buckets[bisect_left(buckets, size)]


class Graphs:
    """`run(bucket)`, captured for every bucket. It must read only tensors that outlive the graphs.

    The graphs share their working memory, so a result lasts only until the next replay of any of them.
    """

    def __init__(self, run: Callable[[int], Tensor], buckets: Sequence[int], device: torch.device) -> None:
        self._buckets = buckets
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        pool, priority = torch.cuda.graph_pool_handle(), torch.cuda.current_stream(device).priority
        stream = torch.cuda.Stream(device, priority=priority)  # a kernel keeps the priority that it was captured with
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


def replay_times(series: Sequence[Sequence[Callable[[], None]]], device: torch.device) -> list[float]:
    """The milliseconds that each series of launches takes as a graph. Their kernels must have run before.

    The series take turns, so that a change in the GPU's clock meets them all, and each one's best round counts.
    """
    graphs = [torch.cuda.CUDAGraph() for _ in series]
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)), _without_collection():
        for graph, launches in zip(graphs, series, strict=True):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                for launch in launches:
                    launch()
            finally:
                graph.capture_end()
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_ROUNDS * len(graphs) + 1)]
        for graph in graphs:
            graph.replay()
        marks[0].record()
        for graph, mark in zip(cycle(graphs), marks[1:]):
            graph.replay()
            mark.record()
    torch.cuda.synchronize(device)
    times = [start.elapsed_time(end) for start, end in pairwise(marks)]
    return [min(times[index :: len(graphs)]) for index in range(len(graphs))]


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
