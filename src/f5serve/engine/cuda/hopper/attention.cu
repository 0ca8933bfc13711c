// Attention within each of a batch's sequences, for heads of 64 channels, by one resident block a multiprocessor.
//
// One warpgroup starts copies, and GROUPS of them take 64 queries each. At this head size the softmax costs as much as
// the GEMMs, so the two overlap: the warpgroups take turns at the tensor cores, and take a softmax in between. A turn
// is the weighing of one block of keys and the scores of the next.
//
// A sequence's odd keys are taken first, so that only that block needs a mask and the rest lie wholly inside it. That
// block is only as many strips wide as they need.
//
// Given: HEADS, GROUPS, BN, STAGES, Out (u16 for halves, u8 for FP8), score(sums, queries, keys, accumulate) for every
// number of strips, and weigh(sums, weights, values, accumulate), each for 16 terms of its sum.

constexpr int WIDTH = HEADS * HEAD_DIM, QUERY_BYTES = GROUPS * 64 * ROW_BYTES, KEY_BYTES = BN * ROW_BYTES;

struct Queries : Tile {
  __device__ Queries(const int4* tiles, int item) : Tile(tiles, item, HEADS) {}
  __device__ int blocks() const { return (length + BN - 1) / BN; }
  __device__ int odd_keys() const { return length - (blocks() - 1) * BN; }
  // A sequence shorter than a block is read with the rows before it. Those after it may hold anything, NaN included.
  __device__ int lead() const { return max(BN - length, 0); }
};

// Calls `use` with room for the scores of the fewest strips that hold `keys`.
template <int COUNT = 1, class Use>
DEVICE void with_strips_for(int keys, Use use) {
  if constexpr (COUNT < STRIPS)
    if (keys > 16 * COUNT) return with_strips_for<COUNT + 1>(keys, use);
  Scores<COUNT> scores;
  use(scores, COUNT);
}

// Among four neighbouring threads: thread q ends with word q of each.
DEVICE void transpose(u32 (&words)[4]) {
  UNROLL for (int step = 1; step <= 2; step *= 2)
    UNROLL for (int i = 0; i < 4; ++i)
      if (!(i & step)) {
        const bool upper = threadIdx.x & step;
        const u32 other = __shfl_xor_sync(~0u, upper ? words[i] : words[i + step], step);
        words[i] = upper ? other : words[i], words[i + step] = upper ? words[i + step] : other;
      }
}

// One head of one frame, of which a thread has two channels in each eight. It stores 16 bytes at a time.
DEVICE void store_head(u16* to, const float (&pairs)[8][2], bool wanted) {
  UNROLL for (int half = 0; half < 2; ++half) {
    u32 w[4];
    UNROLL for (int i = 0; i < 4; ++i) w[i] = to_halves(pairs[4 * half + i][0], pairs[4 * half + i][1]);
    transpose(w);
    store_words(to + 32 * half + threadIdx.x % 4 * 8, {w[0], w[1], w[2], w[3]}, wanted);
  }
}
DEVICE void store_head(u8* to, const float (&pairs)[8][2], bool wanted) {
  u32 w[4];
  UNROLL for (int i = 0; i < 4; ++i)
    w[i] = to_fp8s(pairs[2 * i][0], pairs[2 * i][1]) | u32(to_fp8s(pairs[2 * i + 1][0], pairs[2 * i + 1][1])) << 16;
  transpose(w);
  const uint4 ordered{__byte_perm(w[0], w[1], 0x5410), __byte_perm(w[2], w[3], 0x5410),
                      __byte_perm(w[0], w[1], 0x7632), __byte_perm(w[2], w[3], 0x7632)};
  store_words(to + threadIdx.x % 4 * 16, ordered, wanted);
}

