// One optimizer step for many parameters, by PyTorch's rules.
//
//   T       float32 or float64
//   METHOD  SGD, ADAM, RMSPROP or ADAGRAD
#include "many.cuh"

enum Method { SGD, ADAM, RMSPROP, ADAGRAD };

constexpr int V = 4, ITEMS = 2;

struct Param {
  T *value;
  const T *grad;
  T *state[3];
  i64 *step;
  i64 n;
};

struct Args {
  const double *rate, *guard;
  i64 *skips;
  Fault fault;
  u32 *ticket;
  double decay, momentum, dampening, eps, rate_decay;
  double beta[2], log_beta[2];
  bool decoupled, maximize, nesterov, centered;
  Table<Param, 64> table;
};

// A Rule is the settings, worked out for one parameter's step.
struct Rule {
  const Args &args;
  const Param &param;
  bool first;
  T rate, decay, shrink = 1, momentum, fresh, eps, beta2, rest[2], correction = 1;

  INLINE Rule(const Args &args, const Param &param, i64 step)
      : args(args), param(param), first(step == 0), rate(*args.rate), decay(args.decay), momentum(args.momentum),
        fresh(1 - args.dampening), eps(args.eps), beta2(args.beta[1]), rest{T(1 - args.beta[0]), T(1 - args.beta[1])} {
    if (args.decoupled) shrink = 1 - *args.rate * args.decay, decay = 0;
    if (METHOD == ADAGRAD) rate /= 1 + step * T(args.rate_decay);
    if (METHOD == ADAM) {
      rate /= -expm1((step + 1) * T(args.log_beta[0]));
      correction = sqrt(-expm1((step + 1) * T(args.log_beta[1])));
    }
  }

  INLINE T apply(T value, T g, T &s0, T &s1, T &s2) const {
    if (args.maximize) g = -g;
    if (decay != 0) g += decay * value;
    if (METHOD == SGD) {
      if (param.state[0]) {
        s0 = first ? g : momentum * s0 + fresh * g;
        g = args.nesterov ? g + momentum * s0 : s0;
      }
    } else if (METHOD == ADAM) {
      s0 += rest[0] * (g - s0);
      s1 = beta2 * s1 + rest[1] * g * g;
      s2 = param.state[2] && s2 > s1 ? s2 : s1;
      g = s0 / (sqrt(s2) / correction + eps);
    } else if (METHOD == RMSPROP) {
      s0 = beta2 * s0 + rest[1] * g * g;
      if (args.centered) s2 += rest[1] * (g - s2);
      g /= sqrt(args.centered ? s0 - s2 * s2 : s0) + eps;
      if (param.state[1]) g = s1 = momentum * s1 + g;
    } else {
      s0 += g * g;
      g /= sqrt(s0) + eps;
    }
    return value * shrink - rate * g;
  }
};

KERNEL update(ARGS Args args) {
  begin();
  i64 chunk;
  const Param &param = args.table.find(chunk);
  constexpr int STATES = METHOD == SGD || METHOD == ADAGRAD ? 1 : 3;
  i64 first = (chunk * THREADS * ITEMS + threadIdx.x) * V;
  Pack<T, V> values[ITEMS], grads[ITEMS], states[ITEMS][3] = {};
  UNROLLED for (int u = 0; u < ITEMS; u++) {
    i64 i = first + u * THREADS * V, left = param.n - i;
    values[u] = load_some<V>(param.value + i, left);
    grads[u] = load_some<V>(param.grad + i, left);
    UNROLLED for (int s = 0; s < STATES; s++) if (param.state[s]) states[u][s] = load_some<V>(param.state[s] + i, left);
  }
  Rule rule(args, param, *param.step);
  bool skip = args.guard && !is_finite(*args.guard);
  if (skip && args.skips && blockIdx.x == 0 && threadIdx.x == 0) ++*args.skips;
  if (args.fault.pending() | skip) return;
  // The counters advance once every block has read its own.
  if (last_of(gridDim.x, args.ticket)) {
    if (threadIdx.x < args.table.count) ++*args.table.entries[threadIdx.x].step;
    if (threadIdx.x == 0) *args.fault.suspected = 0;
  }

  UNROLLED for (int u = 0; u < ITEMS; u++) {
    i64 i = first + u * THREADS * V, left = param.n - i;
    T value[V], state[3][V];
    UNROLLED for (int j = 0; j < V; j++) {
      UNROLLED for (int s = 0; s < 3; s++) state[s][j] = states[u][s][j];
      value[j] = rule.apply(values[u][j], grads[u][j], state[0][j], state[1][j], state[2][j]);
    }
    store_some(param.value + i, value, left);
    UNROLLED for (int s = 0; s < STATES; s++) if (param.state[s]) store_some(param.state[s] + i, state[s], left);
  }
}
