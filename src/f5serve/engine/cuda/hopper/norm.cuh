// The arithmetic of a layer norm with modulation. Its own kernel and a GEMM's epilogue share it, to give the same bits.
//
// A row's moments are summed over each 32 columns, then over every eighth of those in turn, and then pairwise.
//
// Given: EPS, and Out (u16 for halves, u8 for FP8).

struct Moments {
  float sum, squares;

  // Of the 32 columns that four neighbouring threads hold.
  DEVICE Moments of(const Eight& x) {
    Moments own{x.at[0], x.at[0] * x.at[0]};
    UNROLL for (int i = 1; i < 8; ++i) own.sum += x.at[i], own.squares = fmaf(x.at[i], x.at[i], own.squares);
    return own.with_lane(1).with_lane(2);
  }
  __device__ Moments operator+(Moments other) const { return {sum + other.sum, squares + other.squares}; }
  __device__ Moments with_lane(int flip) const {
    return *this + Moments{__shfl_xor_sync(~0u, sum, flip), __shfl_xor_sync(~0u, squares, flip)};
  }
};

struct Norm {
  float inverse, offset;

  DEVICE Norm of(Moments row, int width) {
    const float mean = row.sum * (1.0f / width), variance = fmaf(-mean, mean, row.squares * (1.0f / width));
    const float inverse = rsqrtf(fmaxf(variance, 0) + float(EPS));
    return {inverse, -mean * inverse};
  }
  __device__ Eight modulate(Eight x, const Eight& scale, const Eight& shift, float gain) const {
    UNROLL for (int i = 0; i < 8; ++i) {
      x.at[i] = fmaf(fmaf(x.at[i], inverse, offset), 1 + scale.at[i], shift.at[i]);
      if (sizeof(Out) == 1) x.at[i] *= gain;
    }
    return x;
  }
};
