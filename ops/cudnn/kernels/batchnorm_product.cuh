// The frame of BatchNorm's kernels for an input x, or a gradient dy, that is not in memory: the
// product of a narrow matrix with a filter, which each pass makes again on the tensor cores.
//
//   X_DEPTH, DY_DEPTH  the narrow matrix's columns, rounded up to a multiple of 16; 0 for no product
//   STRIPS             the warps side by side, each of which has 32 channels
//   STAGES             the stages that shared memory holds
//   DY                 whether the pass reads a gradient
//   SUMS, WRITES       whether it adds up the batch, and whether it has a large result
//
// blockIdx.x picks a group of channels, whose rows gridDim.y blocks take in turns. A pass
// that sums starts at the end, which is in L2, and so leaves the beginning there for the next.
#pragma once
#include "batchnorm.cuh"
#include "tile.cuh"

constexpr int CHANNELS = 32 * STRIPS, BANDS = THREADS / CHANNELS, ROWS = BANDS * WARP_ROWS;
constexpr int CHUNKS = CHANNELS / V;

// The large tensors that are read, in order.
constexpr int DY_STREAM = 0, SECOND_STREAM = DY && !DY_DEPTH, RESIDUAL_STREAM = SECOND_STREAM + SECOND;
constexpr int X_STREAM = RESIDUAL_STREAM + RESIDUAL, STREAMS = X_STREAM + !X_DEPTH;

struct Filter {
  const T *at;
  i64 depth;
};

struct ProductNorm : Norm {
  Filter x_filter, dy_filter; // [channels][depth], and [depth][channels]
  const T *offset, *dy, *dy2;
  T *out;
  u32 *tickets; // one for each group

  INLINE W offset_of(i64 c) const { return offset ? widen(offset[c]) : 0; }
};

template <int DEPTH> using Narrow = Tile<DEPTH ? ROWS : 1, DEPTH ? DEPTH : 8>;

// A Stage is some rows of all the tensors. The result takes the place of the first large one.
// They come and go in whole rows, which suits the memory; a gap after each suits the banks.
struct Stage {
  static constexpr int PITCH = (STRIPS | 1) * 4, PLACES = ROWS * PITCH;
  Narrow<X_DEPTH> x;
  Narrow<DY_DEPTH> dy;
  Vector streams[most<int>(STREAMS, WRITES) * PLACES + 1]; // an array cannot be empty
  u32 masks[MASK * PLACES + 4];

  INLINE Vector &stream(int n, int at) { return streams[n * PLACES + at]; }
};

extern __shared__ uint4 stage_memory[];

INLINE Stage &stage(int turn) { return ((Stage *)stage_memory)[turn % STAGES]; }

// A Factor is a warp's 32 channels of a filter. They are dealt to the tensor cores so that
// each thread ends up with V neighbouring channels, of every eighth row.
template <int DEPTH> struct Factor {
  u32 words[DEPTH ? DEPTH / 16 : 1][4][2];

  INLINE Factor(const Filter &filter, i64 channels, i64 first, i64 channel_step, i64 depth_step) {
    UNROLLED for (int n = 0; n < 4; n++) UNROLLED for (int k = 0; k < DEPTH / 8; k++) {
      int c = first + quad() / 2 * V + 2 * n + quad() % 2, d = 8 * k + 2 * seat();
      const T *at = filter.at + c * channel_step + d * depth_step;
      u32 &word = words[k / 2][n][k % 2] = 0;
      if (c < channels && d < filter.depth) word = depth_step == 1 ? load<2>(at).words[0] : at[0].bits | u32(at[depth_step].bits) << 16;
    }
  }

  // multiply gives the thread its two rows of the product, of the 16 from first on.
  INLINE void multiply(W (&product)[2][V], const Narrow<DEPTH> &narrow, int first) const {
    W sums[4][4] = {};
    UNROLLED for (int k = 0; k < DEPTH / 16; k++) {
      u32 left[4];
      load_matrices(left, &narrow.at(first + lane() % 16, 16 * k + lane() / 16 * 8));
      UNROLLED for (int n = 0; n < 4; n++) mma(sums[n], left, words[k][n][0], words[k][n][1]);
    }
    UNROLLED for (int j = 0; j < 2 * V; j++) product[j / V][j % V] = sums[j % V / 2][j / V * 2 + j % 2];
  }
};

