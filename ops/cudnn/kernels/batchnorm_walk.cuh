// How BatchNorm's forward and backward go over a tensor in memory. Each is one launch with
// two passes: the first sums over the batch, and the second writes.
//
//   PLANAR  whether an access runs within one channel, or else across channels
//   LANES   the accesses side by side in a block, a power of two up to 32
//   UNROLL  the accesses to each tensor that a thread has in flight
//   BANDS   whether a tensor's rows may be further apart than its channels
//
// blockIdx.x picks a group of channels, whose rows gridDim.y blocks share; these are
// all resident, and meet between the passes. The first pass starts at the end of
// the tensor, which its producer left in L2. The second retraces it, so that it too
// starts in L2, and ends on the rows that the first put by in shared memory.
#pragma once
#include "batchnorm.cuh"

constexpr int OWN = PLANAR ? 1 : V; // a thread's channels
constexpr int WIDTH = LANES * OWN;  // a block's channels
constexpr int WARPS = THREADS / 32;

extern __shared__ uint4 stash_memory[];

struct WalkedNorm : Norm {
  u32 *barriers; // one for each group
  Divisor inner; // under PLANAR, the accesses in one run of a channel
  Divisor sweep; // the rows that a group's blocks take in one step
  i64 leap;      // unless PLANAR, the elements in a sweep
  i64 pitch;     // of x's rows
  i64 stashed;   // the steps that fit in shared memory

  INLINE i64 offset(i64 row, i64 c) const {
    if (!PLANAR) return row * channels + c;
    i64 within = inner.split(row);
    return ((row * channels + c) * inner.value + within) * V;
  }
};

// A Walk is the rows that one thread takes, one in each step.
struct Walk {
  const WalkedNorm &norm;
  int lane;    // its first channel within the block
  i64 channel; // and within the tensor
  i64 first;   // row
  i64 origin;  // and its offset
  int steps;

  INLINE Walk(const WalkedNorm &norm) : norm(norm), lane(threadIdx.x % LANES * OWN), channel(i64(blockIdx.x) * WIDTH + lane) {
    first = norm.rows - 1 - (blockIdx.y * (THREADS / LANES) + threadIdx.x / LANES);
    origin = norm.offset(first, channel);
    i64 later = first;
    norm.sweep.split(later);
    steps = first >= 0 && channel < norm.channels ? later + 1 : 0;
  }

  INLINE i64 offset(int step) const {
    if (PLANAR) return norm.offset(first - step * norm.sweep.value, channel);
    return origin - u32(step) * norm.leap;
  }

  INLINE i64 offset(int step, i64 pitch) const {
    return BANDS ? (first - step * norm.sweep.value) * pitch + channel : offset(step);
  }

  INLINE const T *x(int step) const { return norm.x + offset(step, norm.pitch); }

  INLINE bool stashes(int step) const { return step < int(norm.stashed); }
  INLINE Vector &stash(int slot) const { return ((Vector *)stash_memory)[slot * THREADS + threadIdx.x]; }

  // each calls f for the UNROLL steps from start, as far as there are any.
  template <class Item, class F> INLINE void each(Item (&items)[UNROLL], int start, F f) const {
    UNROLLED for (int u = 0; u < UNROLL; u++) if (start + u < steps) f(items[u], start + u);
  }

  // out is the first pass. It calls prepare once, while the first reads are in flight.
  template <class Item, class Prepare, class Read, class Take> INLINE void out(Prepare prepare, Read read, Take take) const {
    for (int start = 0; start < steps; start += UNROLL) {
      Item items[UNROLL];
      each(items, start, read);
      if (start == 0) prepare();
      each(items, start, take);
    }
  }

  template <class Item, class Read, class Take> INLINE void back(Read read, Take take) const {
    for (int start = (steps + UNROLL - 1) / UNROLL * UNROLL; (start -= UNROLL) >= 0;) {
      Item items[UNROLL];
      each(items, start, read);
      each(items, start, take);
    }
  }
};

