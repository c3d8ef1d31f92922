// BatchNorm's arithmetic, which all of its kernels share.
//
//   T, V      the element type, and the elements in one access
//   ACT       NONE, RELU or RECTIFIER
//   RESIDUAL  whether a residual is added before the activation
//   MASK      whether the activation has a bit mask
//   CURVE     whether the activation is the function curve, which the host adds
//   SECOND    whether a second gradient is added to dy
#pragma once
#include "formulas.cuh"
#include "running.cuh"

// A block has its multiprocessor, and so all of the registers, to itself.
#define SOLE_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)

using W = Wide<T>;
using Vector = Pack<T, V>;

enum Activation { NONE, RELU, RECTIFIER };

// normalize is the activation's input, less the residual. The backward pass must
// round it just as the forward did.
INLINE W normalize(W x, W mean, W gain, W bias) { return fma(x - mean, gain, bias); }

// curve is the activation of v or, in the backward, v's gradient.
#if CURVE
INLINE W curve(W v, W dy);
#else
INLINE W curve(W v, W) { return v; }
#endif

// Incoming is what the backward reads at one access, besides x.
struct Incoming {
  Vector dy, dy2, residual;
  u32 bits;
};

struct Norm {
  const T *x, *residual;
  const W *scale, *bias;
  W *mean, *inv_std;
  u8 *mask;
  W *parts; // each block's two sums for its channels, or null if it has all of their rows
  i64 channels;
  i64 rows;     // the accesses to one channel
  double share; // 1/n, for the n values of a channel
  double slope, top;
  alignas(8) bool training;
  u8 unused[7]; // or a derived struct would begin here

  INLINE W scale_of(i64 c) const { return scale ? scale[c] : 1; }
  INLINE W bias_of(i64 c) const { return bias ? bias[c] : 0; }

  INLINE bool passes(W v) const { return !(v <= 0) && (ACT == RELU || !(v >= W(top) && is_finite(W(top)))); }

  // activate turns the normalised values into the result, and returns their mask.
  INLINE u32 activate(W (&v)[V], const Vector &added) const {
    u32 bits = 0;
    UNROLLED for (int j = 0; j < V; j++) {
      if (RESIDUAL) v[j] += added[j];
      if constexpr (CURVE) v[j] = curve(v[j], 0);
      bits |= u32(passes(v[j])) << j;
      v[j] = ACT == NONE ? v[j] : ACT == RELU ? (v[j] <= 0 ? 0 : v[j]) : rectify<W>(v[j], slope, top);
    }
    return bits;
  }

  // gradient is that of the normalised value v, which is element j of an access.
  INLINE W gradient(W v, const Incoming &in, int j) const {
    W g = SECOND ? in.dy[j] + in.dy2[j] : in.dy[j];
    if constexpr (CURVE) g = curve(v, g);
    if (RESIDUAL) v += in.residual[j];
    if (ACT == NONE || (MASK ? in.bits >> j & 1 : passes(v))) return g;
    return ACT == RELU ? 0 : leak<W>(g, slope);
  }
};

// The sums are taken about a typical value of each channel, so that a large mean
// costs the variance no accuracy. It is the median of three far apart, which no
// single outlier can move.
INLINE W median(W p, W q, W r) { return most(least(p, q), least(most(p, q), r)); }

// moments gives the mean and the variance from the sums of the distances from a centre, and of their squares.
INLINE Moments<W> moments(const Norm &norm, W centre, const W (&totals)[2]) {
  W drift = totals[0] * W(norm.share);
  return {centre + drift, most<W>(totals[1] * W(norm.share) - drift * drift, 0)};
}
