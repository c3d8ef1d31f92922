// Random numbers and dropout.
//
//   T  the element type
#include "philox.cuh"

using W = Wide<T>;

struct Args {
  T *y;
  const T *x;
  Stream *stream;
  Stream *before; // if not null, receives the stream as it was
  u32 *ticket;
  i64 n, advance;
  double p, q;
  bool normal;
};

// draw writes what f makes of each four uniforms and their place, and then
// advances the stream, once every block has read it.
template <class F> INLINE void draw(const Args &args, F f) {
  begin();
  Stream stream = *args.stream;
  for (i64 i = thread_index(); 4 * i < args.n; i += i64(gridDim.x) * THREADS) {
    W values[4];
    uniforms(values, stream.seed, stream.offset + i);
    f(values, 4 * i);
    store_some(args.y + 4 * i, values, args.n - 4 * i);
  }
  if (args.advance == 0 || !last_of(gridDim.x, args.ticket) || threadIdx.x > 0) return;
  if (args.before) *args.before = stream;
  args.stream->offset = stream.offset + args.advance;
}

KERNEL random_fill(ARGS Args args) {
  draw(args, [&](W (&v)[4], i64) {
    UNROLLED for (int j = 0; j < 4; j += 2) if (args.normal) {
      W radius = sqrt(-2 * log(1 - v[j])), turn = 2 * v[j + 1];
      v[j] = radius * cospi(turn), v[j + 1] = radius * sinpi(turn);
    }
    UNROLLED for (int j = 0; j < 4; j++) v[j] = W(args.p) + W(args.q) * v[j];
  });
}

// An element is dropped below p, and otherwise multiplied by q.
KERNEL dropout(ARGS Args args) {
  draw(args, [&](W (&v)[4], i64 i) {
    auto x = load_some<4>(args.x + i, args.n - i);
    UNROLLED for (int j = 0; j < 4; j++) v[j] = v[j] < W(args.p) ? 0 : x[j] * W(args.q);
  });
}
