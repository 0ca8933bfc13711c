// A position convolution with groups of 64 channels, then Mish, by one resident block a multiprocessor.
//
// One warpgroup streams the taps' weights, and GROUPS of them take 64 frames each. A warpgroup loads its frames once,
// with those within reach and zeros beyond the sequence's ends. Each tap is then a GEMM that starts a row later.
//
// Given: DIM, TAPS, REACH (frames back), GROUPS, STAGES, WINDOW_ROWS, ADDS (to what the output holds), and
// mma(sums, a, b, accumulate) for 16 input channels.

constexpr int PARTS = DIM / 64, TAP_BYTES = 64 * ROW_BYTES;
constexpr int WINDOW_BYTES = WINDOW_ROWS * ROW_BYTES, LOADS = WINDOW_BYTES / 16 / WARPGROUP;
static_assert(63 + TAPS <= WINDOW_ROWS);

DEVICE float mish(float x) {
  float grown = exp2_fast(fminf(x, 20) * 1.4426950409f);
  grown *= grown + 2;
  return x * __fdividef(grown, grown + 2);  // tanh(softplus(x)), with one exponential
}

DEVICE void load_window(u32 window, const u16* x, const Tile& tile, int first, int group) {
  const int row = threadIdx.x % WARPGROUP / 8, piece = threadIdx.x % 8;
  uint4 values[LOADS] = {};
  UNROLL for (int i = 0; i < LOADS; ++i)
    if (const int position = first - REACH + row + 16 * i; u32(position) < u32(tile.length))
      values[i] = __ldcg((const uint4*)(x + (tile.start + position) * DIM + tile.channel) + piece);
  sync_warpgroup(group);  // every warp has done with the last window
  UNROLL for (int i = 0; i < LOADS; ++i) {
    const u32 to = window + (row + 16 * i) * ROW_BYTES + (piece ^ row % 8) * 16;  // swizzled
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                 ::"r"(to), "r"(values[i].x), "r"(values[i].y), "r"(values[i].z), "r"(values[i].w) : "memory");
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  sync_warpgroup(group);
}

extern "C" __global__ __launch_bounds__((GROUPS + 1) * WARPGROUP, 1) void kernel(
    const u16* x, const __grid_constant__ TensorMap weight, const float* bias, u16* out, const int* counts,
    const int4* tiles) {
  const u32 windows = shared_base(), taps = windows + GROUPS * WINDOW_BYTES;
  Ring<STAGES> ring{taps + STAGES * TAP_BYTES};
  const int items = __ldg(counts + 1) * PARTS, group = warpgroup(), lane = threadIdx.x % 32;
  if (threadIdx.x == 0) prefetch_map(weight), ring.init(4 * GROUPS), publish_barriers();
  __syncthreads();
  admit_next_kernel();

  if (group == GROUPS) {
    if (threadIdx.x == GROUPS * WARPGROUP)
      for (int wave = 0; item_of(wave) < items; ++wave)
        for (int tap = 0; tap < TAPS; ++tap, ring.advance()) {
          ring.claim(TAP_BYTES);
          copy_tile(taps + ring.stage * TAP_BYTES, weight, 0, (item_of(wave) % PARTS * TAPS + tap) * 64, ring.filled());
        }
    return;
  }
  await_earlier_kernels();
  for (int wave = 0; item_of(wave) < items; ++wave) {
    const Tile tile(tiles, item_of(wave), PARTS);
    if (group >= tile.slabs) {
      for (int tap = 0; tap < TAPS; ++tap, ring.advance()) ring.pass();
      continue;
    }
    const int first = tile.first + 64 * group, column = tile.channel + lane % 4 * 2;
    const u32 window = windows + group * WINDOW_BYTES;
    float sums[32];
    UNROLL for (int i = 0; i < 32; ++i) sums[i] = __ldg(bias + column + i / 4 * 8 + i % 2);
    load_window(window, x, tile, first, group);

    u32 in_use = 0;
    pin(sums);
#pragma unroll 1
    for (int tap = 0; tap < TAPS; ++tap, ring.advance()) {
      // The swizzle follows the address, so a tile may start at any row.
      const u64 a = describe(window + tap * ROW_BYTES), b = describe(taps + ring.stage * TAP_BYTES);
      ring.await_filled();
      mma_begin();
      UNROLL for (int i = 0; i < 4; ++i) mma(sums, a + 2 * i, b + 2 * i, 1);
      mma_commit();
      mma_wait<1>();
      if (tap) barrier_arrive(in_use);
      in_use = ring.freed();
    }
    mma_wait<0>(), pin(sums);
    barrier_arrive(in_use);

    UNROLL for (int r = 0; r < 2; ++r) {
      const int position = first + threadIdx.x % WARPGROUP / 32 * 16 + lane / 4 + 8 * r;
      if (position < tile.length)
        UNROLL for (int i = 0; i < 8; ++i) {
          u32* to = (u32*)(out + (tile.start + position) * DIM + column + 8 * i);
          const u32 pair = to_halves(mish(sums[4 * i + 2 * r]), mish(sums[4 * i + 2 * r + 1]));
          if (ADDS) asm volatile("red.global.add.noftz." HALF "x2 [%0], %1;" ::"l"(to), "r"(pair));
          else *to = pair;
        }
    }
  }
}
