// Attention within each of a batch's sequences, for heads of 64 channels, by one resident block a multiprocessor.
//
// One warpgroup starts copies, and GROUPS of them take 64 queries each. At this head size the exponentials cost as
// much as the GEMMs, so the two overlap: while one warpgroup takes a softmax, the others use the tensor cores.
// Each starts the scores of a block of keys together with the weighing of the block before.
//
// A sequence's odd keys are taken first, so that only that block needs a mask and the rest lie wholly inside it.
//
// Given: HEADS, GROUPS, BN, STAGES, Out (u16 for halves, u8 for FP8), score(sums, queries, keys, accumulate) and
// weigh(sums, weights, values, accumulate), each for 16 terms of its sum.

constexpr int HEAD_DIM = 64, WIDTH = HEADS * HEAD_DIM;
constexpr int QUERY_BYTES = GROUPS * 64 * ROW_BYTES, KEY_BYTES = BN * ROW_BYTES;
constexpr float TO_LOG2 = 1.4426950409f / 8;  // with the scores' 1 / sqrt(HEAD_DIM)

struct Queries : Tile {
  __device__ Queries(const int4* tiles, int item) : Tile(tiles, item, HEADS) {}
  __device__ int blocks() const { return (length + BN - 1) / BN; }
  __device__ int odd_keys() const { return length - (blocks() - 1) * BN; }
  // A sequence shorter than a block is read with the rows before it. Those after it may hold anything, NaN included.
  __device__ int lead() const { return max(BN - length, 0); }
};

// The running softmax of a thread's two queries. Four neighbouring threads share each.
struct Softmax {
  float peak[2] = {-3e38f, -3e38f}, total[2] = {0, 0}, fade[2];

  // Turns scores into weights, and sets `fade`, by which all that came before must shrink.
  __device__ __forceinline__ void update(float (&scores)[BN / 2]) {
    UNROLL for (int r = 0; r < 2; ++r) {
      float even = scores[2 * r], odd = scores[2 * r + 1];
      UNROLL for (int i = 4 + 2 * r; i < BN / 2; i += 4) even = fmaxf(even, scores[i]), odd = fmaxf(odd, scores[i + 1]);
      float top = fmaxf(even, odd);
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
      top = fmaxf(top * TO_LOG2, peak[r]);
      fade[r] = exp2_fast(peak[r] - top), peak[r] = top, total[r] *= fade[r];
    }
    UNROLL for (int i = 0; i < BN / 2; ++i) {
      scores[i] = exp2_fast(fmaf(scores[i], TO_LOG2, -peak[i / 2 % 2]));
      total[i / 2 % 2] += scores[i];
    }
  }
};

DEVICE void store_pair(u16* to, float a, float b) { *(u32*)to = to_halves(a, b); }
DEVICE void store_pair(u8* to, float a, float b) { *(u16*)to = to_fp8s(a, b); }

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
  } else {
    take_registers<GROUPS>();
    const int lane = threadIdx.x % 32;
    for (int wave = 0; item_of(wave) < items; ++wave, query_ring.advance()) {
      const Queries tile(tiles, item_of(wave));
      if (group >= tile.slabs) {  // nothing to do but keep in step
        query_ring.pass();
        for (int block = tile.blocks(); block; --block, ring.advance()) ring.pass();
        continue;
      }
      const u64 query = describe(queries + query_ring.stage * QUERY_BYTES + group * 64 * ROW_BYTES);
      float scores[BN / 2], attn_out[HEAD_DIM / 2] = {};
      u32 weights[BN / 16][4];
      Softmax softmax;
      u64 values;  // of the block that `weights` belongs to
      u32 in_use;

      const auto start_scores = [&] {
        const u64 key = describe(keys + ring.stage * 2 * KEY_BYTES);
        mma_begin();
        UNROLL for (int i = 0; i < HEAD_DIM / 16; ++i) score(scores, query + 2 * i, key + 2 * i, i);
        mma_commit();
      };
      const auto start_weighing = [&] {
        pin(attn_out), mma_begin();
        UNROLL for (int i = 0; i < BN / 16; ++i) weigh(attn_out, weights[i], values + i * ROW_BYTES, 1);
        mma_commit();
      };
      const auto end_weighing = [&] {
        mma_wait<0>(), pin(attn_out);
        if (lane == 0) barrier_arrive(in_use);
      };
      const auto keep_weights = [&] {
        UNROLL for (int i = 0; i < BN / 4; ++i) weights[i / 4][i % 4] = to_halves(scores[2 * i], scores[2 * i + 1]);
        values = describe(keys + ring.stage * 2 * KEY_BYTES + KEY_BYTES), in_use = ring.freed();
        ring.advance();
      };

      query_ring.await_filled(), ring.await_filled();
      start_scores();
      mma_wait<0>(), pin(scores);
      const int first_key = lane % 4 * 2 - tile.lead();
      UNROLL for (int i = 0; i < BN / 2; ++i)
        if (u32(first_key + i / 4 * 8 + i % 2) >= u32(tile.odd_keys())) scores[i] = -3e38f;
      softmax.update(scores);
      keep_weights();
#pragma unroll 1
      for (int block = tile.blocks(); block > 1; --block) {
        ring.await_filled();
        start_scores();
        start_weighing();
        mma_wait<1>(), pin(scores);
        softmax.update(scores);
        pin(scores);
        end_weighing();
        UNROLL for (int i = 0; i < HEAD_DIM / 2; ++i) attn_out[i] *= softmax.fade[i / 2 % 2];
        keep_weights();
      }
      if (lane == 0) barrier_arrive(query_ring.freed());
      start_weighing();
      end_weighing();

      UNROLL for (int r = 0; r < 2; ++r) {
        float total = softmax.total[r];
        total += __shfl_xor_sync(~0u, total, 1);
        total += __shfl_xor_sync(~0u, total, 2);
        const float factor = __fdividef(gain, total);
        const int position = tile.first + threadIdx.x / 32 * 16 + lane / 4 + 8 * r;
        Out* to = out + (tile.start + position) * WIDTH + tile.channel + lane % 4 * 2;
        if (position < tile.length)
          UNROLL for (int i = 0; i < HEAD_DIM / 8; ++i)
            store_pair(to + 8 * i, attn_out[4 * i + 2 * r] * factor, attn_out[4 * i + 2 * r + 1] * factor);
      }
    }
  }
}
