// All the rounds of a recurrent layer in one launch, with the weights held on the chip.
//
// A block has one slice of the units, and their weights. It serves teams of sequences,
// in one direction. Its warps share out the terms of each product, and their sums meet in
// shared memory. Blocks pass messages through a ring in L2, with no barrier: an empty
// place is all ones, which no message is, and a reader waits until it sees none.
//
//   UNITS   in a slice, a multiple of 16
//   SLICES  as many as cover the hidden units
//   ROWS    the sequences in a team, a multiple of 8
//   HELD    how many of a thread's fragments of the weights stay in registers
#include "mma.cuh"
#include "recurrent.cuh"

constexpr int WARPS = THREADS / 32;
// A block's product is [HEIGHT, DEPTH]·[DEPTH, ROWS]. A warp reads 8 rows of a message in strips of 64 bytes.
constexpr int HEIGHT = RECEIVED * UNITS, DEPTH = SENT * SLICES * UNITS;
constexpr int STRIP = 64 / sizeof(T), CHUNK = STRIP / 4, STRIPS = (DEPTH + STRIP - 1) / STRIP, OWN_STRIPS = (STRIPS + WARPS - 1) / WARPS;
constexpr int FRAGMENTS = OWN_STRIPS * (HEIGHT / 16) * 2, SLOT = ROWS * STRIPS * STRIP;

// A writer empties its places two rounds after it filled them, when all have read them. A
// fence on each side then comes before they are read again, within 2·FENCE_PERIOD + 4 rounds.
constexpr int RING = 16, FENCE_PERIOD = 6;

using Bits = Either<sizeof(T) == 2, u16, u32>;
constexpr Bits EMPTY = Bits(~0u);

// recurrent_prepare empties the rings, and lays the weights out as the threads will read
// them: [directions, SLICES, FRAGMENTS, THREADS] of 16 bytes.
KERNEL recurrent_prepare(ARGS Args args) {
  begin();
  i64 teams = (args.batch + ROWS - 1) / ROWS;
  for (i64 i = thread_index(); i < DIRECTIONS * teams * RING * SLOT / CHUNK; i += i64(gridDim.x) * THREADS) ((uint4 *)args.messages)[i] = {~0u, ~0u, ~0u, ~0u};

  int fragment = blockIdx.x % FRAGMENTS, slice = blockIdx.x / FRAGMENTS % SLICES, direction = blockIdx.x / FRAGMENTS / SLICES;
  int strip = fragment / 2 / (HEIGHT / 16) * WARPS + warp(), first_row = fragment / 2 % (HEIGHT / 16) * 16 + quad();
  // The order of a sum's terms is free, so a lane's are those of one access to a message.
  ((Pack<T, CHUNK> *)args.fragments)[thread_index()] = generate<T, CHUNK>([&](int i) {
    constexpr int WORD = CHUNK / 4;
    int row = first_row + i / WORD % 2 * 8, k = strip * STRIP + seat() * CHUNK + (fragment % 2 * 2 + i / WORD / 2) * WORD + i % WORD;
    int own = slice * UNITS + row % UNITS, other = k % (SLICES * UNITS), gate = BACKWARD ? k / (SLICES * UNITS) : row / UNITS;
    if (own >= HIDDEN || other >= HIDDEN || k >= DEPTH) return T{};
    return args.w[(i64(direction * GATES + gate) * HIDDEN + (BACKWARD ? other : own)) * HIDDEN + (BACKWARD ? own : other)];
  });
}

INLINE void post(Bits *at, Bits bits) {
  if constexpr (sizeof(T) == 2) asm volatile("st.relaxed.gpu.global.b16 [%0], %1;" ::"l"(at), "h"(u16(bits)) : "memory");
  else asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(at), "r"(u32(bits)) : "memory");
}

INLINE uint4 peek(const Bits *at) {
  uint4 v;
  asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(at) : "memory");
  return v;
}

INLINE bool has_empty(uint4 v) {
  if constexpr (sizeof(T) == 4) return most(most(v.x, v.y), most(v.z, v.w)) == EMPTY;
  u32 top = __vmaxu2(__vmaxu2(v.x, v.y), __vmaxu2(v.z, v.w));
  return u16(top) == EMPTY || top >> 16 == EMPTY;
}

INLINE Bits encode(W value) {
  T narrowed = narrow<T>(value);
  Bits bits;
  memcpy(&bits, &narrowed, sizeof bits);
  return bits == EMPTY ? EMPTY >> 1 : bits; // another NaN
}

struct Shared {
  uint4 fragments[FRAGMENTS - HELD + 1][THREADS];
  float sums[WARPS][ROWS][HEIGHT + 4];
};

