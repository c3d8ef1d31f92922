// The four passes of a BatchNorm whose input or gradient is a product; batchnorm_product.cuh and
// batchnorm.cuh list the macros. The filter's offset only moves the mean.
#include "batchnorm_product.cuh"

struct Args {
  ProductNorm norm;
  W *variance, *dscale, *dbias;
  double eps;
  Running<W> running;
};

// Gains are what normalises a thread's channels.
struct Gains {
  W mean[V] = {}, gain[V] = {}, bias[V] = {};

  INLINE Gains(const Strip &strip) {
    const ProductNorm &norm = strip.norm;
    UNROLLED for (int j = 0; j < V && strip.live; j++) {
      i64 c = strip.channel + j;
      mean[j] = norm.mean[c] - norm.offset_of(c), gain[j] = norm.scale_of(c) * norm.inv_std[c], bias[j] = norm.bias_of(c);
    }
  }

  INLINE W apply(const W (&x)[V], int j) const { return normalize(x[j], mean[j], gain[j], bias[j]); }
};

INLINE void measure(const Args &args, const Strip &strip) {
  const ProductNorm &norm = args.norm;
  __shared__ W centres[CHANNELS];
  W centre[V], sums[2][V] = {}, totals[2];
  strip.typical(centre);
  UNROLLED for (int j = 0; j < V; j++) if (strip.band == 0 && quad() == 0) centres[strip.column + j] = centre[j];
  strip.sweep([&](W(&x)[V], const Incoming &) {
    UNROLLED for (int j = 0; j < V; j++) {
      W d = x[j] - centre[j];
      sums[0][j] += d, sums[1][j] += d * d;
    }
    return 0;
  });
  if (!strip.add_up(sums, totals)) return;
  if (i64 c = i64(blockIdx.x) * CHANNELS + threadIdx.x; threadIdx.x < CHANNELS && c < norm.channels) {
    Moments<W> batch = moments(norm, centres[threadIdx.x] + norm.offset_of(c), totals);
    norm.mean[c] = batch.mean, norm.inv_std[c] = 1 / sqrt(batch.variance + W(args.eps));
    if (args.variance) args.variance[c] = batch.variance;
    args.running.update(c, args.running.read(c), batch);
  }
  args.running.advance();
}

INLINE void forward(const Args &args, const Strip &strip) {
  Gains gains(strip);
  strip.sweep([&](W(&x)[V], const Incoming &in) {
    UNROLLED for (int j = 0; j < V; j++) x[j] = gains.apply(x, j);
    return args.norm.activate(x, in.residual);
  });
}

INLINE void sum_gradient(const Args &args, const Strip &strip) {
  const ProductNorm &norm = args.norm;
  Gains gains(strip);
  W sums[2][V] = {}, totals[2];
  strip.sweep([&](W(&x)[V], const Incoming &in) {
    UNROLLED for (int j = 0; j < V; j++) {
      W g = norm.gradient(gains.apply(x, j), in, j);
      sums[0][j] += g, sums[1][j] += g * (x[j] - gains.mean[j]), x[j] = g;
    }
    return 0;
  });
  if (!strip.add_up(sums, totals)) return;
  if (i64 c = i64(blockIdx.x) * CHANNELS + threadIdx.x; threadIdx.x < CHANNELS && c < norm.channels) {
    args.dbias[c] = totals[0], args.dscale[c] = totals[1] * norm.inv_std[c];
  }
}

INLINE void backward(const Args &args, const Strip &strip) {
  const ProductNorm &norm = args.norm;
  Gains gains(strip);
  W level[V] = {}, tilt[V] = {};
  UNROLLED for (int j = 0; j < V && strip.live; j++) {
    i64 c = strip.channel + j;
    level[j] = args.dbias[c] * W(norm.share), tilt[j] = args.dscale[c] * W(norm.share) * norm.inv_std[c];
  }
  strip.sweep([&](W(&x)[V], const Incoming &in) {
    UNROLLED for (int j = 0; j < V; j++) x[j] = (norm.gradient(gains.apply(x, j), in, j) - fma(x[j] - gains.mean[j], tilt[j], level[j])) * gains.gain[j];
    return 0;
  });
}

SOLE_KERNEL batchnorm_product(ARGS Args args) {
  static_assert(STAGES * sizeof(Stage) == SHARED, "the host has another layout");
  begin();
  Strip strip{args.norm};
  if constexpr (DY) SUMS ? sum_gradient(args, strip) : backward(args, strip);
  else SUMS ? measure(args, strip) : forward(args, strip);
}
