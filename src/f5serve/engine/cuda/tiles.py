"""The tiles that the portable kernels choose from. The first of each list fits 99 KB of shared memory."""

from f5serve.engine.cuda.launch import Tile

# The order of attention's sums follows its block of keys, so that is the same in every tile.
KEYS = 64
ATTENTION = (
    Tile(64, KEYS, warps=4, stages=2),
    Tile(64, KEYS, warps=4, stages=2, registers=96),
    Tile(64, KEYS, warps=4, stages=3),
    Tile(128, KEYS, warps=4, stages=3),
    Tile(128, KEYS, warps=8, stages=3),
)
WIDE_ATTENTION = (Tile(128, KEYS, warps=8, stages=2), Tile(128, KEYS, warps=8, stages=3))  # for heads of 128 channels

# Ampere and Ada, which load through pointers.
GEMM = (
    Tile(128, 128, warps=8, stages=3),
    Tile(64, 128, warps=4, stages=3),
    Tile(64, 64, warps=4, stages=4),
    Tile(128, 128, warps=4, stages=3),
    Tile(128, 128, warps=4, stages=4, depth=64),
    Tile(128, 256, warps=8, stages=3),
)

# Hopper and later, which load through tensor descriptors.
DESCRIPTOR_GEMM = (
    Tile(128, 128, warps=8, stages=3),
    Tile(128, 128, warps=8, stages=3, registers=128),
    Tile(64, 128, warps=4, stages=3),
    Tile(64, 128, warps=4, stages=4),
    Tile(128, 128, warps=4, stages=3),
    Tile(128, 256, warps=8, stages=4),
    Tile(128, 128, warps=8, stages=5, persistent=True),
    Tile(128, 256, warps=8, stages=3, persistent=True),
)

# The GEMMs outside the blocks run once a step, which would not repay timing them.
OUTER_GEMM = (Tile(64, 128, warps=4, stages=3),)
