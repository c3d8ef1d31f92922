// BatchNorm's backward pass. Besides the macros that batchnorm.cuh and batchnorm_walk.cuh list:
//
//   ADDEND  whether a tensor is added to dx
//   RELAY   whether the first pass writes the residual's gradient, which the second
//           then reads in place of dy, the second gradient and the mask
//
// Between the passes that gradient is held as a T, just as it would be between
// separate kernels. The sums take it before that rounding.
#include "batchnorm_walk.cuh"

struct Args {
  WalkedNorm norm;
  const T *dy, *dy2, *addend;
  i64 dy_pitch, addend_pitch;
  T *dx, *dresidual;
  W *dscale, *dbias;
  const W *total; // if not null, dscale and dbias are given, as sums of so many values
};

struct Item : Incoming { Vector x, addend; };

SOLE_KERNEL batchnorm_backward(ARGS Args args) {
  begin();
  const WalkedNorm &norm = args.norm;
  Walk walk(norm);
  Meeting meeting(norm);
  W mean[OWN] = {}, gain[OWN] = {}, bias[OWN] = {};
  auto prepare = [&] {
    UNROLLED for (int k = 0; k < OWN; k++) {
      i64 c = walk.channel + k;
      mean[k] = norm.mean[c], gain[k] = norm.scale_of(c) * norm.inv_std[c], bias[k] = norm.bias_of(c);
    }
  };

  // gradient is that of the activation's input.
  auto gradient = [&](Item &item, int step, W(&g)[V]) {
    if (MASK && V < 8) item.bits >>= walk.offset(step) & 7;
    UNROLLED for (int j = 0; j < V; j++) g[j] = norm.gradient(normalize(item.x[j], mean[j % OWN], gain[j % OWN], bias[j % OWN]), item, j);
  };
  auto read_rest = [&](Item &item, int step, auto fetch) {
    i64 offset = walk.offset(step);
    item.dy = fetch(args.dy + walk.offset(step, args.dy_pitch));
    if (SECOND) item.dy2 = fetch(args.dy2 + offset);
    if (RESIDUAL) item.residual = fetch(norm.residual + offset);
    if (MASK) item.bits = norm.mask[offset >> 3];
  };
  auto again = [](const T *at) { return load<V>(at); };
  auto last = [](const T *at) { return load<V, LAST>(at); };

  // Besides its walk, thread i looks after the block's channel i.
  i64 c = i64(blockIdx.x) * WIDTH + threadIdx.x;
  bool keeper = threadIdx.x < WIDTH && c < norm.channels;
  W inv_std = keeper ? norm.inv_std[c] : 0, share = norm.share, dbias = 0, dscale = 0;
  if (args.total) {
    if (walk.steps > 0) prepare();
    share = 1 / *args.total;
    if (keeper) dbias = args.dbias[c], dscale = args.dscale[c];
  } else {
    W sums[2][OWN] = {}, totals[2] = {};
    walk.out<Item>(
        prepare,
        [&](Item &item, int step) {
          item.x = again(walk.x(step));
          if (RELAY) read_rest(item, step, last);
          else read_rest(item, step, again);
        },
        [&](Item &item, int step) {
          W g[V];
          gradient(item, step, g);
          UNROLLED for (int j = 0; j < V; j++) sums[0][j % OWN] += g[j], sums[1][j % OWN] += g[j] * (item.x[j] - mean[j % OWN]);
          if (RELAY) store(args.dresidual + walk.offset(step), g);
          if (walk.stashes(step)) walk.stash(2 * step) = item.x, walk.stash(2 * step + 1) = pack<T>(g);
        });
    add_up(norm, meeting, sums, totals);
    dbias = totals[0], dscale = totals[1] * inv_std;
    if (keeper && blockIdx.y == 0) args.dbias[c] = dbias, args.dscale[c] = dscale;
  }
  if (!args.dx && (RELAY || !args.dresidual)) return;

  W own[2][OWN];
  hand_out(walk, {dbias * share, dscale * share * inv_std}, own);
  walk.back<Item>(
      [&](Item &item, int step) {
        if (ADDEND) item.addend = last(args.addend + walk.offset(step, args.addend_pitch));
        if (walk.stashes(step)) {
          item.x = walk.stash(2 * step), item.dy = walk.stash(2 * step + 1);
          return;
        }
        item.x = last(walk.x(step));
        if (RELAY) item.dy = last(args.dresidual + walk.offset(step));
        else read_rest(item, step, last);
      },
      [&](Item &item, int step) {
        W g[V];
        if (RELAY || walk.stashes(step)) {
          UNROLLED for (int j = 0; j < V; j++) g[j] = item.dy[j];
        } else {
          gradient(item, step, g);
        }
        if (!RELAY && args.dresidual) store(args.dresidual + walk.offset(step), g);
        UNROLLED for (int j = 0; j < V; j++) {
          int k = j % OWN;
          if (norm.training) g[j] -= fma(item.x[j] - mean[k], own[1][k], own[0][k]);
          g[j] = ADDEND ? fma(g[j], gain[k], item.addend[j]) : g[j] * gain[k];
        }
        if (args.dx) store(args.dx + walk.offset(step), g);
      });
}
