// What becomes of a GEMM's tile.
//
// The weight's rows are shuffled within each 32, so that a thread's accumulators are eight neighbouring channels and
// go straight to global memory.
//
// Given: N, BN, GROUPS, SLABS (of 64 rows, in a warpgroup), EPILOGUE and its names, SLOT_STRIDE, ROTATED, and
// In and Out (u16 for halves, u8 for FP8).

constexpr int HEAD_DIM = 64;

struct Operands {
  const float *bias, *scale, *rates;
  const u16* gates;
  Out* out;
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

using Sums = float[SLABS][BN / 2];

// A thread's share of a tile.
struct Share {
  const Operands& p;
  int row, column, frames;
  int about[ROWS];  // each row's position, or its modulation slot
  Eight cos_sin[2][ROWS];  // a head is two chunks wide, so every other chunk rotates by the same angles

  __device__ bool inside(int c) const { return N % BN == 0 || column + 32 * c < N; }
  __device__ int column_of(int c) const { return inside(c) ? column + 32 * c : 0; }
  __device__ bool wanted(int r, int c) const { return inside(c) && row + row_offset(r) < frames; }
  __device__ int place(int r, int c) const { return (row + row_offset(r)) * N + column + 32 * c; }

  // Between two steps the weights push these vectors out of the L2 cache. Each lane asks for a line of them.
  __device__ void prefetch() const {
    const int n = min(column + 32 * int(threadIdx.x % 32 / 4), N - 1), at = about[ROWS - 1] * SLOT_STRIDE + n;
    if (threadIdx.x % 32 / 4 >= CHUNKS) return;
    prefetch_line(p.bias + n);
    if (sizeof(In) == 1) prefetch_line(p.scale + n);
    if (EPILOGUE == GATE) prefetch_line(p.gates + at);
  }

  // This is quicker than reading them from a table.
  __device__ __forceinline__ void find_angles(int half) {
    constexpr float ROUNDS = 12582912, TURN = 6.2831854820f, TURN_REST = -1.7484556e-7f;
    const float4 four = __ldg((const float4*)(p.rates + (column + 32 * half) % HEAD_DIM / 2));
    const float rates[4] = {four.x, four.y, four.z, four.w};
    UNROLL for (int r = 0; r < ROWS; ++r)
      UNROLL for (int i = 0; i < 4; ++i) {
        const float angle = float(about[r]) * rates[i], turns = ROUNDS - fmaf(angle, 1 / TURN, ROUNDS);
        const float rest = fmaf(turns, TURN_REST, fmaf(turns, TURN, angle));
        cos_sin[half][r].at[2 * i] = __cosf(rest), cos_sin[half][r].at[2 * i + 1] = __sinf(rest);
      }
  }

  __device__ __forceinline__ Eight result(const Sums& sums, int r, int c) const {
    const int n = column_of(c);
    const Eight bias = Eight::constant(p.bias + n), scale = sizeof(In) == 1 ? Eight::constant(p.scale + n) : Eight{};
    const Eight gate = EPILOGUE == GATE ? Eight::constant(p.gates + about[r] * SLOT_STRIDE + n) : Eight{};
    Eight y;
    UNROLL for (int i = 0; i < 8; ++i) {
      const float sum = sums[r / 2][16 * c + i / 2 * 4 + r % 2 * 2 + i % 2];
      y.at[i] = sizeof(In) == 1 ? fmaf(sum, scale.at[i], bias.at[i]) : sum + bias.at[i];
      if (EPILOGUE == GELU) y.at[i] = gelu(y.at[i], sizeof(Out) == 1 ? p.gain : 1);
      if (EPILOGUE == GATE) y.at[i] *= gate.at[i];
    }
    if (EPILOGUE == ROTATE) {
      const bool rotated = n < N / 3 * 2 && (ROTATED == N / 3 || n % (N / 3) < ROTATED);
      const Eight& angles = cos_sin[c % 2][r];
      UNROLL for (int i = 0; i < 8; i += 2) rotate(y.at[i], y.at[i + 1], angles.at[i], angles.at[i + 1], rotated);
    }
    return y;
  }

  // There is time to find the angles before the GEMM, if there are registers to keep them.
  static constexpr bool ANGLES_AHEAD = SLABS == 1 && (GROUPS == 2 || BN <= 128);
  __device__ __forceinline__ void prepare() {
    if (EPILOGUE == ROTATE && ANGLES_AHEAD && column < N / 3 * 2) {
      find_angles(0), find_angles(1);
      UNROLL for (int i = 0; i < 2 * ROWS; ++i) pin(cos_sin[i % 2][i / 2].at);
    }
  }

  __device__ __forceinline__ void finish(const Sums& sums) {
    UNROLL for (int half = 0; half < 2; ++half) {
      if (EPILOGUE == ROTATE && !ANGLES_AHEAD && column < N / 3 * 2) find_angles(half);
      UNROLL for (int c = half; c < CHUNKS; c += 2)
        UNROLL for (int r = 0; r < ROWS; ++r)
          if (EPILOGUE == GATE) result(sums, r, c).add_to((u16*)p.out + place(r, c), wanted(r, c));
          else result(sums, r, c).store(p.out + place(r, c), wanted(r, c));
    }
  }
};
