// Softmax and cross-entropy, with one team for each row.
//
//   T       the element type
//   V       the elements in one access, which is 1 unless rows are contiguous
//   STAGED  whether a block's rows, which are short, pass through shared memory
#include "common.cuh"

using W = Wide<T>;

// The quick exponential's error is far below a half-precision input's.
INLINE W exponential(W v) {
  if constexpr (is_half<T>) return __expf(v);
  else return exp(v);
}

// A Mass is sum·exp(top). The top is finite even if all the terms are −∞.
struct Mass {
  W top = sizeof(W) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023, sum = 0;

  INLINE void raise(W to) {
    if (to > top) sum *= exponential(top - to), top = to;
  }
};

// A Row is one thread's share of a row.
struct Row {
  const T *x;
  i64 n, stride; // n is 0 past the last row
  Teams teams;

  // visit calls f with each Pack and its place. What lies outside the aligned accesses
  // comes singly. All of a Pack is read before f is called.
  template <class F> INLINE void visit(F f) const {
    constexpr int DEPTH = V > 1 ? 4 : 1;
    i64 head = V > 1 ? least<i64>(-u64(x) / sizeof(T) % V, n) : 0, tail = n - (n - head) % V;
    i64 i = head + teams.member() * V, step = teams.size * V;
    for (; DEPTH > 1 && i + (DEPTH - 1) * step < tail; i += DEPTH * step) {
      Pack<T, V> p[DEPTH];
      UNROLLED for (int u = 0; u < DEPTH; u++) p[u] = load<V>(x + i + u * step);
      UNROLLED for (int u = 0; u < DEPTH; u++) f(p[u], i + u * step);
    }
    for (; i < tail; i += step) f(load<V>(x + i * stride), i);
    for (i = teams.member(); V > 1 && i < head + n - tail; i += teams.size) {
      i64 at = i < head ? i : i - head + tail;
      f(load<1>(x + at), at);
    }
  }

  // write sets the like row at y, which may be x, to f of each element and its place.
  template <class F> INLINE void write(T *y, F f) const {
    visit([&](auto p, i64 i) {
      W out[sizeof p / sizeof(T)];
      UNROLLED for (int j = 0; j < sizeof p / sizeof(T); j++) out[j] = f(p[j], i + j);
      store(y + i * stride, out);
    });
  }

  template <class F> INLINE W sum(F f) const {
    W total = 0;
    visit([&](auto p, i64 i) {
      UNROLLED for (int j = 0; j < sizeof p / sizeof(T); j++) total += f(p[j], i + j);
    });
    return teams.sum(total);
  }

  // mass sums the exponentials in one pass.
  INLINE Mass mass() const {
    Mass m;
    visit([&](auto p, i64) {
      W top = m.top;
      UNROLLED for (int j = 0; j < sizeof p / sizeof(T); j++) top = fmax(top, p[j]);
      m.raise(top);
      UNROLLED for (int j = 0; j < sizeof p / sizeof(T); j++) m.sum += exponential(p[j] - m.top);
    });
    m.raise(teams.max(m.top));
    m.sum = teams.sum(m.sum);
    return m;
  }
};

struct SoftmaxArgs {
  T *y;
  const T *x;
  i64 rows, n;
  Divisor inner;
  Teams teams;
  bool log;
};

KERNEL softmax(ARGS SoftmaxArgs args) {
  begin();
  i64 outer = args.teams.row(), n = outer < args.rows ? args.n : 0;
  i64 start = args.inner.split(outer);
  start += outer * args.n * args.inner.value;
  Row row{args.x + start, n, args.inner.value, args.teams};
  Mass m = row.mass();
  W log_sum = m.sum == 0 ? not_a_number() : log(m.sum);
  row.write(args.y + start, [&](W v, i64) { return args.log ? v - m.top - log_sum : exponential(v - m.top) / m.sum; });
}

enum Reduction : u8 { MEAN, SUM, NONE };

extern __shared__ uint4 stage[];

struct LossArgs {
  const T *x;
  const i64 *target;
  const W *weight;
  W *loss, *log_sum_exp, *total;
  T *dx;
  const W *dy;
  double *parts; // each block's loss and weight
  u32 *ticket;
  Fault fault;
  i64 rows, classes, ignore;
  double smoothing;
  Teams teams;
  Reduction reduction;

  INLINE W weight_of(i64 c) const { return weight ? weight[c] : 1; }
  INLINE i64 block_start() const { return i64(blockIdx.x) * teams.count() * classes; }

