"""Choose each operation's tile by timing a few on this GPU.

A tile counts only if it gives the bits of the operation's first tile. So the choice decides speed alone: buckets,
processes and replicas that choose differently still agree on every result.
"""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from math import ceil, log2

import torch
from torch import Tensor
from triton.runtime.errors import OutOfResources

from f5serve.engine.cuda.batch import Batch
from f5serve.engine.cuda.launch import Launch, Operands, Operation, Tile
from f5serve.engine.cuda.tile_cache import TileCache
from f5serve.nn.graphs import replay_times
from f5serve.nn.layout import Layout

log = logging.getLogger(__name__)

TIMED_ROWS = (700, 1_400, 2_200, 3_000, 4_400, 8_800)  # a bucket takes the tile of the nearest
USUAL_LENGTH = 1_100  # of a sequence
ROWS_IN_A_TIMING = 35_200  # in all its launches together
MOST_LAUNCHES = 16
FP8_SPREAD = 16.0  # of inputs that have been scaled to FP8's range


class Tuner:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._chosen: dict[str, Tile] = {}

    @cached_property
    def _cache(self) -> TileCache:
        return TileCache(self._device)

    def tile(self, operation: Operation, operands: Operands) -> Tile:
        """The first call for an operation and a size may time it, so it must come before any graph captures them."""
        if len(operation.tiles) == 1:
            return operation.tiles[0]
        rows = min(TIMED_ROWS, key=lambda timed: abs(log2(timed / len(operands.x))))
        x, out = (f"{tensor.shape[1]} {tensor.dtype}" for tensor in (operands.x, operands.out))
        name = f"{operation.name}, {x} to {out}, {rows} rows"
        if name not in self._chosen:
            self._chosen[name] = self._cache.get(name, operation.tiles) or self._tune(name, operation, operands, rows)
        return self._chosen[name]

    def _tune(self, name: str, operation: Operation, operands: Operands, rows: int) -> Tile:
        try:
            tile = _fastest(operation, _random_like(operands, rows))
        except torch.OutOfMemoryError:
            log.warning("The GPU has no room to time the tiles of %s", name)
            return operation.tiles[0]
        log.debug("%s takes %s", name, tile)
        self._cache.put(name, tile)
        return tile


def _fastest(operation: Operation, trial: Operands) -> Tile:
    launches = {tile: operation.launch(tile, trial) for tile in operation.tiles}
    tiles = _agreeing(_compiled(launches, trial.x.device), trial.out)
    # In a step, a weight has left the GPU's cache by its next turn. So each launch gets a copy of its own.
    count = min(ceil(ROWS_IN_A_TIMING / len(trial.x)), MOST_LAUNCHES)
    turns = [trial if trial.weight is None else trial._replace(weight=trial.weight.clone()) for _ in range(count)]
    times = replay_times([[operation.launch(tile, turn).run for turn in turns] for tile in tiles], trial.x.device)
    return tiles[times.index(min(times))]


def _compiled(launches: dict[Tile, Launch], device: torch.device) -> dict[Tile, Launch]:
    """Those that compile, and always the first, whose failure is an error when it runs."""

    def compile_one(launch: Launch) -> None:
        with torch.cuda.device(device if device.type == "cuda" else -1):  # each thread has its own current device
            launch.compile()

    with ThreadPoolExecutor(len(os.sched_getaffinity(0)), "f5serve-compile") as pool:
        results = {tile: pool.submit(compile_one, launch) for tile, launch in launches.items()}
    usable = dict(launches)
    for tile in list(launches)[1:]:
        if error := results[tile].exception():
            log.debug("%s does not compile: %s", tile, error)
            del usable[tile]
    return usable


def _agreeing(launches: dict[Tile, Launch], out: Tensor) -> Sequence[Tile]:
    """Those that fit the GPU and write to `out` what the first does."""
    before = out.clone()

    def bits(tile: Tile) -> Tensor:
        out.copy_(before)
        launches[tile].run()
        return out.view(torch.uint8)

    first, *others = launches
    expected, tiles = bits(first).clone(), [first]
    for tile in others:
        try:
            if torch.equal(bits(tile), expected):
                tiles.append(tile)
            else:
                log.debug("%s gives other bits than %s", tile, first)
        except OutOfResources as error:
            log.debug("%s does not fit: %s", tile, error)
    return tiles


def _random_like(operands: Operands, rows: int) -> Operands:
    """A step of pairs of sequences. The engine's own buffers hold zeros, which run faster and hide differences."""
    device = operands.x.device
    generator = torch.Generator(device).manual_seed(0)

    def random(like: Tensor, count: int) -> Tensor:
        values = torch.randn(count, like.shape[1], generator=generator, device=device, dtype=torch.float16)
        return values.mul_(FP8_SPREAD if like.element_size() == 1 else 1.0).to(like.dtype)

    sequences = 2 * ceil(rows / (2 * USUAL_LENGTH))
    batch = Batch(rows, operands.batch.cut, device)
    batch.upload(Layout((rows // sequences,) * sequences), [index // 2 for index in range(sequences)])
    gates = None if operands.gates is None else random(operands.gates, sequences)
    return Operands(batch, random(operands.x, rows), random(operands.out, rows), operands.weight, gates)
