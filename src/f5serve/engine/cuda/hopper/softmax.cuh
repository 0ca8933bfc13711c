// The running softmax of a thread's two queries, over blocks of BN keys. Four neighbouring threads share each query.
//
// Weights are taken against the highest score of the first block. That peak moves only when a weight outgrows the range
// of a half, so most blocks need no maximum, and nothing before them has to shrink.

constexpr int HEAD_DIM = 64;
constexpr float TO_LOG2 = 1.4426950409f / 8;  // with the scores' 1 / sqrt(HEAD_DIM)
constexpr float MOST_WEIGHT = 32768;
constexpr int STRIPS = BN / 16;  // of 16 keys, which one instruction weighs

template <int COUNT>  // of strips
using Scores = float[8 * COUNT];

struct Softmax {
  float peak[2], total[2];
  u32 weights[STRIPS][4];

  // Of this block, only `count` keys from `first` on belong to the sequence. They fill its first `whole` strips.
  template <int N>
  __device__ __forceinline__ void begin(float (&scores)[N], int first, int count, int whole) {
    const int key = threadIdx.x % 4 * 2 - first;
    UNROLL for (int i = 0; i < N; ++i)
      if (i >= 8 * whole && u32(key + i / 4 * 8 + i % 2) >= u32(count)) scores[i] = -3e38f;
    UNROLL for (int r = 0; r < 2; ++r) peak[r] = highest(scores, r);
    exponentiate(scores, total);
  }

  // `sums` are the values weighed so far.
  __device__ __forceinline__ void update(Scores<STRIPS>& scores, float (&sums)[HEAD_DIM / 2]) {
    float added[2];
    exponentiate(scores, added);
    if (__builtin_expect(__any_sync(~0u, added[0] > MOST_WEIGHT || added[1] > MOST_WEIGHT), 0)) {
      pin(scores);
      UNROLL for (int r = 0; r < 2; ++r) {
        const float top = highest(scores, r);
        // Each query decides for itself, since a warp's last rows may belong to another sequence.
        if (__ballot_sync(~0u, added[r] > MOST_WEIGHT) >> (threadIdx.x & 28) & 15) {
          const float fade = exp2_fast(peak[r] - top);
          peak[r] = top, total[r] *= fade;
          UNROLL for (int i = 2 * r; i < HEAD_DIM / 2; i += 4) sums[i] *= fade, sums[i + 1] *= fade;
        }
      }
      exponentiate(scores, added);
    }
    UNROLL for (int r = 0; r < 2; ++r) total[r] += added[r];
  }

 private:
  template <int N>
  DEVICE float highest(const float (&scores)[N], int r) {
    float even = scores[2 * r], odd = scores[2 * r + 1];
    UNROLL for (int i = 4 + 2 * r; i < N; i += 4) even = fmaxf(even, scores[i]), odd = fmaxf(odd, scores[i + 1]);
    float top = fmaxf(even, odd);
    top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
    return fmaxf(top, __shfl_xor_sync(~0u, top, 2)) * TO_LOG2;
  }
  template <int N>
  __device__ __forceinline__ void exponentiate(const float (&scores)[N], float (&sum)[2]) {
    UNROLL for (int i = 0; i < N / 2; ++i) {
      const float even = exp2_fast(fmaf(scores[2 * i], TO_LOG2, -peak[i % 2]));
      const float odd = exp2_fast(fmaf(scores[2 * i + 1], TO_LOG2, -peak[i % 2]));
      weights[i / 4][i % 4] = to_halves(even, odd);
      sum[i % 2] = i < 2 ? even + odd : sum[i % 2] + even + odd;
    }
  }
};
