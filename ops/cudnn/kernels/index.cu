// Gather and its adjoint.
//
//   T  the element type
//   V  the neighbours that share an index, and are moved together
#include "common.cuh"

struct Args {
  T *listed; // has the index's shape
  const i64 *index;
  T *indexed;
  Fault fault;
  i64 bound, stride; // of the indexed axis
  Loop<3> loop;
  // For the ordered kernel, whose loop leaves out that axis:
  i64 length, listed_stride, index_stride;
};

KERNEL gather(ARGS Args args) {
  begin();
  if (thread_index() >= args.loop.size) return;
  i64 at[3];
  args.loop.locate(thread_index(), at);
  i64 i = args.index[at[1]];
  bool valid = args.fault.allows(Fault::BAD_INDEX, i, args.bound);
  auto missing = [](int) { return narrow<T>(is_float<T> ? not_a_number() : 0); };
  store(args.listed + at[0], valid ? load<V>(args.indexed + at[2] + i * args.stride) : generate<T, V>(missing));
}

// Sums are kept in the wide type.
using W = Wide<T>;

INLINE void add(i64 *to, i64 v) { atomicAdd((u64 *)to, u64(v)); }
template <class A> INLINE void add(A *to, A v) { atomicAdd(to, v); }

KERNEL scatter_add(ARGS Args args) {
  begin();
  if (thread_index() >= args.loop.size) return;
  i64 at[3];
  args.loop.locate(thread_index(), at);
  i64 i = args.index[at[1]];
  if (!args.fault.allows(Fault::BAD_INDEX, i, args.bound)) return;
  W *to = (W *)args.indexed + at[2] + i * args.stride;
  auto p = load<V>(args.listed + at[0]);
  if constexpr (same<W, float> && V == 4 && __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(float(p[0])), "f"(float(p[1])), "f"(float(p[2])), "f"(float(p[3])) : "memory");
  } else {
    UNROLLED for (int j = 0; j < V; j++) add(to + j, p[j]);
  }
}

// Each sum has one owner, which adds in the order of the index. The gridDim.y
// threads on a line, a power of two, share its sums by the index's low bits.
KERNEL scatter_add_ordered(ARGS Args args) {
  begin();
  if (thread_index() >= args.loop.size) return;
  i64 at[3];
  args.loop.locate(thread_index(), at);
  constexpr int AHEAD = 16; // most indices are another thread's, so reading them is all the work
  for (i64 start = 0; start < args.length; start += AHEAD) {
    u32 mine = 0;
    UNROLLED for (int u = 0; u < AHEAD; u++) {
      u32 i = args.index[at[1] + least(start + u, args.length - 1) * args.index_stride];
      mine |= u32((i & (gridDim.y - 1)) == blockIdx.y && start + u < args.length) << u;
    }
    for (; mine; mine &= mine - 1) {
      i64 j = start + __ffs(mine) - 1, i = args.index[at[1] + j * args.index_stride];
      if (!args.fault.allows(Fault::BAD_INDEX, i, args.bound)) continue;
      auto p = load<V>(args.listed + at[0] + j * args.listed_stride);
      UNROLLED for (int k = 0; k < V; k++) ((W *)args.indexed)[at[2] + i * args.stride + k] += p[k];
    }
  }
}