// A Strip is a warp's channels.
struct Strip {
  const ProductNorm &norm;
  int column = warp() % STRIPS * 32 + V * seat(); // the thread's first channel within the block
  int band = warp() / STRIPS;                     // which of a stage's rows it takes
  i64 channel = i64(blockIdx.x) * CHANNELS + column;
  bool live = channel < norm.channels;
  Factor<X_DEPTH> x_factor{norm.x_filter, norm.channels, channel - V * seat(), norm.x_filter.depth, 1};
  Factor<DY_DEPTH> dy_factor{norm.dy_filter, norm.channels, channel - V * seat(), 1, norm.channels};

  // typical finds a value of each channel about which to sum.
  INLINE void typical(W (&value)[V]) const {
    i64 depth = norm.x_filter.depth;
    stage(0).x.fetch(norm.x + (norm.rows * 173 >> 10) * depth, (norm.rows * 352 >> 10) * depth, 3, depth);
    await_copies();
    W product[2][V];
    x_factor.multiply(product, stage(0).x, 0);
    UNROLLED for (int j = 0; j < V; j++) {
      auto row = [&](int i) { return __shfl_sync(~0u, product[0][j], 4 * i + seat()); };
      value[j] = median(row(0), row(1), row(2));
    }
    __syncthreads();
  }

  // sweep calls take(x, incoming) for each of the thread's accesses. That leaves
  // the result in x, and returns its mask.
  template <class Take> INLINE void sweep(Take take) const {
    int all = (norm.rows + ROWS - 1) / ROWS, turns = (all - blockIdx.y + gridDim.y - 1) / gridDim.y;
    auto top = [&](int turn) {
      int place = blockIdx.y + turn * gridDim.y;
      return i64(SUMS ? all - 1 - place : place) * ROWS;
    };
    auto height = [&](int turn) { return int(least<i64>(norm.rows - top(turn), ROWS)); };

    // A thread delivers the very chunks that it then fetches anew, so no barrier lies between the two.
    auto each_chunk = [&](int turn, auto f) {
      int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS, c = blockIdx.x * CHANNELS + chunk * V;
      int rows = c < norm.channels ? height(turn) : 0;
      i64 offset = (top(turn) + row) * norm.channels + c;
      UNROLLED for (int i = 0; i < 2 * STACK; i++, row += 8 * BANDS, offset += 8 * BANDS * norm.channels) {
        if (row < rows) f(stage(turn), row * Stage::PITCH + chunk, offset);
      }
    };
    auto fetch = [&](Stage &s, int at, i64 offset) {
      if (DY && !DY_DEPTH) copy_chunk(&s.stream(DY_STREAM, at), norm.dy + offset, true);
      if (SECOND) copy_chunk(&s.stream(SECOND_STREAM, at), norm.dy2 + offset, true);
      if (RESIDUAL) copy_chunk(&s.stream(RESIDUAL_STREAM, at), norm.residual + offset, true);
      if (!X_DEPTH) copy_chunk(&s.stream(X_STREAM, at), norm.x + offset, true);
      if (DY && MASK) copy_word(&s.masks[at], (const u32 *)norm.mask + (offset >> 5));
    };
    auto deliver = [&](Stage &s, int at, i64 offset) {
      store(norm.out + offset, s.streams[at]);
      if (!DY && MASK) norm.mask[offset >> 3] = s.masks[at];
    };
    auto fetch_narrow = [&](auto &tile, const T *from, i64 depth, int turn) { tile.fetch(from + top(turn) * depth, depth, height(turn), depth); };

    _Pragma("unroll 1") for (int turn = 1 - STAGES; turn <= turns; turn++) {
      if (turn >= 0) await_copies<STAGES - 2>();
      if (turn > 0 && WRITES) each_chunk(turn - 1, deliver);
      if (int next = turn + STAGES - 1; next < turns) {
        if (X_DEPTH) fetch_narrow(stage(next).x, norm.x, norm.x_filter.depth, next);
        if (DY_DEPTH) fetch_narrow(stage(next).dy, norm.dy, norm.dy_filter.depth, next);
        each_chunk(next, fetch);
      }
      close_copies();
      if (turn < 0 || turn == turns) continue;

      Stage &s = stage(turn);
      int rows = height(turn), row = band * WARP_ROWS + quad();
      u32 offset = (top(turn) + row) * norm.channels + channel; // only its lowest bits count
      _Pragma("unroll 2") for (int m = 0; m < STACK; m++) {
        W x[2][V], dy[2][V];
        x_factor.multiply(x, s.x, band * WARP_ROWS + 16 * m);
        dy_factor.multiply(dy, s.dy, band * WARP_ROWS + 16 * m);
        UNROLLED for (int r = 0; r < 2; r++, row += 8) {
          if (SUMS && row >= rows) continue;
          int at = row * Stage::PITCH + column / V;
          Incoming in = {};
          if (DY) in.dy = DY_DEPTH ? pack<T>(dy[r]) : s.stream(DY_STREAM, at);
          if (SECOND) in.dy2 = s.stream(SECOND_STREAM, at);
          if (RESIDUAL) in.residual = s.stream(RESIDUAL_STREAM, at);
          if (!X_DEPTH) {
            Vector stored = s.stream(X_STREAM, at);
            UNROLLED for (int j = 0; j < V; j++) x[r][j] = stored[j];
          }
          if (DY && MASK) in.bits = s.masks[at] >> (offset & 31);
          u32 bits = take(x[r], in);
          if (WRITES) s.streams[at] = pack<T>(x[r]);
          if (!DY && MASK) s.masks[at] = bits;
        }
      }
    }
  }

