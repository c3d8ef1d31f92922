// A grouped convolution. Besides the macros that grouped.cuh lists:
//
//   TURNED      whether this is the input's gradient, for which the filter is flipped and transposed
//   UP_H, UP_W  for that, the forward's strides
//   BLOCKS      how many should share a multiprocessor
//
// Each warp keeps the filter for some of a sheaf's outputs in its registers.
#include "grouped.cuh"

struct Args {
  const T *x, *filter;
  T *y;
  Geometry geometry;
};

constexpr int OWN = (OUT / 8 + SHARERS - 1) / SHARERS; // times 8 outputs
constexpr int SHEAF_FILTER = OUT * TAPS * GROUP_IN;

// weight returns what joins one of a sheaf's outputs with a piece's channel.
INLINE u32 weight(const T *filter, int output, int piece, int channel) {
  int tap = piece / (IN / 8), input = piece % (IN / 8) * 8 + channel;
  if (piece >= PIECES || output >= OUT || input / GROUP_IN != output / GROUP_OUT) return 0;
  if (TURNED) return filter[(input * TAPS + TAPS - 1 - tap) * GROUP_OUT + output % GROUP_OUT].bits;
  return filter[(output * TAPS + tap) * GROUP_IN + input % GROUP_IN].bits;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) grouped(ARGS Args args) {
  begin();
  const Geometry &g = args.geometry;
  Role role(g);
  auto window = [&](int turn) { return (T *)window_memory + turn % 2 * g.in.room * IN_PITCH; };
  T *results = window(1) + g.in.room * IN_PITCH;
  auto fetch = [&](int tile, T *to) {
    each_chunk<SHEAVES * IN, UP_H, UP_W>(g.in, g.window(g.tile(tile)), [&](int at, u64 from, bool exists) { copy_chunk(to + at, args.x + from, exists); });
  };

  // The filter comes by way of the room for the second window.
  int sheaves = least<int>(g.in.channels / IN - blockIdx.x * SHEAVES, SHEAVES);
  for (int i = 8 * threadIdx.x; i < sheaves * SHEAF_FILTER; i += 8 * THREADS) {
    copy_chunk(window(1) + i, args.filter + i64(blockIdx.x) * SHEAVES * SHEAF_FILTER + i, true);
  }
  close_copies();
  fetch(blockIdx.y, window(0));
  close_copies();
  await_copies<1>();
  u32 filter[STEPS][OWN][2];
  UNROLLED for (int i = 0; i < 2 * STEPS; i++) UNROLLED for (int n = 0; n < OWN; n++) {
    auto half = [&](int e) { return weight(window(1) + role.sheaf * SHEAF_FILTER, 8 * (role.sharer * OWN + n) + quad(), i, 2 * seat() + e); };
    filter[i / 2][n][i % 2] = half(0) | half(1) << 16;
  }

  for (int tile = blockIdx.y, turn = 0; tile < g.tiles; tile += gridDim.y, turn++) {
    await_copies();
    if (tile + gridDim.y < g.tiles) fetch(tile + gridDim.y, window(turn + 1));
    for (int first = 16 * role.band; role.live && first < g.out.pixels; first += 16 * BANDS) {
      bool second = lane() >= 16;
      const T *x = window(turn) + g.under(first + lane() % 16) + role.sheaf * IN;
      W sums[OWN][4] = {};
      UNROLLED for (int s = 0; s < STEPS; s++) {
        u32 left[4];
        load_matrices(left, x + (IN % 16 == 0 ? g.piece(2 * s) + 8 * second : second ? g.piece(2 * s + 1) : g.piece(2 * s)));
        UNROLLED for (int n = 0; n < OWN; n++) mma(sums[n], left, filter[s][n][0], filter[s][n][1]);
      }
      UNROLLED for (int n = 0; n < OWN; n++) UNROLLED for (int e = 0; e < 4; e += 2) {
        int output = 8 * (role.sharer * OWN + n) + 2 * seat();
        W pair[2] = {sums[n][e], sums[n][e + 1]};
        if (output < OUT) *(Pack<T, 2> *)&results[(first + 4 * e + quad()) * OUT_PITCH + role.sheaf * OUT + output] = pack<T>(pair);
      }
    }
    __syncthreads();
    each_chunk<SHEAVES * OUT>(g.out, g.tile(tile), [&](int at, u64 to, bool exists) {
      if (exists) store(args.y + to, load<8>(results + at));
    });
  }
}
