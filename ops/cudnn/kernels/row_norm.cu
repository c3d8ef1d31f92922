// LayerNorm and RMSNorm. A team keeps a row in registers, so each pass reads it once.
//
//   T, OUT   the types of x and dx, and of y and dy
//   V        the elements in one access
//   LANES    the threads in a team, a power of two
//   ITEMS    the accesses of one thread to a row
//   CENTRED  whether the mean is taken away
#include "common.cuh"

using W = Wide<T>;

constexpr int TEAMS = THREADS / LANES;

struct Args {
  const T *x, *addend;
  OUT *y; // or dy
  T *dx;
  const W *scale, *bias;
  W *mean, *inv_std;
  W *parts; // [2][gridDim.x][channels]: the blocks' shares of dbias and dscale
  i64 rows;
  double eps;
  int channels;
};

// add_up gives each thread its team's two sums. The whole block must call it.
INLINE void add_up(W &a, W &b) {
  UNROLLED for (int gap = least(LANES, 32) / 2; gap > 0; gap /= 2) a += __shfl_xor_sync(~0u, a, gap), b += __shfl_xor_sync(~0u, b, gap);
  if constexpr (LANES > 32) {
    __shared__ W table[THREADS / 32][2];
    __syncthreads();
    if (threadIdx.x % 32 == 0) table[threadIdx.x / 32][0] = a, table[threadIdx.x / 32][1] = b;
    __syncthreads();
    a = b = 0;
    UNROLLED for (int warp = 0; warp < LANES / 32; warp++) {
      W *sums = table[threadIdx.x / LANES * (LANES / 32) + warp];
      a += sums[0], b += sums[1];
    }
  }
}

INLINE int column_of(int item) { return (item * LANES + threadIdx.x % LANES) * V; }

// each calls f with the thread's items among the first n columns.
template <class F> INLINE void each(int n, F f) {
  UNROLLED for (int i = 0; i < ITEMS; i++) if (column_of(i) < n) f(i, column_of(i));
}

INLINE Pack<W, V> load_or(const W *from, int column, W absent) {
  return from ? load<V>(from + column) : generate<W, V>([&](int) { return absent; });
}

KERNEL row_norm(ARGS Args a) {
  begin();
  i64 row = i64(blockIdx.x) * TEAMS + threadIdx.x / LANES, start = row * a.channels;
  int n = row < a.rows ? a.channels : 0;
  Pack<T, V> x[ITEMS] = {};
  each(n, [&](int i, int c) { x[i] = load<V>(a.x + start + c); });

  W share = W(1) / a.channels, mean = 0, miss = 0, squares = 0;
  if (CENTRED) {
    UNROLLED for (int i = 0; i < ITEMS * V; i++) mean += x[i / V][i % V];
    add_up(mean, miss);
    mean *= share;
  }
  each(n, [&](int i, int) {
    UNROLLED for (int j = 0; j < V; j++) miss += x[i][j] - mean, squares += (x[i][j] - mean) * (x[i][j] - mean);
  });
  add_up(miss, squares);
  miss = CENTRED ? miss * share : 0; // the first mean's rounding
  mean += miss;
  W inv_std = 1 / sqrt(most<W>(squares * share - miss * miss, 0) + W(a.eps));
  if (n > 0 && threadIdx.x % LANES == 0) {
    if (CENTRED) a.mean[row] = mean;
    a.inv_std[row] = inv_std;
  }
  each(n, [&](int i, int c) {
    auto scale = load_or(a.scale, c, 1), bias = load_or(a.bias, c, 0);
    W y[V];
    UNROLLED for (int j = 0; j < V; j++) y[j] = fma((x[i][j] - mean) * inv_std, scale[j], bias[j]);
    store(a.y + start + c, y);
  });
}

// A team takes many rows, so that there are few shares of the parameters' gradients.
extern "C" __global__ void __launch_bounds__(THREADS, 512 / THREADS) row_norm_grad(ARGS Args a) {
  begin();
  W share = W(1) / a.channels, sums[2][ITEMS][V] = {};
  for (i64 first = i64(blockIdx.x) * TEAMS; first < a.rows; first += gridDim.x * TEAMS) {
    i64 row = first + threadIdx.x / LANES, start = row * a.channels;
    int n = row < a.rows ? a.channels : 0;
    Pack<T, V> x[ITEMS] = {}, addend[ITEMS] = {};
    Pack<OUT, V> dy[ITEMS] = {};
    each(n, [&](int i, int c) {
      x[i] = load<V, LAST>(a.x + start + c), dy[i] = load<V, LAST>(a.y + start + c);
      if (a.addend) addend[i] = load<V, LAST>(a.addend + start + c);
    });
    W mean = CENTRED && n > 0 ? a.mean[row] : 0, inv_std = n > 0 ? a.inv_std[row] : 0, drift = 0, tilt = 0;
    each(n, [&](int i, int c) {
      auto scale = load_or(a.scale, c, 1);
      UNROLLED for (int j = 0; j < V; j++) {
        W normal = (x[i][j] - mean) * inv_std, g = dy[i][j] * scale[j];
        sums[0][i][j] += dy[i][j], sums[1][i][j] += dy[i][j] * normal;
        drift += g, tilt += g * normal;
      }
    });
    if (!a.dx) continue;
    add_up(drift, tilt);
    drift = CENTRED ? drift * share : 0, tilt *= share * inv_std;
    each(n, [&](int i, int c) {
      auto scale = load_or(a.scale, c, 1);
      W dx[V];
      UNROLLED for (int j = 0; j < V; j++) dx[j] = fma(inv_std, dy[i][j] * scale[j] - fma(x[i][j] - mean, tilt, drift), addend[i][j]);
      store(a.dx + start + c, dx);
    });
  }
  if (!a.parts) return;

  __shared__ W table[2][THREADS * V];
  UNROLLED for (int i = 0; i < ITEMS; i++) {
    __syncthreads();
    UNROLLED for (int j = 0; j < 2 * V; j++) table[j / V][threadIdx.x * V + j % V] = sums[j / V][i][j % V];
    __syncthreads();
    _Pragma("unroll 1") for (int k = threadIdx.x; k < 2 * LANES * V; k += THREADS) {
      int which = k / (LANES * V), within = k % (LANES * V), c = i * LANES * V + within;
      W sum = 0;
      _Pragma("unroll 8") for (int team = 0; team < TEAMS; team++) sum += table[which][team * LANES * V + within];
      if (c < a.channels) a.parts[(i64(which) * gridDim.x + blockIdx.x) * a.channels + c] = sum;
    }
  }
}