// A Meeting is where a group's blocks wait for each other. Their additions flip the
// word's top bit and leave the rest as it was, so it needs no reset.
struct Meeting {
  static constexpr u32 TOP = 1u << 31;
  volatile u32 *word;
  u32 before = 0;

  INLINE Meeting(const WalkedNorm &norm) : word(norm.barriers + blockIdx.x) {
    if (norm.parts && threadIdx.x == 0) before = *word;
  }

  INLINE void attend() const {
    __syncthreads();
    if (threadIdx.x == 0) {
      fence();
      atomicAdd((u32 *)word, blockIdx.y == 0 ? TOP - (gridDim.y - 1) : 1);
      while (((before ^ *word) & TOP) == 0) {}
      fence();
    }
    __syncthreads();
  }
};

// add_up totals two sums for each channel over the whole group, in a fixed order, and
// gives those of the block's channel i to thread i.
INLINE void add_up(const WalkedNorm &norm, const Meeting &meeting, W (&sums)[2][OWN], W (&totals)[2]) {
  constexpr int COLUMNS = 2 * WIDTH;
  __shared__ W table[WARPS][COLUMNS];
  int t = threadIdx.x;
  UNROLLED for (int s = 0; s < 2; s++) {
    UNROLLED for (int k = 0; k < OWN; k++) {
      UNROLLED for (int gap = 16; gap >= LANES; gap /= 2) sums[s][k] += __shfl_xor_sync(~0u, sums[s][k], gap);
      if (t % 32 < LANES) table[t / 32][s * WIDTH + t % 32 * OWN + k] = sums[s][k];
    }
  }
  __syncthreads();
  auto column = [&](int i, int rows) {
    W sum = 0;
    UNROLLED for (int row = 0; row < WARPS; row++) if (row < rows) sum += table[row][i];
    return sum;
  };

  int rows = WARPS;
  if (gridDim.y > 1) {
    W *parts = norm.parts + i64(blockIdx.x) * gridDim.y * COLUMNS;
    _Pragma("unroll 1") for (int i = t; i < COLUMNS; i += THREADS) parts[blockIdx.y * COLUMNS + i] = column(i, WARPS);
    meeting.attend();

    // Every block adds up all the parts, which is quicker than meeting again.
    constexpr int N = least<int>(COLUMNS, 16 / sizeof(W)), READERS = COLUMNS / N, DEPTH = least(WARPS, THREADS / READERS);
    rows = DEPTH;
    if (int row = t / READERS, i = t % READERS * N; row < DEPTH) {
      W sum[N] = {};
      for (int start = row; start < gridDim.y; start += 9 * DEPTH) {
        Pack<W, N> read[9] = {};
        UNROLLED for (int u = 0; u < 9; u++) {
          if (int block = start + u * DEPTH; block < gridDim.y) read[u] = load<N, FOREIGN>(parts + block * COLUMNS + i);
        }
        UNROLLED for (int u = 0; u < 9; u++) {
          UNROLLED for (int j = 0; j < N; j++) sum[j] += read[u][j];
        }
      }
      UNROLLED for (int j = 0; j < N; j++) table[row][i + j] = sum[j];
    }
    __syncthreads();
  }
  if (t < WIDTH) totals[0] = column(t, rows), totals[1] = column(WIDTH + t, rows);
}

// hand_out gives each thread the N values that thread i holds for the block's channel i.
template <int N> INLINE void hand_out(const Walk &walk, const W (&held)[N], W (&own)[N][OWN]) {
  __shared__ W table[N][WIDTH];
  UNROLLED for (int n = 0; n < N; n++) if (threadIdx.x < WIDTH) table[n][threadIdx.x] = held[n];
  __syncthreads();
  UNROLLED for (int n = 0; n < N; n++) {
    UNROLLED for (int k = 0; k < OWN; k++) own[n][k] = table[n][walk.lane + k];
  }
}