// multiply leaves in shared memory the warp's share of the product with the messages in a slot.
INLINE void multiply(Shared &shared, const uint4 (&held)[HELD], const Bits *slot) {
  constexpr int TILES = ROWS / 8, BURST = least(OWN_STRIPS, most(8 / TILES, 1));
  float sums[HEIGHT / 16][TILES][4] = {};
  UNROLLED for (int first = 0; first < OWN_STRIPS; first += BURST) {
    uint4 messages[BURST][TILES];
    for (u32 tries = 0;; tries++) {
      bool waiting = false;
      UNROLLED for (int i = 0; i < BURST; i++) UNROLLED for (int n = 0; n < TILES; n++) {
        int strip = (first + i) * WARPS + warp();
        if (strip * STRIP + seat() * CHUNK >= DEPTH) messages[i][n] = {};
        else if (tries == 0 || has_empty(messages[i][n])) messages[i][n] = peek(slot + (n * STRIPS + strip) * 8 * STRIP + lane() * CHUNK);
      }
      UNROLLED for (int i = 0; i < BURST; i++) UNROLLED for (int n = 0; n < TILES; n++) waiting |= has_empty(messages[i][n]);
      if (!__any_sync(~0u, waiting)) break;
      if (tries > 1 << 25) __trap(); // after many seconds, an error is better than a hang
    }
    UNROLLED for (int i = 0; i < least(BURST, OWN_STRIPS - first); i++) UNROLLED for (int half = 0; half < 2; half++) UNROLLED for (int m = 0; m < HEIGHT / 16; m++) {
      int f = ((first + i) * (HEIGHT / 16) + m) * 2 + half;
      uint4 w = f < HELD ? held[least(f, HELD - 1)] : shared.fragments[f - HELD][threadIdx.x];
      u32 left[4] = {w.x, w.y, w.z, w.w};
      UNROLLED for (int n = 0; n < TILES; n++) mma(sums[m][n], left, half ? messages[i][n].z : messages[i][n].x, half ? messages[i][n].w : messages[i][n].y);
    }
  }
  __syncthreads();
  UNROLLED for (int m = 0; m < HEIGHT / 16; m++) UNROLLED for (int n = 0; n < TILES; n++) UNROLLED for (int e = 0; e < 4; e++) {
    shared.sums[warp()][8 * n + 2 * seat() + e % 2][16 * m + e / 2 * 8 + quad()] = sums[m][n][e];
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) recurrent_resident(ARGS Args args) {
  constexpr int OWN_UNITS = (ROWS * UNITS + THREADS - 1) / THREADS;
  static_assert(sizeof(Shared) <= SHARED, "the launch asks for too little");
  extern __shared__ uint4 memory[];
  auto &shared = *(Shared *)memory;
  begin();
  int slice = blockIdx.x % SLICES, direction = blockIdx.x / SLICES % DIRECTIONS, teams = (args.batch + ROWS - 1) / ROWS;
  const uint4 *fragments = (uint4 *)args.fragments + (direction * SLICES + slice) * FRAGMENTS * THREADS + threadIdx.x;
  uint4 held[HELD];
  UNROLLED for (int f = 0; f < HELD; f++) held[f] = fragments[f * THREADS];
  for (int f = HELD; f < FRAGMENTS; f++) shared.fragments[f - HELD][threadIdx.x] = fragments[f * THREADS];

  _Pragma("unroll 1") for (int round = 0; round <= args.length; round++) {
    _Pragma("unroll 1") for (int team = blockIdx.x / SLICES / DIRECTIONS; team < teams; team += args.groups) {
      auto slot = [&](int round) { return (Bits *)args.messages + (i64(direction * teams + team) * RING + round % RING) * SLOT; };
      auto each = [&](auto f) {
        UNROLLED for (int i = 0; i < OWN_UNITS; i++) {
          int row = (i * THREADS + threadIdx.x) / UNITS, unit = (i * THREADS + threadIdx.x) % UNITS;
          if (row < ROWS) f(i, row, unit, team * ROWS + row < args.batch && slice * UNITS + unit < HIDDEN);
        }
      };
      auto place = [&](int row, int unit, int part) {
        u32 k = (part * SLICES + slice) * UNITS + unit;
        return ((row / 8 * STRIPS + k / STRIP) * 8 + row % 8) * STRIP + k % STRIP;
      };
      Unit units[OWN_UNITS];
      each([&](int i, int row, int unit, bool real) {
        if (real) units[i].load(args, round, direction, team * ROWS + row, slice * UNITS + unit);
      });
      if (round > 0) multiply(shared, held, slot(round - 1));
      each([&](int i, int row, int unit, bool real) {
        W product[RECEIVED] = {};
        if (round > 0) UNROLLED for (int j = 0; j < RECEIVED; j++) UNROLLED for (int w = 0; w < WARPS; w++) product[j] += shared.sums[w][row][j * UNITS + unit];
        if (real) units[i].step(args, round, product);
        UNROLLED for (int j = 0; j < SENT; j++) post(slot(round) + place(row, unit, j), real ? encode(units[i].message[j]) : 0);
      });
      each([&](int i, int row, int unit, bool real) {
        if (real) units[i].save(args, round);
        if (round >= 2) UNROLLED for (int j = 0; j < SENT; j++) post(slot(round - 2) + place(row, unit, j), EMPTY);
      });
    }
    if (round % FENCE_PERIOD == 0) fence();
  }
}
