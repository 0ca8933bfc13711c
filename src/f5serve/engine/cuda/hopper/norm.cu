// Layer norm and modulation, a warp to a frame. A row lies in the tiles of several GEMM blocks, and for those to
// exchange their sums costs about as much as this launch.
// Given: DIM, SLOT_STRIDE, WARPS, EPS, Out (u16 for halves, u8 for FP8), and RMS: for an RMS norm, whose weights are
// the scales and which has no shifts.

constexpr int PARTS = DIM / 256;

DEVICE float warp_mean(float sum) {
  UNROLL for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  return sum * (1.0f / DIM);
}

extern "C" __global__ __launch_bounds__(32 * WARPS) void kernel(
    const u16* x, Out* out, const u16* scales, const u16* shifts, const int* counts, const int4* rows, float gain) {
  admit_next_kernel();
  // Last frame first: the GEMM before wrote those last and the one after reads the first ones first, so both
  // ends are still in the L2 cache.
  const int row = __ldg(counts) - 1 - int(blockIdx.x * WARPS + threadIdx.x / 32), column = threadIdx.x % 32 * 8;
  const int slot = __ldg(&rows[max(row, 0)].x) * SLOT_STRIDE;
  uint4 scale[PARTS], shift[PARTS];
  UNROLL for (int p = 0; p < PARTS; ++p) {
    scale[p] = __ldg((const uint4*)(scales + slot + 256 * p + column));
    shift[p] = RMS ? uint4{} : __ldg((const uint4*)(shifts + slot + 256 * p + column));
  }
  await_earlier_kernels();
  if (row < 0) return;

  Eight value[PARTS];
  UNROLL for (int p = 0; p < PARTS; ++p)
    value[p] = Eight::from_halves(__ldcg((const uint4*)(x + row * DIM + 256 * p + column)));
  float sum = 0, squares = 0;
  UNROLL for (int i = 0; i < 8 * PARTS; ++i) {
    const float v = value[i / 8].at[i % 8];
    sum += v, squares = fmaf(v, v, squares);
  }
  const float mean = RMS ? 0 : warp_mean(sum), variance = fmaf(-mean, mean, warp_mean(squares));
  const float inverse = rsqrtf(fmaxf(variance, 0) + float(EPS)), offset = -mean * inverse;
  UNROLL for (int p = 0; p < PARTS; ++p) {
    const Eight a = Eight::from_halves(scale[p]), b = Eight::from_halves(shift[p]);
    UNROLL for (int i = 0; i < 8; ++i) {
      float& v = value[p].at[i];
      v = fmaf(fmaf(v, inverse, offset), RMS ? a.at[i] : 1 + a.at[i], b.at[i]);
      if (sizeof(Out) == 1) v *= gain;
    }
    value[p].store(out + row * DIM + 256 * p + column);
  }
}
