"""What can be shown of Hopper's kernels without one: how work is cut, and that the source compiles."""

from math import ceil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.core import limits
from f5serve.engine.cuda.batch import SLAB, Batch, cut_to_fill
from f5serve.engine.cuda.hopper import sources
from f5serve.engine.cuda.hopper.tiling import COSTS, SHARED_BYTES, choose_tiling
from f5serve.engine.cuda.layers import FP8, Epilogue
from f5serve.nn.layout import Layout

batches = st.lists(st.integers(1, limits.MAX_FRAMES), min_size=1, max_size=limits.MAX_SEQUENCES)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(batches, st.sampled_from([132 / 16, 114 / 12, 132 / 4, 78 / 2]))
def test_tiles_cover_every_query_once_in_no_more_waves(lengths, wave):
    layout = Layout(tuple(lengths))
    batch = Batch(layout.frames, lambda lengths: cut_to_fill(lengths, 3, wave), torch.device("cpu"))
    batch.upload(layout, range(len(lengths)))
    tiles = batch.tiles[: batch.counts[1]].tolist()
    covered = [
        start + query
        for start, length, first, slabs in tiles
        for query in range(first, min(first + slabs * SLAB, length))
    ]
    assert sorted(covered) == list(range(layout.frames))
    assert all(1 <= slabs <= 3 and first < length for _, length, first, slabs in tiles)
    assert ceil(len(tiles) / wave) == ceil(sum(ceil(length / (3 * SLAB)) for length in lengths) / wave)


def test_a_lone_request_spreads_over_the_idle_half_of_its_second_wave():
    assert [sorted(sizes) for sizes in cut_to_fill((1100, 1100), 3, 132 / 16)] == [[2] * 6 + [3] * 2] * 2


def test_a_lone_request_gets_tiles_that_fill_one_wave():
    assert 120 <= choose_tiling(2200, 1024, 2048, 132).tiles(2200, 1024) <= 132
    assert choose_tiling(17_600, 1024, 2048, 132).alternate


def test_every_tiling_fits_shared_memory():
    for tiling in COSTS:
        source = sources.linear(tiling, 1024, 1024, Epilogue.GELU, 0, 0, FP8, FP8)
        assert tiling.stages >= 4 and source.shared_bytes <= SHARED_BYTES


@pytest.mark.slow
def test_the_sources_compile():
    driver = pytest.importorskip("f5serve.engine.cuda.hopper.driver")
    half, wide, paired = torch.float16, torch.bfloat16, next(tiling for tiling in COSTS if tiling.cluster == 2)
    for source in (
        sources.norm(768, 4096, FP8),
        sources.norm(1024, 0, half, 1e-27, rms=True),
        sources.linear(paired, 1024, 1024, Epilogue.STORE, 0, 0, half, half),
        sources.attention(12, half),
        sources.convolution(1024, True, half),
        sources.convolution(1024, True, wide),
        sources.attention(12, wide),
        sources.linear(paired, 768, 768, Epilogue.GATE, 4096, 0, wide, wide),
        sources.linear(paired, 2304, 768, Epilogue.ROTATE, 0, 64, half, half),
        sources.linear(next(iter(COSTS)), 768, 1536, Epilogue.GATE, 4096, 0, FP8, half),
    ):
        assert driver.compile_source(source.text).startswith(b"\x7fELF")
    with pytest.raises(RuntimeError, match="could not compile"):
        driver.compile_source("no such thing")
