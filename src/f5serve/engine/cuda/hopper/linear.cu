// out = epilogue(x weight' + bias), by one resident block a multiprocessor.
//
// One warpgroup starts copies and GROUPS of them multiply. They either share each tile or, with ALTERNATE, take whole
// tiles in turn, so that one's epilogue hides behind the other's GEMM. With CLUSTER 2, a pair of blocks works on
// the same columns and each fetches half of the weights for both.
//
// The weight's rows are shuffled within each 32, so that a thread's accumulators are eight neighbouring channels and
// go straight to global memory.
//
// Every tiling adds in the same order, so a frame's result is the same to the bit in any batch.
//
// Given: N, K, BM, BN, GROUPS, ALTERNATE, CLUSTER, STAGES, EPILOGUE and its names, SLOT_STRIDE, ROTATED,
// In and Out (u16 for halves, u8 for FP8), and mma(accumulators, a, b, accumulate) for 64 rows and 32 bytes of K.

constexpr int BK = ROW_BYTES / sizeof(In), K_BLOCKS = K / BK, N_TILES = (N + BN - 1) / BN;
constexpr int SHARERS = ALTERNATE ? 1 : GROUPS, SLABS = BM / 64 / SHARERS;  // a slab is 64 rows
constexpr int X_BYTES = BM * ROW_BYTES, STAGE_BYTES = (BM + BN) * ROW_BYTES;
constexpr int HEAD_DIM = 64;

struct Operands {
  const float *bias, *scale;
  Out* out;
  const u16* gates;
  const float* rope;
  float gain;
};

DEVICE void rotate(float& even, float& odd, float cos, float sin, bool wanted) {
  asm("{ .reg .pred p; .reg .f32 a, b; setp.ne.b32 p, %4, 0; mul.f32 a, %1, %3; neg.f32 a, a; mul.f32 b, %0, %3;"
      "@p fma.rn.f32 %0, %0, %2, a; @p fma.rn.f32 %1, %1, %2, b; }"
      : "+f"(even), "+f"(odd) : "f"(cos), "f"(sin), "r"(u32(wanted)));
}

DEVICE float gelu(float x, float gain) {
  float t;
  asm("tanh.approx.f32 %0, %1;" : "=f"(t) : "f"(x * fmaf(x * x, 0.0356774081f, 0.7978845608f)));
  x *= 0.5f * gain;
  return fmaf(x, t, x);
}

// Of every slab a thread holds two rows, eight apart, and of every 32 columns eight neighbouring ones.
constexpr int ROWS = 2 * SLABS, CHUNKS = BN / 32;
DEVICE int row_offset(int r) { return r / 2 * 64 + r % 2 * 8; }

// `about` is each row's position, or its modulation slot.
DEVICE void finish(const float (&sums)[SLABS][BN / 2], const Operands& p, int row, int column, int frames,
                   const int (&about)[ROWS]) {
  Out* const corner = p.out + row * N + column;
  // A head is two chunks wide, so every other chunk rotates by the same angles.
  UNROLL for (int half = 0; half < 2; ++half) {
    Eight cos_sin[ROWS];
    if (EPILOGUE == ROTATE)
      UNROLL for (int r = 0; r < ROWS; ++r)
        cos_sin[r] = Eight::constant(p.rope + about[r] * HEAD_DIM + (column + 32 * half) % HEAD_DIM);
    UNROLL for (int c = half; c < CHUNKS; c += 2) {
      const bool inside = N % BN == 0 || column + 32 * c < N;
      const int n = inside ? column + 32 * c : 0;
      const bool rotated = n < N / 3 * 2 && (ROTATED == N / 3 || n % (N / 3) < ROTATED);
      const Eight bias = Eight::constant(p.bias + n), scale = sizeof(In) == 1 ? Eight::constant(p.scale + n) : Eight{};
      UNROLL for (int r = 0; r < ROWS; ++r) {
        Out* const to = corner + row_offset(r) * N + 32 * c;
        const bool wanted = inside && row + row_offset(r) < frames;
        Eight y;
        UNROLL for (int i = 0; i < 8; ++i) {
          const float sum = sums[r / 2][16 * c + i / 2 * 4 + r % 2 * 2 + i % 2];
          y.at[i] = sizeof(In) == 1 ? fmaf(sum, scale.at[i], bias.at[i]) : sum + bias.at[i];
        }
        if (EPILOGUE == GELU)
          UNROLL for (int i = 0; i < 8; ++i) y.at[i] = gelu(y.at[i], sizeof(Out) == 1 ? p.gain : 1);
        if (EPILOGUE == ROTATE)
          UNROLL for (int i = 0; i < 8; i += 2)
            rotate(y.at[i], y.at[i + 1], cos_sin[r].at[i], cos_sin[r].at[i + 1], rotated);
        if (EPILOGUE == GATE) {
          const Eight gate = Eight::constant(p.gates + about[r] * SLOT_STRIDE + n);
          UNROLL for (int i = 0; i < 8; ++i) y.at[i] *= gate.at[i];
          y.add_to((u16*)to, wanted);
        } else {
          y.store(to, wanted);
        }
      }
    }
  }
}

