// Tiles in shared memory, and a warp's products with them. The results are laid
// out as the tensor cores lay them out, even where those cannot be used.
//
//   STACK       a warp has so many times 16 rows
//   ALIGNED     every row in global memory starts and ends on a multiple of 16 bytes
//   WARPGROUPS  products are those of warpgroup.cuh, and STACK is 1
#pragma once
#include "mma.cuh"
#if WARPGROUPS
#include "warpgroup.cuh"
#endif

using W = Wide<T>;

constexpr int CHUNK = 16 / sizeof(T), WARP_ROWS = 16 * STACK;

// A team is the warps that make a product together, and so must take the same branches.
constexpr int TEAM_WARPS = WARPGROUPS ? 4 : 1, TEAM_ROWS = TEAM_WARPS * WARP_ROWS;

// team_row returns the first row of the thread's team. The shuffle shows the compiler that lanes agree.
INLINE int team_row() { return __shfl_sync(~0u, warp() / TEAM_WARPS, 0) * TEAM_ROWS; }

// Sums is a lane's share of a matrix of WARP_ROWS rows and N columns.
template <int N> using Sums = W[STACK][N / 8][4];

INLINE u32 shared_address(const void *at) { return __cvta_generic_to_shared(at); }

// copy_chunk starts to copy 16 bytes, or to zero them. See await_copies.
INLINE void copy_chunk(void *to, const void *from, bool present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(present ? 16 : 0) : "memory");
#else
  *(uint4 *)to = present ? *(const uint4 *)from : uint4{};
#endif
}

// copy_word starts to copy 4 bytes.
INLINE void copy_word(u32 *to, const u32 *from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *to = *from;
#endif
}

// close_copies makes a batch of the thread's copies since the last.
INLINE void close_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// await_copies ends when all the block's threads have got here, and their copies are done,
// but for the last PENDING batches.
template <int PENDING = 0> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  if constexpr (PENDING == 0) asm volatile("cp.async.wait_all;" ::: "memory");
  else asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
  if constexpr (WARPGROUPS) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

// load_matrices gives each lane a word of each of four matrices of 8 rows of 16
// bytes. Each lane gives the address of one row.
template <bool transposed = false> INLINE void load_matrices(u32 (&r)[4], const T *row) {
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)));
  }
}

// A Tile spreads each column over the banks: by a gap after each row, or for warpgroups
// by cutting the rows into panels and shuffling their chunks.
template <int ROWS, int WIDTH> struct alignas(WARPGROUPS ? 1024 : 16) Tile {
  static constexpr u32 CHUNKS = WIDTH / CHUNK, PANEL = least(WIDTH & -WIDTH, 64), PITCH = WARPGROUPS ? WIDTH : WIDTH + CHUNK;
  mutable T elements[ROWS * PITCH];

  INLINE T &at(u32 row, u32 column) const {
    if constexpr (!WARPGROUPS) return elements[row * PITCH + column];
    else return elements[(column / PANEL * ROWS + row) * PANEL + (column % PANEL ^ row % 8 * PANEL / 64 * 8)];
  }

#if WARPGROUPS
  // from describes what starts at a row that 8 divides.
  INLINE u64 from(u32 row, u32 column) const {
    u64 start = describe(shared_address(elements), 2 * PANEL, 2 * PANEL * ROWS, 16 * PANEL);
    return start >> 32 << 32 | u32(start) + ((column / PANEL * ROWS + row) * PANEL + column % PANEL) / 8;
  }
#endif

  // fetch starts to copy a matrix, and fills the rest of the tile with zeros.
  INLINE void fetch(const T *from, i64 stride, int rows, int width) {
    constexpr int STEP = THREADS / CHUNKS; // rows
    static_assert(STEP > 0, "a row has more chunks than the block has threads");
    int own = threadIdx.x / CHUNKS, column = threadIdx.x % CHUNKS * CHUNK;
    if (THREADS % CHUNKS != 0 && own >= STEP) return;
    const T *chunk = from + own * stride + column;
    UNROLLED for (int first = 0; first < ROWS; first += STEP, chunk += STEP * stride) {
      int row = first + own;
      if (first + STEP > ROWS && row >= ROWS) break;
      if constexpr (ALIGNED) copy_chunk(&at(row, column), chunk, row < rows && column < width);
      else *(Pack<T, CHUNK> *)&at(row, column) = load_some<CHUNK>(chunk, row < rows ? width - column : 0);
    }
  }

  // deliver writes the warp's rows of a matrix, by way of the tile, in whole chunks.
  INLINE void deliver(T *to, i64 stride, int rows, int width, const Sums<WIDTH> &sums) {
    int first = warp() * WARP_ROWS;
    UNROLLED for (int m = 0; m < STACK; m++) UNROLLED for (int n = 0; n < WIDTH / 8; n++) UNROLLED for (int e = 0; e < 4; e += 2) {
      W pair[2] = {sums[m][n][e], sums[m][n][e + 1]};
      *(Pack<T, 2> *)&at(first + 16 * m + 4 * e + quad(), 8 * n + 2 * seat()) = pack<T>(pair);
    }
    __syncwarp();
    UNROLLED for (int i = 0; i < WARP_ROWS * CHUNKS; i += 32) {
      int row = first + (i + lane()) / CHUNKS, column = (i + lane()) % CHUNKS * CHUNK;
      if (row >= rows || column >= width) continue;
      if constexpr (ALIGNED) store(to + row * stride + column, load<CHUNK>(&at(row, column)));
      else for (int k = 0; k < least(CHUNK, width - column); k++) to[row * stride + column + k] = at(row, column + k);
    }
  }
};

