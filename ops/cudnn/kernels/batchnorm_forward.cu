// BatchNorm's forward pass; batchnorm.cuh and batchnorm_walk.cuh list the macros.
#include "batchnorm_walk.cuh"

struct Args {
  WalkedNorm norm;
  T *y;
  i64 y_pitch;
  W *variance;
  double eps;
  Running<W> running;
};

template <int N> INLINE void typical(const WalkedNorm &norm, i64 c, W (&value)[N]) {
  auto sample = [&](int where) {
    i64 row = norm.rows * where >> 10;
    return load<N>(norm.x + (BANDS ? row * norm.pitch + c : norm.offset(row, c)));
  };
  auto p = sample(173), q = sample(541), r = sample(877);
  UNROLLED for (int k = 0; k < N; k++) value[k] = median(p[k], q[k], r[k]);
}

INLINE void put_bits(u8 *mask, i64 offset, u32 bits) {
  if (V == 8) mask[offset >> 3] = bits;
  else atomicOr((u32 *)mask + (offset >> 5), bits << (offset & 31)); // into zeros
}

SOLE_KERNEL batchnorm_forward(ARGS Args args) {
  begin();
  const WalkedNorm &norm = args.norm;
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
        [&](Vector &x, int step) { x = load<V>(walk.x(step)); },
        [&](Vector &x, int step) {
          if (walk.stashes(step)) walk.stash(step) = x;
          UNROLLED for (int j = 0; j < V; j++) {
            W d = x[j] - shift[j % OWN];
            sums[0][j % OWN] += d, sums[1][j % OWN] += d * d;
          }
        });
    if (keeper) typical(norm, c, centre);
    add_up(norm, meeting, sums, totals);
    used = moments(norm, centre[0], totals);
  }
  W inv_std = 1 / sqrt(used.variance + W(args.eps));

  if (args.y) {
    struct Item { Vector x, residual; };
    W own[3][OWN];
    hand_out(walk, {used.mean, scale * inv_std, bias}, own);
    walk.back<Item>(
        [&](Item &item, int step) {
          item.x = walk.stashes(step) ? walk.stash(step) : load<V, LAST>(walk.x(step));
          if (RESIDUAL) item.residual = load<V, LAST>(norm.residual + walk.offset(step));
        },
        [&](Item &item, int step) {
          W y[V];
          UNROLLED for (int j = 0; j < V; j++) y[j] = normalize(item.x[j], own[0][j % OWN], own[1][j % OWN], own[2][j % OWN]);
          u32 bits = norm.activate(y, item.residual);
          store(args.y + walk.offset(step, args.y_pitch), y);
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
