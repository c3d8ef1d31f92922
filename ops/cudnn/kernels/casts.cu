// Casts of many tensors between float32 and half precision.
//
//   T  the half-precision type
#include "many.cuh"

constexpr int V = 4, ITEMS = 4;

struct Entry {
  void *to;
  const void *from;
  i64 n;
};

struct Args {
  Table<Entry, 140> table;
};

template <class To, class From> INLINE void cast_chunk(const Args &args) {
  begin();
  i64 chunk;
  const Entry &e = args.table.find(chunk);
  i64 first = (chunk * THREADS * ITEMS + threadIdx.x) * V;
  Pack<From, V> in[ITEMS];
  UNROLLED for (int u = 0; u < ITEMS; u++) {
    i64 i = first + u * THREADS * V;
    in[u] = load_some<V>((const From *)e.from + i, e.n - i);
  }
  UNROLLED for (int u = 0; u < ITEMS; u++) {
    i64 i = first + u * THREADS * V;
    float out[V];
    UNROLLED for (int j = 0; j < V; j++) out[j] = in[u][j];
    store_some((To *)e.to + i, out, e.n - i);
  }
}

KERNEL narrow_all(ARGS Args args) { cast_chunk<T, float>(args); }
KERNEL widen_all(ARGS Args args) { cast_chunk<float, T>(args); }
