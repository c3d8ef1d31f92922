// Element-wise functions.
//
//   T, OUT, THIRD  the types of operands a and b, of the result, and of operand c
//   ARITY          the number of operands
//   FORMULA        the result, from a, b, c, the scalars p and q, and the place i
//   V              the elements in one access, or 0 for the tiled kernel
#include "formulas.cuh"

using W = Wide<T>;

struct Args {
  OUT *out;
  const T *a, *b;
  const THIRD *c;
  double p, q;
  i64 whole_p, whole_q;
  i64 length;   // of the innermost axis, in elements
  Loop<4> loop; // over accesses; for the tiled kernel, over tiles
  i64 breadth;  // of the tiled kernel's second axis
};

INLINE auto apply(const Args &args, W a, W b, Wide<THIRD> c, i64 i) {
  [[maybe_unused]] W p = is_float<T> ? W(args.p) : W(args.whole_p), q = is_float<T> ? W(args.q) : W(args.whole_q);
  return FORMULA;
}

using Result = decltype(apply(*(Args *)nullptr, 0, 0, 0, 0));

#if V > 0

constexpr int ITEMS = V == 1 ? 4 : 2; // accesses in flight for each thread

// fetch reads one access of an operand that is dense or constant along it.
template <class E> INLINE Pack<E, V> fetch(const E *at, i64 stride, i64 n) {
  if (V == 1) return load<V>(at);
  return stride != 0 ? load_some<V>(at, n) : generate<E, V>([&](int) { return *at; });
}

KERNEL map(ARGS Args args) {
  begin();
  const Loop<4> &loop = args.loop;
  Pack<T, V> a[ITEMS] = {}, b[ITEMS] = {};
  Pack<THIRD, V> c[ITEMS] = {};
  i64 at[ITEMS][4], first = i64(blockIdx.x) * THREADS * ITEMS + threadIdx.x;
  // Only a loop of one axis ends in part of an access.
  auto left = [&](i64 i) { return loop.rank == 1 ? args.length - i * V : V; };

  UNROLLED for (int u = 0; u < ITEMS; u++) {
    i64 i = first + u * THREADS;
    if (i >= loop.size) break;
    loop.locate(i, at[u]);
    if (ARITY > 0) a[u] = fetch(args.a + at[u][1], loop.strides[0][1], left(i));
    if (ARITY > 1) b[u] = fetch(args.b + at[u][2], loop.strides[0][2], left(i));
    if (ARITY > 2) c[u] = fetch(args.c + at[u][3], loop.strides[0][3], left(i));
  }
  UNROLLED for (int u = 0; u < ITEMS; u++) {
    i64 i = first + u * THREADS;
    if (i >= loop.size) break;
    Result out[V];
    UNROLLED for (int j = 0; j < V; j++) out[j] = apply(args, a[u][j], b[u][j], c[u][j], i * V + j);
    store_some(args.out + at[u][0], out, left(i));
  }
}

#else

// The tiled kernel serves operands laid out otherwise than the result. A block takes
// a square of the loop's first two axes, and turns in shared memory each operand
// that runs along the second, so that every access is coalesced.
constexpr int TILE = 64, ROWS = THREADS / TILE, ITEMS = TILE / ROWS;

// Operands of every type take turns in one tile: two would not fit.
__shared__ u64 memory[TILE * (TILE + 1) * sizeof(T) / 8];

template <class E>
INLINE void fetch(Wide<E> (&values)[ITEMS], const E *corner, i64 along, i64 across, int length, int breadth) {
  auto tile = (E(*)[TILE + 1])memory;
  int x = threadIdx.x % TILE, y = threadIdx.x / TILE;
  bool turn = across != 0 && across < along;
  E read[ITEMS] = {};
  UNROLLED for (int u = 0; u < ITEMS; u++) {
    int i = turn ? y + u * ROWS : x, j = turn ? x : y + u * ROWS;
    if (i < length && j < breadth) read[u] = corner[i * along + j * across];
  }
  if (turn) {
    UNROLLED for (int u = 0; u < ITEMS; u++) tile[y + u * ROWS][x] = read[u];
    __syncthreads();
    UNROLLED for (int u = 0; u < ITEMS; u++) read[u] = tile[x][y + u * ROWS];
    __syncthreads();
  }
  UNROLLED for (int u = 0; u < ITEMS; u++) values[u] = widen(read[u]);
}

KERNEL map(ARGS Args args) {
  begin();
  const Loop<4> &loop = args.loop;
  i64 at[4], tile = blockIdx.x;
  loop.locate(tile, at);
  int length = least<i64>(TILE, args.length - loop.shape[0].split(tile) * TILE);
  int breadth = least<i64>(TILE, args.breadth - loop.shape[1].split(tile) * TILE);
  auto step = [&](int axis, int k) { return loop.strides[axis][k] / TILE; };

  W a[ITEMS] = {}, b[ITEMS] = {};
  Wide<THIRD> c[ITEMS] = {};
  if (ARITY > 0) fetch(a, args.a + at[1], step(0, 1), step(1, 1), length, breadth);
  if (ARITY > 1) fetch(b, args.b + at[2], step(0, 2), step(1, 2), length, breadth);
  if (ARITY > 2) fetch(c, args.c + at[3], step(0, 3), step(1, 3), length, breadth);
  UNROLLED for (int u = 0; u < ITEMS; u++) {
    int i = threadIdx.x % TILE, j = threadIdx.x / TILE + u * ROWS;
    if (i < length && j < breadth) args.out[at[0] + i * step(0, 0) + j * step(1, 0)] = narrow<OUT>(apply(args, a[u], b[u], c[u], 0));
  }
}

#endif
