// out = epilogue(x weight' + bias), by one resident block a multiprocessor.
//
// One warpgroup starts copies and GROUPS of them multiply. They either share each tile or, with ALTERNATE, take whole
// tiles in turn, so that one's epilogue hides behind the other's GEMM. With CLUSTER 2, a pair of blocks works on
// the same columns and each fetches half of the weights for both.
//
// Every tiling adds in the same order, so a frame's result is the same to the bit in any batch.
//
// Given, beside what the epilogue takes: K, BM, ALTERNATE, CLUSTER, STAGES, and mma(accumulators, a, b,
// accumulate) for 64 rows and 32 bytes of K.

constexpr int BK = ROW_BYTES / sizeof(In), K_BLOCKS = K / BK, N_TILES = (N + BN - 1) / BN;
constexpr int SHARERS = ALTERNATE ? 1 : GROUPS;
constexpr int X_BYTES = BM * ROW_BYTES, STAGE_BYTES = (BM + BN) * ROW_BYTES;
// Weights wait for no other kernel, so this many stages of them are fetched ahead. More would delay the first input.
constexpr int EARLY = K_BLOCKS / 8 < STAGES ? K_BLOCKS / 8 : STAGES;

extern "C" __global__ __launch_bounds__((GROUPS + 1) * WARPGROUP, 1)
#if CLUSTER > 1
__cluster_dims__(CLUSTER, 1, 1)
#endif
void kernel(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap weight, const int* counts,
            const int4* rows, const float* bias, const float* scale, const float* rates, const u16* gates, Out* out,
            float gain) {
  const Operands p{bias, scale, rates, gates, out, gain};
  const u32 stages = shared_base();
  Ring<STAGES> ring{stages + STAGES * STAGE_BYTES};
  const int frames = __ldg(counts), group = warpgroup(), rank = blockIdx.x % CLUSTER;
  const int tiles = (frames + CLUSTER * BM - 1) / (CLUSTER * BM) * N_TILES;
  const int first = blockIdx.x / CLUSTER, stride = gridDim.x / CLUSTER;
  if (threadIdx.x == 0) prefetch_map(x), prefetch_map(weight), ring.init(4 * SHARERS * CLUSTER), publish_barriers();
  if (CLUSTER > 1) cluster_sync(); else __syncthreads();
  admit_next_kernel();

  if (group == GROUPS) {
    yield_registers<GROUPS>();
    if (threadIdx.x == GROUPS * WARPGROUP)
      for (int tile = first; tile < tiles; tile += stride) {
        const int row = (tile / N_TILES * CLUSTER + rank) * BM, column = tile % N_TILES * BN;
        const auto claim_with_weights = [&](const Ring<STAGES>& at, int k) {
          const u32 share = rank * (BN / CLUSTER), to = stages + at.stage * STAGE_BYTES + X_BYTES + share * ROW_BYTES;
          at.claim(STAGE_BYTES);
          if (CLUSTER == 1) copy_tile(to, weight, k * BK, column, at.filled());
          else copy_tile_to_pair(to, weight, k * BK, column + share, at.filled());
        };
        if (tile == first) {
          for (int k = 0; k < EARLY; ++k) claim_with_weights({ring.barriers, u32(k)}, k);
          await_earlier_kernels();
        }
#pragma unroll 1
        for (int k = 0; k < K_BLOCKS; ++k, ring.advance()) {
          if (tile != first || k >= EARLY) claim_with_weights(ring, k);
          copy_tile(stages + ring.stage * STAGE_BYTES, x, k * BK, row, ring.filled());
        }
      }
    if (CLUSTER > 1) cluster_sync();  // neither block may leave while the other can still signal it
  } else {
    take_registers<GROUPS>();
    const int lane = threadIdx.x % 32, own_rows = ALTERNATE ? 0 : group * SLABS * 64;
    const auto release = [&](u32 barrier) {
      if (CLUSTER == 1) barrier_arrive(barrier);
      else if (lane < CLUSTER) barrier_arrive_at(barrier, lane);
    };
    if (ALTERNATE) ring.skip(group * K_BLOCKS);
    for (int tile = first + (ALTERNATE ? group * stride : 0); tile < tiles; tile += ALTERNATE ? 2 * stride : stride) {
      const int row = (tile / N_TILES * CLUSTER + rank) * BM + own_rows + threadIdx.x % WARPGROUP / 32 * 16 + lane / 4;
      Share share{p, row, tile % N_TILES * BN + lane % 4 * 8, frames};
      if (EPILOGUE != GELU)
        UNROLL for (int r = 0; r < ROWS; ++r) {
          const int4* record = rows + min(row + row_offset(r), frames - 1);
          share.about[r] = __ldg(EPILOGUE == ROTATE ? &record->y : &record->x);
        }
      if (tile == first) share.prefetch();
      share.prepare();
      await_earlier_kernels();

      Sums sums;
      u32 in_use = 0;
      if (ALTERNATE && tile != first) await_turn(group);
#pragma unroll 1
      for (int k = 0; k < K_BLOCKS; ++k, ring.advance()) {
        const u32 stage = stages + ring.stage * STAGE_BYTES;
        const u64 a = describe(stage + own_rows * ROW_BYTES), b = describe(stage + X_BYTES);
        ring.await_filled();
        mma_begin();
        UNROLL for (int i = 0; i < 4; ++i)
          UNROLL for (int s = 0; s < SLABS; ++s) mma(sums[s], a + s * (64 * ROW_BYTES / 16) + 2 * i, b + 2 * i, k + i);
        mma_commit();
        mma_wait<1>();
        if (k) release(in_use);
        in_use = ring.freed();
      }
      if (ALTERNATE && tile + stride < tiles) give_turn(1 - group);
      if (ALTERNATE) ring.skip(K_BLOCKS);
      mma_wait<0>();
      release(in_use);
      UNROLL for (int s = 0; s < SLABS; ++s) pin(sums[s]);
      share.finish(sums);
    }
    if (CLUSTER > 1) cluster_sync();
  }
}
