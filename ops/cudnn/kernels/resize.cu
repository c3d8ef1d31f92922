// Resizes channels-last images. A thread writes V channels of one pixel in either
// direction, so the gradient's sums have a fixed order.
//
//   T, V    the element type, and the elements in one access
//   AXES    the number of spatial axes
//   LINEAR  whether an output blends two inputs on each axis, or else copies one
//   INDEX   a signed type that can count the pixels, and the units along an axis
#include "common.cuh"

using W = Wide<T>;
using I = INDEX;

// An Axis mirrors kernel.Interpolation's Line and Source.
struct Axis {
  Divisor in, out, unit;
  i64 step, start;
  double per_unit;
  float rough_per_unit;
  float scale, spread; // in/out, and roughly the outputs for each input

  INLINE bool changes() const { return int(in.value) != int(out.value); }

  INLINE int source(int i, W &share) const {
    share = 0;
    if (!LINEAR) return !changes() ? i : least<int>(i * scale, in.value - 1);
    I at = most<I>(I(step) * i + I(start), 0);
    share = W(u32(unit.split(at))) * (sizeof(W) == 4 ? W(rough_per_unit) : W(per_unit));
    return at;
  }

  INLINE int next(int below) const { return least<int>(below + 1, in.value - 1); }

  // first returns the first output whose source is at least j.
  INLINE int first(int j) const {
    W share;
    int i = least<float>(most(j, 0) * spread, int(out.value));
    while (i > 0 && (i > int(out.value) || source(i - 1, share) >= j)) i--;
    while (i < int(out.value) && source(i, share) < j) i++;
    return i;
  }
};

struct Args {
  T *x, *y;
  i64 threads, channels;
  Divisor vectors;
  Axis axes[3];
};

// A Term is a place along an axis, and its weight.
struct Term {
  int place;
  W weight;
};

// add_terms adds weight times the blend, over the axes from A on, of the pixels in line.
template <int A, class Terms> INLINE void add_terms(const Args &a, bool adjoint, W (&sum)[V], I line, int channel, W weight, Terms terms) {
  if constexpr (A == AXES) {
    auto p = load<V>((adjoint ? a.y : a.x) + i64(line) * int(a.channels) + channel);
    UNROLLED for (int j = 0; j < V; j++) sum[j] += weight * p[j];
  } else {
    line *= I((adjoint ? a.axes[A].out : a.axes[A].in).value);
    terms(A, [&](Term t) { add_terms<A + 1>(a, adjoint, sum, line + t.place, channel, weight * t.weight, terms); });
  }
}

KERNEL resize(ARGS Args a) {
  begin();
  if (thread_index() >= a.threads) return;
  I index = thread_index();
  int channel = a.vectors.split(index) * V, below[AXES];
  W share[AXES], sum[V] = {};
  UNROLLED for (int i = AXES - 1; i >= 0; i--) below[i] = a.axes[i].source(a.axes[i].out.split(index), share[i]);
  add_terms<0>(a, false, sum, index, channel, 1, [&](int i, auto add) {
    add(Term{below[i], 1 - share[i]});
    if (LINEAR && a.axes[i].changes()) add(Term{a.axes[i].next(below[i]), share[i]});
  });
  store(a.y + thread_index() * V, sum);
}

KERNEL resize_grad(ARGS Args a) {
  begin();
  if (thread_index() >= a.threads) return;
  I index = thread_index();
  int channel = a.vectors.split(index) * V, place[AXES], from[AXES], to[AXES];
  UNROLLED for (int i = AXES - 1; i >= 0; i--) {
    place[i] = a.axes[i].in.split(index);
    from[i] = a.axes[i].first(place[i] - (LINEAR && a.axes[i].changes())), to[i] = a.axes[i].first(place[i] + 1);
  }
  W sum[V] = {};
  add_terms<0>(a, true, sum, index, channel, 1, [&](int i, auto add) {
    _Pragma("unroll 2") for (int out = from[i]; out < to[i]; out++) {
      W share;
      int below = a.axes[i].source(out, share);
      add(Term{out, (below == place[i] ? 1 - share : 0) + (a.axes[i].next(below) == place[i] ? share : 0)});
    }
  });
  store(a.x + thread_index() * V, sum);
}