// each calls f(m, n, e) for the indices of Sums<N>.
template <int N, class F> INLINE void each(F f) {
  UNROLLED for (int m = 0; m < STACK; m++) UNROLLED for (int n = 0; n < N / 8; n++) UNROLLED for (int e = 0; e < 4; e++) f(m, n, e);
}

// as_operand rounds 16 columns of a, from the kth 8 on, to the left operand of a product.
template <int N> INLINE void as_operand(u32 (&left)[4], const W (&a)[N][4], int k) {
  UNROLLED for (int e = 0; e < 4; e++) {
    W pair[2] = {a[k + e / 2][e % 2 * 2], a[k + e / 2][e % 2 * 2 + 1]};
    left[e] = pack<T>(pair).words[0];
  }
}

// dot sets c to the products of the warp's rows of a with each row of b, and mix adds to c
// the product of a, rounded to T, with b. Each may return before it is done. settle waits
// for the one that writes c, which PENDING later ones may follow.
#if WARPGROUPS

template <int ROWS, int N, int WIDTH> INLINE void dot(Sums<N> &c, const Tile<ROWS, WIDTH> &a, const Tile<N, WIDTH> &b) {
  int first = team_row();
  open_products();
  UNROLLED for (int k = 0; k < WIDTH; k += 16) start_dot<N>(c[0], a.from(first, k), b.from(0, k), k > 0);
  close_products();
}

template <int N, int WIDTH> INLINE void mix(Sums<WIDTH> &c, const Sums<N> &a, const Tile<N, WIDTH> &b) {
  constexpr int PIECE = least(WIDTH & -WIDTH, 128);
  u32 left[N / 16][4];
  UNROLLED for (int k = 0; k < N / 16; k++) as_operand(left[k], a[0], 2 * k);
  pin(left), pin(c[0]);
  open_products();
  UNROLLED for (int k = 0; k < N / 16; k++) UNROLLED for (int n = 0; n < WIDTH; n += PIECE) start_mix<PIECE>(c[0] + n / 8, left[k], b.from(16 * k, n));
  close_products();
}

template <int PENDING = 0, class S> INLINE void settle(S &c) {
  await_products<PENDING>();
  pin(c[0]);
}

#else

