// Layer norm and modulation, a warp to a frame.
// Given: DIM, SLOT_STRIDE, WARPS.

constexpr int PARTS = DIM / 256;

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
    shift[p] = __ldg((const uint4*)(shifts + slot + 256 * p + column));
  }
  await_earlier_kernels();
  if (row < 0) return;

  Eight value[PARTS];
  UNROLL for (int p = 0; p < PARTS; ++p)
    value[p] = Eight::from_halves(__ldcg((const uint4*)(x + row * DIM + 256 * p + column)));
  Moments moments = Moments::of(value[0]);
  UNROLL for (int p = 1; p < PARTS; ++p) moments = moments + Moments::of(value[p]);
  const Norm norm = Norm::of(moments.with_lane(4).with_lane(8).with_lane(16), DIM);
  UNROLL for (int p = 0; p < PARTS; ++p)
    norm.modulate(value[p], Eight::from_halves(scale[p]), Eight::from_halves(shift[p]), gain)
        .store(out + row * DIM + 256 * p + column);
}
