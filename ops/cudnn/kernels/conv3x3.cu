// A 3×3 convolution of stride 1 whose groups, one or more, have up to 64 channels on each side.
// cuDNN's tiles are too wide for those. It is for compute capability 9.0, in half precision.
//
//   T, IN, OUT  the element type, and a group's channels on each side
//   TURNED      whether this is the input's gradient, for which the filter is flipped and transposed
//   WEIGHT      whether it is the filter's gradient
//
// blockIdx.x picks the group, and gridDim.y blocks take the result's tiles of 16×16 pixels in
// turns. The tensor cores read each patch of 8×8 pixels straight from the tile's window of the
// input, once for each tap.
#include "tile.cuh"

constexpr int WIDE = 64, TAPS = 9, SIDE = 16, PATCH = 8, REACH = SIDE + 2;

struct Images {
  T *at;
  int height, width, channels;
};

struct Args {
  Images in, out;
  T *filter;
  W *parts; // of the filter's gradient, one for each of gridDim.y
  Divisor across, down;
  int tiles, top, left;
};

template <int N> using Square = Tile<N * N, WIDE>;

struct Place {
  u32 image;
  int row, column;

  INLINE Place(const Args &args, u32 tile) : image(tile) {
    column = SIDE * args.across.split(image);
    row = SIDE * args.down.split(image);
  }

  // each_chunk calls f(pixel, column, address, whether it exists) for the thread's chunks
  // of a square that starts so far from here.
  template <int N, int OWN, class F> INLINE void each_chunk(const Images &images, int down, int across, F f) const {
    int chunk = threadIdx.x % 8 * 8;
    T *first = images.at + image * images.height * images.width * images.channels + blockIdx.x * OWN + chunk;
    _Pragma("unroll 4") for (u32 p = threadIdx.x / 8; p < N * N; p += THREADS / 8) {
      u32 y = row + down + p / N, x = column + across + p % N;
      f(p, chunk, first + int((y * images.width + x) * images.channels), chunk < OWN && y < images.height && x < images.width);
    }
  }

  template <int N, int OWN> INLINE void fetch(Square<N> &to, const Images &images, int down, int across) const {
    each_chunk<N, OWN>(images, down, across, [&](int p, int chunk, const T *from, bool exists) { copy_chunk(&to.at(p, chunk), from, exists); });
  }

  // each_patch calls f with the corner of each patch that is not wholly outside the result.
  template <class F> INLINE void each_patch(const Images &out, F f) const {
    _Pragma("unroll 1") for (int i = 0; i < 4; i++) {
      if (int y = i / 2 * PATCH, x = i % 2 * PATCH; row + y < out.height && column + x < out.width) f(y, x);
    }
  }
};

// rows_of describes runs of 8 pixels, one below another, from a place in a window on.
INLINE u64 rows_of(const Square<REACH> &window, int y, int x) {
  return describe(shared_address(window.elements) + (y * REACH + x) * 2 * WIDE, 2 * WIDE, 16, REACH * 2 * WIDE);
}

// moved adds to a description's address.
INLINE u64 moved(u64 start, int y, int x, int channel) { return start >> 32 << 32 | u32(start) + ((y * REACH + x) * WIDE + channel) / 8; }

extern __shared__ __align__(1024) uint4 square_memory[];

#if !WEIGHT

constexpr int STEPS = (IN + 15) / 16;

union Shared {
  Tile<WIDE, WIDE> taps[TAPS];
  struct {
    Square<REACH> windows[2];
    Square<PATCH> results[2];
  } work;
};