template <int ROWS, int N, int WIDTH> INLINE void dot(Sums<N> &c, const Tile<ROWS, WIDTH> &a, const Tile<N, WIDTH> &b) {
  int first = warp() * WARP_ROWS;
  each<N>([&](int m, int n, int e) { c[m][n][e] = 0; });
  if constexpr (TENSOR_CORES) {
    // Unrolled in full, float32's longer code would overflow the instruction cache.
    constexpr int UNROLL = is_half<T> ? WIDTH : 2;
    _Pragma("unroll UNROLL") for (int k = 0; k < WIDTH; k += 2 * CHUNK) {
      u32 left[STACK][4], right[4];
      UNROLLED for (int m = 0; m < STACK; m++) load_matrices(left[m], &a.at(first + 16 * m + lane() % 16, k + lane() / 16 * CHUNK));
      UNROLLED for (int n = 0; n < N / 8; n += 2) {
        load_matrices(right, &b.at(8 * n + lane() / 16 * 8 + lane() % 8, k + lane() / 8 % 2 * CHUNK));
        UNROLLED for (int m = 0; m < STACK; m++) mma(c[m][n], left[m], right[0], right[1]), mma(c[m][n + 1], left[m], right[2], right[3]);
      }
    }
  } else {
    _Pragma("unroll 2") for (int k = 0; k < WIDTH; k++) {
      UNROLLED for (int m = 0; m < STACK; m++) UNROLLED for (int n = 0; n < N / 8; n++) UNROLLED for (int e = 0; e < 4; e++) {
        c[m][n][e] += widen(a.at(first + 16 * m + e / 2 * 8 + quad(), k)) * widen(b.at(8 * n + 2 * seat() + e % 2, k));
      }
    }
  }
}

template <int N, int WIDTH> INLINE void mix(Sums<WIDTH> &c, const Sums<N> &a, const Tile<N, WIDTH> &b) {
  if constexpr (TENSOR_CORES && is_half<T>) {
    UNROLLED for (int k = 0; k < N / 8; k += 2) {
      u32 left[STACK][4], right[4];
      UNROLLED for (int m = 0; m < STACK; m++) as_operand(left[m], a[m], k);
      UNROLLED for (int n = 0; n < WIDTH / 8; n += 2) {
        load_matrices<true>(right, &b.at(8 * k + lane() % 16, 8 * n + lane() / 16 * 8));
        UNROLLED for (int m = 0; m < STACK; m++) mma(c[m][n], left[m], right[0], right[1]), mma(c[m][n + 1], left[m], right[2], right[3]);
      }
    }
  } else if constexpr (TENSOR_CORES) { // the order of a sum's terms is free, so each lane gives those that it has
    UNROLLED for (int k = 0; k < N / 8; k++) UNROLLED for (int n = 0; n < WIDTH / 8; n++) UNROLLED for (int m = 0; m < STACK; m++) {
      u32 left[4];
      UNROLLED for (int e = 0; e < 4; e++) left[e] = __float_as_uint(a[m][k][e % 2 * 2 + e / 2]);
      auto right = [&](int row) { return __float_as_uint(widen(b.at(8 * k + 2 * seat() + row, 8 * n + quad()))); };
      mma(c[m][n], left, right(0), right(1));
    }
  } else {
    UNROLLED for (int k = 0; k < N / 8; k++) _Pragma("unroll 1") for (int owner = 0; owner < 4; owner++) {
      UNROLLED for (int m = 0; m < STACK; m++) UNROLLED for (int e = 0; e < 4; e++) {
        W left = __shfl_sync(~0u, a[m][k][e], owner, 4);
        UNROLLED for (int n = 0; n < WIDTH / 8; n++) UNROLLED for (int j = 0; j < 2; j++) {
          c[m][n][e / 2 * 2 + j] += left * widen(b.at(8 * k + 2 * owner + e % 2, 8 * n + 2 * seat() + j));
        }
      }
    }
  }
}

template <int PENDING = 0, class S> INLINE void settle(S &) {}

#endif

// across_quad merges what the four lanes that share a row have.
template <class Merge> INLINE W across_quad(W mine, Merge merge) {
  mine = merge(mine, __shfl_xor_sync(~0u, mine, 1));
  return merge(mine, __shfl_xor_sync(~0u, mine, 2));
}

INLINE W quad_sum(W mine) { return across_quad(mine, [](W a, W b) { return a + b; }); }