extern "C" __global__ __launch_bounds__((GROUPS + 1) * WARPGROUP, 1) void kernel(
    const __grid_constant__ TensorMap query_map, const __grid_constant__ TensorMap key_map, Out* out,
    const int* counts, const int4* tiles, float gain) {
  const u32 queries = shared_base(), keys = queries + 2 * QUERY_BYTES;  // a stage's values follow its keys
  Ring<2> query_ring{keys + STAGES * 2 * KEY_BYTES};
  Ring<STAGES> ring{query_ring.barriers + Ring<2>::BYTES};
  const int items = __ldg(counts + 1) * HEADS, group = warpgroup();
  if (threadIdx.x == 0) {
    prefetch_map(query_map), prefetch_map(key_map);
    query_ring.init(4 * GROUPS), ring.init(4 * GROUPS), publish_barriers();
  }
  __syncthreads();
  admit_next_kernel();
  prefetch_line(tiles + blockIdx.x / HEADS);
  await_earlier_kernels();

  if (group == GROUPS) {
    yield_registers<GROUPS>();
    if (threadIdx.x == GROUPS * WARPGROUP)
      for (int wave = 0; item_of(wave) < items; ++wave, query_ring.advance()) {
        const Queries tile(tiles, item_of(wave));
        query_ring.claim(QUERY_BYTES);
        copy_tile(queries + query_ring.stage * QUERY_BYTES, query_map, tile.channel, tile.start + tile.first,
                  query_ring.filled());
        for (int block = 0; block < tile.blocks(); ++block, ring.advance()) {
          const int row = tile.start + (block ? tile.odd_keys() + (block - 1) * BN : -tile.lead());
          const u32 stage = keys + ring.stage * 2 * KEY_BYTES;
          ring.claim(2 * KEY_BYTES);
          copy_tile(stage, key_map, WIDTH + tile.channel, row, ring.filled());
          copy_tile(stage + KEY_BYTES, key_map, 2 * WIDTH + tile.channel, row, ring.filled());
        }
      }
    return;
  }

  take_registers<GROUPS>();
  const int lane = threadIdx.x % 32, next_group = (group + 1) % GROUPS;
  if (next_group == 0) give_turn(0);
  for (int wave = 0; item_of(wave) < items; ++wave, query_ring.advance()) {
    const Queries tile(tiles, item_of(wave));
    if (group >= tile.slabs) {  // nothing to do but keep in step
      query_ring.pass();
      for (int block = tile.blocks(); block; --block, ring.advance())
        ring.pass(), await_turn(group), give_turn(next_group);
      continue;
    }
    const u64 query = describe(queries + query_ring.stage * QUERY_BYTES + group * 64 * ROW_BYTES);
    Scores<STRIPS> scores;
    float sums[HEAD_DIM / 2] = {};
    Softmax softmax;
    u32 values, in_use;  // of the block that the weights belong to

    const auto start_weighing = [&](int strips) {
      UNROLL for (int i = 0; i < strips; ++i) weigh(sums, softmax.weights[i], describe(values) + i * ROW_BYTES, 1);
    };
    const auto take_turn = [&](auto& next, int weighed) {
      const u32 stage = keys + ring.stage * 2 * KEY_BYTES;
      ring.await_filled(), await_turn(group);
      if (weighed) pin(sums);
      mma_begin(), start_weighing(weighed);
      UNROLL for (int i = 0; i < HEAD_DIM / 16; ++i) score(next, query + 2 * i, describe(stage) + 2 * i, i);
      mma_commit(), give_turn(next_group);
      mma_wait<0>(), pin(next);
      if (weighed) pin(sums), barrier_arrive(in_use);
      values = stage + KEY_BYTES, in_use = ring.freed();
      ring.advance();
    };

    query_ring.await_filled();
    if (tile.blocks() == 1) {
      take_turn(scores, 0), softmax.begin(scores, tile.lead(), tile.length, 0);
    } else {
      with_strips_for(tile.odd_keys(), [&](auto& odd, int strips) {
        take_turn(odd, 0), softmax.begin(odd, 0, tile.odd_keys(), strips - 1), take_turn(scores, strips);
      });
#pragma unroll 1
      for (int block = tile.blocks() - 1; softmax.update(scores, sums), --block;) take_turn(scores, STRIPS);
    }
    barrier_arrive(query_ring.freed());
    pin(sums), mma_begin(), start_weighing(STRIPS), mma_commit();
    mma_wait<0>(), pin(sums), barrier_arrive(in_use);

    UNROLL for (int r = 0; r < 2; ++r) {
      const float factor = __fdividef(gain, sum_of_four_threads(softmax.total[r]));
      float pairs[8][2];
      UNROLL for (int i = 0; i < 16; ++i) pairs[i / 2][i % 2] = sums[i / 2 * 4 + 2 * r + i % 2] * factor;
      const int position = tile.first + threadIdx.x / 32 * 16 + lane / 4 + 8 * r;
      store_head(out + (tile.start + position) * WIDTH + tile.channel, pairs, position < tile.length);
    }
  }
}
