// BatchNorm's forward pass; batchnorm.cuh lists the macros.
#include "batchnorm.cuh"
#include "running.cuh"

struct Args {
  Norm norm;
  T *y;
  W *variance;
  double eps;
  Running<W> running;
};

// The sums are taken about a typical value of each channel, so that a large mean
// costs the variance no accuracy. It is the median of three far apart, which no
// single outlier can move.
template <int N> INLINE void typical(const Norm &norm, i64 c, W (&value)[N]) {
  auto sample = [&](int where) { return load<N>(norm.x + norm.offset(norm.rows * where >> 10, c)); };
  auto p = sample(173), q = sample(541), r = sample(877);
  UNROLLED for (int k = 0; k < N; k++) value[k] = most(least(p[k], q[k]), least(most(p[k], q[k]), r[k]));
}

INLINE void put_bits(u8 *mask, i64 offset, u32 bits) {
  if (V == 8) mask[offset >> 3] = bits;
  else atomicOr((u32 *)mask + (offset >> 5), bits << (offset & 31)); // into zeros
}

SOLE_KERNEL batchnorm_forward(ARGS Args args) {
  begin();
  const Norm &norm = args.norm;
  Walk walk(norm);
  Meeting meeting(norm);
  // Besides its walk, thread i looks after the block's channel i.
  i64 c = i64(blockIdx.x) * WIDTH + threadIdx.x;
  bool keeper = threadIdx.x < WIDTH && c < norm.channels;
  W scale = keeper ? norm.scale_of(c) : 0, bias = keeper ? norm.bias_of(c) : 0;
  Moments<W> running = keeper ? args.running.read(c) : Moments<W>{}, used = running;

  if (norm.training) {
    W shift[OWN] = {}, centre[1] = {}, sums[2][OWN] = {}, totals[2] = {};
    walk.out<Vector>(
        [&] { typical(norm, walk.channel, shift); },
        [&](Vector &x, int step) { x = load<V>(norm.x + walk.offset(step)); },
        [&](Vector &x, int step) {
          if (walk.stashes(step)) walk.stash(step) = x;
          UNROLLED for (int j = 0; j < V; j++) {
            W d = x[j] - shift[j % OWN];
            sums[0][j % OWN] += d, sums[1][j % OWN] += d * d;
          }
        });
    if (keeper) typical(norm, c, centre);
    add_up(norm, meeting, sums, totals);
    W drift = totals[0] * W(norm.share);
    used = {centre[0] + drift, most<W>(totals[1] * W(norm.share) - drift * drift, 0)};
  }
  W inv_std = 1 / sqrt(used.variance + W(args.eps));

  if (args.y) {
    struct Item { Vector x, residual; };
    W own[3][OWN];
    hand_out(walk, {used.mean, scale * inv_std, bias}, own);
    walk.back<Item>(
        [&](Item &item, int step) {
          item.x = walk.stashes(step) ? walk.stash(step) : load<V, LAST>(norm.x + walk.offset(step));
          if (RESIDUAL) item.residual = load<V, LAST>(norm.residual + walk.offset(step));
        },
        [&](Item &item, int step) {
          W y[V];
          u32 bits = 0;
          UNROLLED for (int j = 0; j < V; j++) {
            W v = normalize(item.x[j], own[0][j % OWN], own[1][j % OWN], own[2][j % OWN]);
            if (RESIDUAL) v += item.residual[j];
            if constexpr (CURVE) v = curve(v, 0);
            bits |= u32(norm.passes(v)) << j;
            y[j] = ACT == NONE ? v : ACT == RELU ? (v <= 0 ? 0 : v) : rectify<W>(v, norm.slope, norm.top);
          }
          store(args.y + walk.offset(step), y);
          if (MASK) put_bits(norm.mask, walk.offset(step), bits);
        });
  }

  if (blockIdx.y > 0) return;
  if (keeper) {
    if (norm.mean) norm.mean[c] = used.mean;
    if (norm.inv_std) norm.inv_std[c] = inv_std;
    if (args.variance) args.variance[c] = used.variance;
    if (norm.training) args.running.update(c, running, used);
  }
  if (norm.training) args.running.advance();
}
