// The ReLU, its gradient and the sum of two gradients, for an engine that cannot fuse them.
// A thread takes the eight elements of one byte of the mask.
//
//   T  the element type
#include "common.cuh"

using W = Wide<T>;

struct Args {
  T *out;
  const T *in, *addend;
  u8 *mask;
  i64 n;
  bool rectify;

  // read is false past the end.
  INLINE bool read(W (&sum)[8]) const {
    i64 at = thread_index() * 8;
    if (at >= n) return false;
    auto a = load_some<8>(in + at, n - at), b = addend ? load_some<8>(addend + at, n - at) : Pack<T, 8>{};
    UNROLLED for (int j = 0; j < 8; j++) sum[j] = a[j] + b[j];
    return true;
  }

  INLINE void write(const W (&values)[8]) const { store_some(out + thread_index() * 8, values, n - thread_index() * 8); }
};

KERNEL gate(ARGS Args a) {
  begin();
  W v[8];
  if (!a.read(v)) return;
  u32 bits = 0;
  UNROLLED for (int j = 0; j < 8; j++) {
    if (a.rectify && v[j] <= 0) v[j] = 0;
    else bits |= 1 << j;
  }
  a.write(v);
  if (a.mask) a.mask[thread_index()] = bits;
}

KERNEL gate_grad(ARGS Args a) {
  begin();
  W g[8];
  if (!a.read(g)) return;
  u32 bits = a.rectify ? a.mask[thread_index()] : ~0u;
  UNROLLED for (int j = 0; j < 8; j++) if (!(bits >> j & 1)) g[j] = 0;
  a.write(g);
}
