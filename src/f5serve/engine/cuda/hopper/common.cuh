// Thin wrappers over the PTX that the kernels share. NVRTC has no standard headers, so nothing is included.
// Given: HALF, which is "f16" or "bf16". A half, or a u16, is a number of that type.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define DEVICE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")

struct alignas(64) TensorMap { u64 opaque[16]; };

constexpr int WARPGROUP = 128;  // threads
constexpr int ROW_BYTES = 128;  // of every tile in shared memory: the width of its swizzle

// ---- Overlap with the neighbouring kernels

// The next kernel may start to set itself up.
DEVICE void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
// Must precede any use of memory that an earlier kernel reads or writes.
DEVICE void await_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// ---- Shared memory and its barriers

// The start of dynamic shared memory, aligned for the swizzle.
DEVICE u32 shared_base() {
  extern __shared__ u8 shared[];
  return (u32(__cvta_generic_to_shared(shared)) + 1023) & ~1023u;
}

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}
DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Once for a warp. After a branch, the compiler would no longer trust the warp to agree on its addresses.
DEVICE void barrier_arrive(u32 barrier) {
  asm volatile("{ .reg .pred p; setp.eq.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
               ::"r"(barrier), "r"(threadIdx.x % 32) : "memory");
}
DEVICE void barrier_arrive_at(u32 barrier, u32 block_in_cluster) {
  asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
               "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier), "r"(block_in_cluster) : "memory");
}
DEVICE void barrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
               "@!done bra AGAIN; }" ::"r"(barrier), "r"(parity) : "memory");
}
DEVICE void cluster_sync() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

DEVICE void sync_warpgroup(int group) { asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory"); }
// One warpgroup waits for its turn, which one other gives it.
DEVICE void await_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }
DEVICE void give_turn(int group) { asm volatile("bar.arrive %0, 256;" ::"r"(1 + group) : "memory"); }

// A place in a ring of buffers. Each buffer has two barriers: the copy engine fills it and its readers free it.
template <int STAGES>
struct Ring {
  u32 barriers, stage = 0, parity = 0;
  static constexpr int BYTES = 16 * STAGES;

  __device__ void init(u32 readers) const {
    for (int i = 0; i < STAGES; ++i) barrier_init(barriers + 16 * i, 1), barrier_init(barriers + 16 * i + 8, readers);
  }
  __device__ u32 filled() const { return barriers + 16 * stage; }
  __device__ u32 freed() const { return filled() + 8; }
  __device__ void await_filled() const { barrier_wait(filled(), parity); }
  __device__ void claim(u32 bytes) const { barrier_wait(freed(), parity ^ 1), barrier_expect(filled(), bytes); }
  // For a warp that has no use for the buffer.
  __device__ void pass() const { await_filled(), __syncwarp(), barrier_arrive(freed()); }
  __device__ void advance() { if (++stage == STAGES) stage = 0, parity ^= 1; }
  __device__ void skip(u32 count) { stage += count, parity ^= stage / STAGES & 1, stage %= STAGES; }
};

// ---- The copy engine

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }
DEVICE void prefetch_line(const void* from) { asm volatile("prefetch.global.L1 [%0];" ::"l"(from)); }
DEVICE void copy_tile(u32 to, const TensorMap& map, int column, int row, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier) : "memory");
}
// To the same place in both blocks of a cluster.
DEVICE void copy_tile_to_pair(u32 to, const TensorMap& map, int column, int row, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(u16(3)) : "memory");
}

// ---- Tensor cores

// A swizzled tile whose groups of eight rows lie 1,024 bytes apart. Adding n moves its start by 16 n bytes.
DEVICE u64 describe(u32 tile) { return (tile & 0x3FFFF) >> 4 | 64ull << 16 | 64ull << 32 | 1ull << 62; }
DEVICE void mma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void mma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }
// Stops the compiler from moving uses of registers across a wait for the GEMM that owns them.
template <int N>
DEVICE void pin(float (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

// The warpgroup that only starts copies hands its registers to those that compute.
template <int GROUPS>
DEVICE void yield_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 40 : 32)); }
template <int GROUPS>
DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 232 : 160)); }
DEVICE int warpgroup() { return __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0); }

// ---- Work by sequence

// Work comes slowest first, so the blocks take each wave of it in the opposite order to the one before.
DEVICE int item_of(int wave) { return wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x); }

// Some slabs of 64 frames from one sequence, and one of its `parts` of 64 channels.
struct Tile {
  int start, length, first, slabs, channel;

  __device__ Tile(const int4* tiles, int item, int parts) {
    const int4 record = __ldg(tiles + item / parts);
    start = record.x, length = record.y, first = record.z, slabs = record.w, channel = item % parts * 64;
  }
};

// ---- Numbers

DEVICE float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float sum_of_four_threads(float x) {
  x += __shfl_xor_sync(~0u, x, 1);
  return x + __shfl_xor_sync(~0u, x, 2);
}
DEVICE u32 to_halves(float low, float high) {
  u32 pair;
  asm("cvt.rn." HALF "x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
DEVICE u16 to_fp8s(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}

// Predicated, since a branch would keep later loads from starting early.
DEVICE void store_words(void* to, uint4 h, bool wanted) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1, %2, %3, %4}; }"
               ::"l"(to), "r"(h.x), "r"(h.y), "r"(h.z), "r"(h.w), "r"(u32(wanted)));
}

// Eight neighbouring channels of one frame: what a thread loads or stores at once.
struct Eight {
  float at[8];

  DEVICE Eight from_halves(uint4 packed) {
    const u32 pairs[4] = {packed.x, packed.y, packed.z, packed.w};
    Eight eight;
    UNROLL for (int i = 0; i < 4; ++i)
      asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32." HALF " %0, low; cvt.f32." HALF " %1, high; }"
          : "=f"(eight.at[2 * i]), "=f"(eight.at[2 * i + 1]) : "r"(pairs[i]));
    return eight;
  }
  // These two read memory that no kernel of the step writes.
  DEVICE Eight constant(const u16* from) { return from_halves(__ldg((const uint4*)from)); }
  DEVICE Eight constant(const float* from) {
    const float4 a = __ldg((const float4*)from), b = __ldg((const float4*)from + 1);
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
  }
  __device__ uint4 halves() const {
    return {to_halves(at[0], at[1]), to_halves(at[2], at[3]), to_halves(at[4], at[5]), to_halves(at[6], at[7])};
  }
  __device__ void store(u16* to, bool wanted = true) const { store_words(to, halves(), wanted); }
  __device__ void add_to(u16* to, bool wanted) const {
    const uint4 h = halves();
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p red.global.add.noftz.v4." HALF "x2 [%0], {%1, %2, %3, %4}; }"
                 ::"l"(to), "r"(h.x), "r"(h.y), "r"(h.z), "r"(h.w), "r"(u32(wanted)));
  }
  __device__ void store(u8* to, bool wanted = true) const {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.b32 [%0], {%1, %2}; }"
                 ::"l"(to), "r"(to_fp8s(at[0], at[1]) | u32(to_fp8s(at[2], at[3])) << 16),
                   "r"(to_fp8s(at[4], at[5]) | u32(to_fp8s(at[6], at[7])) << 16), "r"(u32(wanted)));
  }
};