// A block is one warpgroup, which keeps the whole filter in its registers. Two share a
// multiprocessor, so that one multiplies while the other delivers.
extern "C" __global__ void __launch_bounds__(THREADS, 2) conv3x3(ARGS Args args) {
  static_assert(sizeof(Shared) == SHARED, "the host has another layout");
  begin();
  Shared &shared = *(Shared *)square_memory;
  constexpr int ROWS = TURNED ? IN : OUT, COLUMNS = TURNED ? OUT : IN;
  _Pragma("unroll 1") for (int tap = 0; tap < TAPS; tap++) {
    shared.taps[tap].fetch(args.filter + (blockIdx.x * ROWS * TAPS + tap) * COLUMNS, TAPS * COLUMNS, ROWS, COLUMNS);
  }
  await_copies();
  u32 filter[TAPS * STEPS][4];
  UNROLLED for (int tap = 0; tap < TAPS; tap++) UNROLLED for (int k = 0; k < STEPS; k++) {
    if (TURNED) load_matrices<true>(filter[tap * STEPS + k], &shared.taps[TAPS - 1 - tap].at(16 * k + lane() / 16 * 8 + lane() % 8, 16 * warp() + lane() / 8 % 2 * 8));
    else load_matrices(filter[tap * STEPS + k], &shared.taps[tap].at(16 * warp() + lane() % 16, 16 * k + lane() / 16 * 8));
  }
  pin(filter);
  __syncthreads();

  auto fetch = [&](int tile, int turn) { Place(args, tile).fetch<REACH, IN>(shared.work.windows[turn % 2], args.in, args.top, args.left); };
  fetch(blockIdx.y, 0);
  W sums[PATCH][4] = {};
  for (int tile = blockIdx.y, turn = 0, patches = 0; tile < args.tiles; tile += gridDim.y, turn++) {
    Place place(args, tile);
    await_copies();
    place.each_patch(args.out, [&](int y, int x) {
      u64 pixels = rows_of(shared.work.windows[turn % 2], y, x);
      open_products();
      UNROLLED for (int i = 0; i < TAPS * STEPS; i++) start_dot(sums, filter[i], moved(pixels, i / STEPS / 3, i / STEPS % 3, i % STEPS * 16), i > 0);
      close_products();
      if (y + x == 0 && tile + gridDim.y < args.tiles) fetch(tile + gridDim.y, turn + 1);
      await_products<0>();
      pin(sums);

      // The sums have a row for each channel, and the result wants one for each pixel.
      auto &result = shared.work.results[patches++ % 2];
      UNROLLED for (int n = 0; n < PATCH; n += 2) {
        u32 halves[4];
        as_operand(halves, sums, n);
        store_turned(&result.at(8 * n + lane() / 16 * 8 + lane() % 8, 16 * warp() + lane() / 8 % 2 * 8), halves);
      }
      __syncthreads();
      place.each_chunk<PATCH, OUT>(args.out, y, x, [&](int p, int chunk, T *to, bool exists) {
        if (exists) store(to, load<8>(&result.at(p, chunk)));
      });
    });
  }
}

#else

struct Stage {
  Square<REACH> x;
  Square<SIDE> dy;
};

// Each of a block's three warpgroups sums one row of taps.
extern "C" __global__ void __launch_bounds__(THREADS, 1) conv3x3(ARGS Args args) {
  static_assert(2 * sizeof(Stage) == SHARED, "the host has another layout");
  begin();
  Stage *stages = (Stage *)square_memory;
  auto fetch = [&](int tile, int turn) {
    Place place(args, tile);
    place.fetch<REACH, IN>(stages[turn % 2].x, args.in, args.top, args.left);
    place.fetch<SIDE, OUT>(stages[turn % 2].dy, args.out, 0, 0);
  };
  fetch(blockIdx.y, 0);

  int tap_row = team_row() / TEAM_ROWS, output = warp() % 4 * 16;
  W sums[3 * WIDE / 8][4] = {};
  for (int tile = blockIdx.y, turn = 0; tile < args.tiles; tile += gridDim.y, turn++) {
    Stage &stage = stages[turn % 2];
    await_copies();
    Place(args, tile).each_patch(args.out, [&](int y, int x) {
      u32 dy[PATCH / 2][4]; // each has two rows of the patch
      UNROLLED for (int k = 0; k < PATCH / 2; k++) {
        load_matrices<true>(dy[k], &stage.dy.at((y + 2 * k + lane() / 16) * SIDE + x + lane() % 8, output + lane() / 8 % 2 * 8));
      }
      u64 pixels = rows_of(stage.x, y + tap_row, x);
      pin(dy), pin(sums);
      open_products();
      UNROLLED for (int k = 0; k < PATCH / 2; k++) UNROLLED for (int i = 0; i < 3; i++) start_mix<WIDE>(sums + i * WIDE / 8, dy[k], moved(pixels, 2 * k, i, 0));
      close_products();
      if (y + x == 0 && tile + gridDim.y < args.tiles) fetch(tile + gridDim.y, turn + 1);
      await_products<0>();
      pin(dy), pin(sums);
    });
  }

  W *part = args.parts + i64(blockIdx.y * gridDim.x + blockIdx.x) * OUT * TAPS * IN;
  UNROLLED for (int i = 0; i < 3; i++) UNROLLED for (int n = 0; n < IN / 8; n++) UNROLLED for (int e = 0; e < 4; e += 2) {
    W pair[2] = {sums[i * WIDE / 8 + n][e], sums[i * WIDE / 8 + n][e + 1]};
    if (int o = output + quad() + 4 * e; o < OUT) store(part + (o * TAPS + 3 * tap_row + i) * IN + 8 * n + 2 * seat(), pair);
  }
}

#endif
