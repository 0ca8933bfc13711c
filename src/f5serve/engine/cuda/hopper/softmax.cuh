// The running softmax of a thread's two queries, over blocks of BN keys. Four neighbouring threads share each query.
//
// Weights are taken against the highest score of the first block. That peak moves only when a weight outgrows the range
// of a half, so most blocks need no maximum, and nothing before them has to shrink.

constexpr int HEAD_DIM = 64;
constexpr float TO_LOG2 = 1.4426950409f / 8;  // with the scores' 1 / sqrt(HEAD_DIM)
constexpr float MOST_WEIGHT = 32768, UNSEEN = -3e38f;
constexpr int STRIPS = BN / 16;  // of 16 keys, of which a thread has four for each query

using Scores = float[BN / 2];

struct Softmax {
  float peak[2], total[2];
  u32 weights[STRIPS][4];

  // Of this block, only the keys from `first` to before `end` count. Strips that have none cost nothing.
  __device__ __forceinline__ void begin(Scores& scores, int first, int end) {
    const auto counts = [&](int strip) { return 16 * strip < end && 16 * strip + 16 > first; };
    peak[0] = peak[1] = UNSEEN;
    UNROLL for (int strip = 0; strip < STRIPS; ++strip)
      if (counts(strip)) {
        if (16 * strip < first || 16 * strip + 16 > end)
          UNROLL for (int i = 8 * strip; i < 8 * strip + 8; ++i) {
            if (u32(i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2 - first) >= u32(end - first)) scores[i] = UNSEEN;
            asm volatile("" : "+f"(scores[i]));  // or every strip would pay for a mask
          }
        raise(peak, scores, strip);
      }
    UNROLL for (int r = 0; r < 2; ++r) peak[r] = peak_of_four_threads(peak[r]), total[r] = 0;
    UNROLL for (int strip = 0; strip < STRIPS; ++strip)
      if (counts(strip)) exponentiate(scores, strip, total);
      else UNROLL for (int i = 0; i < 4; ++i) weights[strip][i] = 0;
  }

  // `sums` are the values weighed so far.
  __device__ __forceinline__ void update(Scores& scores, float (&sums)[HEAD_DIM / 2]) {
    float added[2] = {-0.0f, -0.0f};
    UNROLL for (int strip = 0; strip < STRIPS; ++strip) exponentiate(scores, strip, added);
    if (__builtin_expect(__any_sync(~0u, added[0] > MOST_WEIGHT || added[1] > MOST_WEIGHT), 0)) {
      float top[2] = {UNSEEN, UNSEEN};
      pin(scores);
      UNROLL for (int strip = 0; strip < STRIPS; ++strip) raise(top, scores, strip);
      UNROLL for (int r = 0; r < 2; ++r) {
        top[r] = peak_of_four_threads(top[r]);
        // Each query decides for itself, since a warp's last rows may belong to another sequence.
        if (__ballot_sync(~0u, added[r] > MOST_WEIGHT) >> (threadIdx.x & 28) & 15) {
          const float fade = exp2_fast(peak[r] - top[r]);
          peak[r] = top[r], total[r] *= fade;
          UNROLL for (int i = 2 * r; i < HEAD_DIM / 2; i += 4) sums[i] *= fade, sums[i + 1] *= fade;
        }
        added[r] = -0.0f;
      }
      UNROLL for (int strip = 0; strip < STRIPS; ++strip) exponentiate(scores, strip, added);
    }
    UNROLL for (int r = 0; r < 2; ++r) total[r] += added[r];
  }

 private:
  DEVICE void raise(float (&top)[2], const Scores& scores, int strip) {
    UNROLL for (int i = 8 * strip; i < 8 * strip + 8; i += 2)
      top[i / 2 % 2] = fmaxf(top[i / 2 % 2], fmaxf(scores[i], scores[i + 1]));
  }
  DEVICE float peak_of_four_threads(float top) {
    top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
    return fmaxf(top, __shfl_xor_sync(~0u, top, 2)) * TO_LOG2;
  }
  __device__ __forceinline__ void exponentiate(const Scores& scores, int strip, float (&sum)[2]) {
    UNROLL for (int i = 0; i < 4; ++i) {
      const float even = exp2_fast(fmaf(scores[8 * strip + 2 * i], TO_LOG2, -peak[i % 2]));
      const float odd = exp2_fast(fmaf(scores[8 * strip + 2 * i + 1], TO_LOG2, -peak[i % 2]));
      weights[strip][i] = to_halves(even, odd), sum[i % 2] += even + odd;
    }
  }
};