  // add_up totals two sums for each channel over the whole group, in a fixed order. It is true in
  // the group's last block, where thread i then has those of the block's channel i.
  INLINE bool add_up(W (&sums)[2][V], W (&totals)[2]) const {
    constexpr int COLUMNS = 2 * CHANNELS, READERS = COLUMNS / 4, DEEP = THREADS / READERS, TOGETHER = 16;
    auto table = (W(*)[COLUMNS])stage_memory;
    auto total = [&](int i, int rows) {
      W sum = 0;
      for (int row = 0; row < rows; row++) sum += table[row][i];
      return sum;
    };
    __syncthreads();
    UNROLLED for (int j = 0; j < 2 * V; j++) {
      W sum = sums[j / V][j % V];
      UNROLLED for (int gap = 4; gap < 32; gap *= 2) sum += __shfl_xor_sync(~0u, sum, gap);
      if (quad() == 0) table[band][j / V * CHANNELS + column + j % V] = sum;
    }
    __syncthreads();
    W *parts = norm.parts + i64(blockIdx.x) * gridDim.y * COLUMNS;
    for (int i = threadIdx.x; i < COLUMNS; i += THREADS) parts[blockIdx.y * COLUMNS + i] = total(i, BANDS);
    if (!last_of(gridDim.y, norm.tickets + blockIdx.x)) return false;

    int row = threadIdx.x / READERS, i = threadIdx.x % READERS * 4;
    W sum[4] = {};
    for (int start = row; start < gridDim.y; start += TOGETHER * DEEP) {
      Pack<W, 4> read[TOGETHER] = {};
      UNROLLED for (int u = 0; u < TOGETHER; u++) {
        if (int block = start + u * DEEP; block < gridDim.y) read[u] = load<4, FOREIGN>(parts + block * COLUMNS + i);
      }
      UNROLLED for (int u = 0; u < 4 * TOGETHER; u++) sum[u % 4] += read[u / 4][u % 4];
    }
    UNROLLED for (int j = 0; j < 4; j++) table[row][i + j] = sum[j];
    __syncthreads();
    if (threadIdx.x < CHANNELS) totals[0] = total(threadIdx.x, DEEP), totals[1] = total(CHANNELS + threadIdx.x, DEEP);
    return true;
  }
};