  // copy moves the block's rows between memory and the stage.
  INLINE void copy(T *to, const T *from) const {
    constexpr int N = 16 / sizeof(T);
    int n = least(rows * classes - block_start(), teams.count() * classes), whole = (u64(to) | u64(from)) % 16 ? 0 : n / N * N;
    for (int i = threadIdx.x * N; i < whole; i += THREADS * N) *(uint4 *)(to + i) = *(const uint4 *)(from + i);
    for (int i = whole + threadIdx.x; i < n; i += THREADS) to[i] = from[i];
  }

  INLINE Row row(i64 r) const {
    if (!STAGED) return {x + r * classes, r < rows ? classes : 0, 1, teams};
    copy((T *)stage, x + block_start());
    __syncthreads();
    return {(T *)stage + int(r * classes - block_start()), r < rows ? classes : 0, 1, teams};
  }
};

// weigh is the product, but 0 for an infinite term that counts for nothing.
INLINE W weigh(W factor, W term) { return factor == 0 && term == infinity() ? 0 : factor * term; }

KERNEL cross_entropy(ARGS LossArgs args) {
  begin();
  i64 r = args.teams.row(), target = r < args.rows ? args.target[r] : args.ignore;
  Row row = args.row(r);
  Mass m = row.mass();
  W top = m.top, log_sum = m.sum == 0 ? not_a_number() : log(m.sum), smoothing = args.smoothing, spread = 0;
  if (smoothing != 0) spread = row.sum([&](W v, i64 c) { return weigh(args.weight_of(c), top - v + log_sum); });

  W loss = 0, weight = 0;
  if (row.n > 0 && args.teams.member() == 0) {
    args.log_sum_exp[r] = top + log_sum;
    if (target != args.ignore) {
      loss = not_a_number();
      if (args.fault.allows(Fault::BAD_LABEL, target, args.classes)) {
        weight = args.weight_of(target);
        loss = weigh((1 - smoothing) * weight, top - widen(row.x[target]) + log_sum) + smoothing / args.classes * spread;
      }
    }
    if (args.reduction == NONE) args.loss[r] = loss;
  }
  if (args.reduction == NONE) return;

  struct Sums { double loss, weight; };
  auto add_up = [](Sums s) {
    return Teams{THREADS, 1}.fold(s, [](Sums a, Sums b) { return Sums{a.loss + b.loss, a.weight + b.weight}; });
  };
  Sums sums = add_up({loss, weight});
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) ((Sums *)args.parts)[blockIdx.x] = sums;
    if (!last_of(gridDim.x, args.ticket)) return;
    sums = {};
    for (i64 block = threadIdx.x; block < gridDim.x; block += THREADS) {
      auto part = load<2, FOREIGN>(args.parts + 2 * block);
      sums.loss += part[0], sums.weight += part[1];
    }
    sums = add_up(sums);
  }
  if (threadIdx.x > 0) return;
  *args.loss = args.reduction == MEAN ? sums.loss / sums.weight : sums.loss;
  if (args.total) *args.total = sums.weight;
}

KERNEL cross_entropy_grad(ARGS LossArgs args) {
  begin();
  i64 r = args.teams.row();
  Row row = args.row(r);
  r = least(r, args.rows - 1);
  i64 target = args.target[r];
  W shift = args.log_sum_exp[r], dy = args.dy[args.reduction == NONE ? r : 0];
  if (args.reduction == MEAN) dy /= *args.total;
  // The saved logarithm is rounded, so the sum is not quite 1. In half precision that
  // shows only under large logits.
  W sum = 1, share = args.smoothing / args.classes, mass = args.smoothing;
  if (!is_half<T> || __syncthreads_or(fabs(shift) > 64)) sum = row.sum([&](W v, i64) { return exponential(v - shift); });
  if (share != 0 && args.weight) mass = share * row.sum([&](W, i64 c) { return args.weight[c]; });

  W hit = u64(target) < u64(args.classes) ? W(1 - args.smoothing) * args.weight_of(target) : not_a_number();
  mass = (mass + hit) / sum;
  T *dx = STAGED ? const_cast<T *>(row.x) : args.dx + r * args.classes;
  if (target == args.ignore) {
    row.write(dx, [](W, i64) { return 0; });
  } else if (share == 0 && args.classes <= 0x7fffffff) {
    row.write(dx, [&](W v, int c) { return dy * (mass * exponential(v - shift) - (c == int(target) ? hit : 0)); });
  } else {
    row.write(dx, [&](W v, i64 c) { return dy * (mass * exponential(v - shift) - (c == target ? hit : 0) - share * args.weight_of(c)); });
  }
  if (STAGED) {
    __syncthreads();
    args.copy(args.dx + args.block_start(), (T *)stage);
  }
}
