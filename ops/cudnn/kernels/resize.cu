// Resizes channels-last images. A thread writes V channels of one pixel in either
// direction, so the gradient's sums have a fixed order.
//
//   T, V    the element type, and the elements in one access
//   AXES    the number of spatial axes
//   LINEAR  whether an output blends two inputs on each axis, or else copies one
#include "common.cuh"

using W = Wide<T>;

// An Axis mirrors kernel.Interpolation's Line and Source.
struct Axis {
  Divisor in, out, unit;
  i64 step, start;
  double per_unit;
  float scale, spread; // in/out, and roughly the outputs for each input

  INLINE int source(int i, W &share) const {
    share = 0;
    if (!LINEAR) return in.value == out.value ? i : least<int>(i * scale, in.value - 1);
    i64 at = most<i64>(step * i + start, 0);
    share = W(u32(unit.split(at))) * W(per_unit);
    return at;
  }

  INLINE int next(int below) const { return least<int>(below + 1, in.value - 1); }

  // first returns the first output whose source is at least j.
  INLINE int first(int j) const {
    W share;
    int i = least<float>(most(j, 0) * spread, out.value);
    while (i > 0 && (i > out.value || source(i - 1, share) >= j)) i--;
    while (i < out.value && source(i, share) < j) i++;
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
template <int A, class Terms> INLINE void add_terms(const Args &a, bool adjoint, W (&sum)[V], i64 line, int channel, W weight, Terms terms) {
  if constexpr (A == AXES) {
    auto p = load<V>((adjoint ? a.y : a.x) + line * a.channels + channel);
    UNROLLED for (int j = 0; j < V; j++) sum[j] += weight * p[j];
  } else {
    line *= (adjoint ? a.axes[A].out : a.axes[A].in).value;
    terms(A, [&](Term t) { add_terms<A + 1>(a, adjoint, sum, line + t.place, channel, weight * t.weight, terms); });
  }
}

KERNEL resize(ARGS Args a) {
  begin();
  i64 index = thread_index();
  if (index >= a.threads) return;
  int channel = a.vectors.split(index) * V, below[AXES];
  W share[AXES], sum[V] = {};
  UNROLLED for (int i = AXES - 1; i >= 0; i--) below[i] = a.axes[i].source(a.axes[i].out.split(index), share[i]);
  add_terms<0>(a, false, sum, index, channel, 1, [&](int i, auto add) {
    add(Term{below[i], 1 - share[i]});
    if (LINEAR && a.axes[i].in.value != a.axes[i].out.value) add(Term{a.axes[i].next(below[i]), share[i]});
  });
  store(a.y + thread_index() * V, sum);
}

KERNEL resize_grad(ARGS Args a) {
  begin();
  i64 index = thread_index();
  if (index >= a.threads) return;
  int channel = a.vectors.split(index) * V, place[AXES], from[AXES], to[AXES];
  UNROLLED for (int i = AXES - 1; i >= 0; i--) {
    place[i] = a.axes[i].in.split(index);
    from[i] = a.axes[i].first(place[i] - (LINEAR && a.axes[i].in.value != a.axes[i].out.value)), to[i] = a.axes[i].first(place[i] + 1);
  }
  W sum[V] = {};
  add_terms<0>(a, true, sum, index, channel, 1, [&](int i, auto add) {
    for (int out = from[i]; out < to[i]; out++) {
      W share;
      int below = a.axes[i].source(out, share);
      add(Term{out, (below == place[i] ? 1 - share : 0) + (a.axes[i].next(below) == place[i] ? share : 0)});
    }
  });
  store(a.x + thread_index() * V, sum);
}