extern "C" __global__ __launch_bounds__((GROUPS + 1) * WARPGROUP, 1)
#if CLUSTER > 1
__cluster_dims__(CLUSTER, 1, 1)
#endif
void kernel(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap weight, const float* bias,
            const float* scale, Out* out, const u16* gates, const float* rope, const int* counts,
            const int4* rows, float gain) {
  const Operands p{bias, scale, out, gates, rope, gain};
  const u32 stages = shared_base();
  Ring<STAGES> ring{stages + STAGES * STAGE_BYTES};
  const int frames = __ldg(counts), group = warpgroup(), rank = blockIdx.x % CLUSTER;
  const int tiles = (frames + CLUSTER * BM - 1) / (CLUSTER * BM) * N_TILES;
  const int first = blockIdx.x / CLUSTER, stride = gridDim.x / CLUSTER;
  if (threadIdx.x == 0) prefetch_map(x), prefetch_map(weight), ring.init(4 * SHARERS * CLUSTER), publish_barriers();
  if (CLUSTER > 1) cluster_sync(); else __syncthreads();
  admit_next_kernel();
  await_earlier_kernels();

  if (group == GROUPS) {
    yield_registers<GROUPS>();
    if (threadIdx.x == GROUPS * WARPGROUP)
      for (int tile = first; tile < tiles; tile += stride) {
        const int row = (tile / N_TILES * CLUSTER + rank) * BM, column = tile % N_TILES * BN;
        for (int k = 0; k < K; k += BK, ring.advance()) {
          const u32 stage = stages + ring.stage * STAGE_BYTES, share = rank * (BN / CLUSTER);
          ring.claim(STAGE_BYTES);
          copy_tile(stage, x, k, row, ring.filled());
          if (CLUSTER == 1) copy_tile(stage + X_BYTES, weight, k, column, ring.filled());
          else copy_tile_to_pair(stage + X_BYTES + share * ROW_BYTES, weight, k, column + share, ring.filled());
        }
      }
    if (CLUSTER > 1) cluster_sync();  // neither block may leave while the other can still signal it
  } else {
    take_registers<GROUPS>();
    const int lane = threadIdx.x % 32, own_rows = ALTERNATE ? 0 : group * SLABS * 64;
    const auto release = [&](u32 barrier) {
      if (lane < CLUSTER) CLUSTER > 1 ? barrier_arrive_at(barrier, lane) : barrier_arrive(barrier);
    };
    if (ALTERNATE) ring.skip(group * K_BLOCKS);
    for (int tile = first + (ALTERNATE ? group * stride : 0); tile < tiles; tile += ALTERNATE ? 2 * stride : stride) {
      const int row = (tile / N_TILES * CLUSTER + rank) * BM + own_rows + threadIdx.x % WARPGROUP / 32 * 16 + lane / 4;
      int about[ROWS] = {};
      if (EPILOGUE != GELU)
        UNROLL for (int r = 0; r < ROWS; ++r) {
          const int4* record = rows + min(row + row_offset(r), frames - 1);
          about[r] = __ldg(EPILOGUE == ROTATE ? &record->y : &record->x);
        }

      float sums[SLABS][BN / 2];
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
      finish(sums, p, row, tile % N_TILES * BN + lane % 4 * 8, frames, about);
    }
    if (CLUSTER > 1) cluster_sync();
  }
}
