// The gradient of a grouped convolution's filter; grouped.cuh lists the macros.
//
// Each warp keeps the sums for some of a sheaf's pieces in its registers, and each band of
// each block leaves one part of the gradient.
#include "grouped.cuh"

struct Args {
  const T *x, *dy;
  W *parts; // [gridDim.y][BANDS] filters
  Geometry geometry;
};

constexpr int OWN = (STEPS + SHARERS - 1) / SHARERS; // steps
constexpr int COLUMNS = OUT / 8;

extern "C" __global__ void __launch_bounds__(THREADS, 1) grouped_weight(ARGS Args args) {
  begin();
  const Geometry &g = args.geometry;
  Role role(g);
  auto window = [&](int turn) { return (T *)window_memory + turn % 2 * (g.in.room * IN_PITCH + g.out.room * OUT_PITCH); };
  auto fetch = [&](int tile, T *to) {
    Corner corner = g.tile(tile);
    each_chunk<SHEAVES * IN>(g.in, g.window(corner), [&](int at, u64 from, bool exists) { copy_chunk(to + at, args.x + from, exists); });
    to += g.in.room * IN_PITCH;
    each_chunk<SHEAVES * OUT>(g.out, corner, [&](int at, u64 from, bool exists) { copy_chunk(to + at, args.dy + from, exists); });
  };
  fetch(blockIdx.y, window(0));

  int pieces[OWN];
  UNROLLED for (int m = 0; m < OWN; m++) pieces[m] = g.piece(2 * (role.sharer * OWN + m) + lane() / 8 % 2) + role.sheaf * IN;
  W sums[OWN][COLUMNS][4] = {};
  for (int tile = blockIdx.y, turn = 0; tile < g.tiles; tile += gridDim.y, turn++) {
    await_copies();
    if (tile + gridDim.y < g.tiles) fetch(tile + gridDim.y, window(turn + 1));
    for (int first = 16 * role.band; role.live && first < g.out.pixels; first += 16 * BANDS) {
      const T *x = window(turn) + g.under(first + lane() / 16 * 8 + lane() % 8);
      const T *dy = window(turn) + g.in.room * IN_PITCH + (first + lane() % 16) * OUT_PITCH + role.sheaf * OUT;
      u32 left[4], right[(COLUMNS + 1) / 2][4];
      UNROLLED for (int n = 0; n < COLUMNS; n += 2) load_matrices<true>(right[n / 2], dy + 8 * least(n + lane() / 16, COLUMNS - 1));
      UNROLLED for (int m = 0; m < OWN; m++) {
        load_matrices<true>(left, x + pieces[m]);
        UNROLLED for (int n = 0; n < COLUMNS; n++) mma(sums[m][n], left, right[n / 2][n % 2 * 2], right[n / 2][n % 2 * 2 + 1]);
      }
    }
  }

  if (!role.live) return;
  W *part = args.parts + (i64(blockIdx.y * BANDS + role.band) * g.out.channels + (blockIdx.x * SHEAVES + role.sheaf) * OUT) * TAPS * GROUP_IN;
  UNROLLED for (int m = 0; m < OWN; m++) UNROLLED for (int n = 0; n < COLUMNS; n++) UNROLLED for (int e = 0; e < 4; e++) {
    int piece = 2 * (role.sharer * OWN + m) + e / 2, input = piece % (IN / 8) * 8 + quad(), output = 8 * n + 2 * seat() + e % 2;
    if (piece < PIECES && input / GROUP_IN == output / GROUP_OUT) part[(output * TAPS + piece / (IN / 8)) * GROUP_IN + input % GROUP_IN] = sums[m][n][e];
  }
}
