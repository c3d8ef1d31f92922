// What attention's kernels share. A block keeps ROWS queries, or keys, and streams
// the others past them SPAN at a time, fetching each tile while it works on the last.
// Every sum has one owner, so results are the same on every run.
//
//   FEATURES, VALUES        the sizes of a head, rounded up to multiples of 16
//   SPAN                    a power of two, from 16 to 128
//   BLOCKS                  how many must fit in a multiprocessor's registers
//   BIAS, BLOCKED, DROPOUT  whether the call has each
//   RECALL                  dropout's mask is read from args.kept, and not drawn
//   FOLD                    the scale, which is positive, joins the exponential's own factor
#pragma once
#include "tile.cuh"
#include "philox.cuh"

#define ATTENTION_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)

constexpr int ROWS = THREADS / 32 * WARP_ROWS;

// Heads is a tensor [batch, heads, rows, columns].
template <class E> struct Heads {
  E *data;
  i64 item, head, row, column;

  INLINE E *at(int i, int h, int r) const { return data + i * item + h * head + r * row; }
};

// Terms is what the gradient needs of each query.
struct alignas(16) Terms { W shift, residue, mean, unused; };

struct Args {
  Heads<T> q, k, v, y, dy, dq, dk, dv;
  Heads<W> bias;
  Heads<bool> blocked;
  W *log_sum_exp, *residue, *dbias;
  Terms *terms;
  const Stream *stream;
  u16 *kept; // [batch, heads, ⌈keys/16⌉, queries in whole eights], or null
  int batch, heads, group_size, queries, keys, features, values, reach;
  int share; // of the keys, for each row of the grid
  u32 dropped; // the highest random word that drops a weight
  double scale, gain;
};

// Exponents are counted in units: of ln 2 under FOLD, and otherwise of 1.
constexpr double LOG2E = 1.4426950408889634, UNITS = FOLD ? LOG2E : 1;

template <class A> INLINE A power(A units) {
  if constexpr (is_half<T>) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(float(units) * float(LOG2E / UNITS)));
    return y;
  } else {
    return exp(units);
  }
}

// A Patch is where a tile of scores lies.
struct Patch {
  int item, head, query, key;

  INLINE i64 place(const Args &args, int row) const { return (i64(item) * args.heads + head) * args.queries + query + row; }
};

// A Spot is where an element of Sums<SPAN> lies in its patch. With BY_KEY, a warp's rows are keys.
template <bool BY_KEY> struct Spot {
  int query, word, bit;

  INLINE Spot(int m, int n, int e) {
    int row_word = warp() * STACK + m, row_bit = e / 2 * 8 + quad(), column_bit = n % 2 * 8 + 2 * seat() + e % 2;
    if constexpr (BY_KEY) query = n / 2 * 16 + column_bit, word = row_word, bit = row_bit;
    else query = 16 * row_word + row_bit, word = n / 2, bit = column_bit;
  }
  INLINE int key() const { return 16 * word + bit; }
};

// kept_bits says which of 16 weights, from the given one on, dropout keeps.
INLINE u32 kept_bits(const Args &args, u64 first) {
  u32 bits = 0;
  UNROLLED for (int i = 0; i < 5; i++) if (i < 4 || first % 4 != 0) {
    uint4 r = philox(args.stream->seed, args.stream->offset + first / 4 + i);
    bits |= ((r.x > args.dropped) | (r.y > args.dropped) << 1 | (r.z > args.dropped) << 2 | (r.w > args.dropped) << 3) << 4 * i;
  }
  return bits >> first % 4;
}

// blocked_bits gathers the first n, up to 16, of a row of the mask.
INLINE u32 blocked_bits(const bool *at, i64 stride, int n) {
  u32 bits = 0;
  if (stride == 1 && n >= 16 && u64(at) % 4 == 0) {
    UNROLLED for (int i = 0; i < 4; i++) bits |= ((const u32 *)at)[i] * 0x01020408 >> 24 << 4 * i;
  } else {
    _Pragma("unroll 4") for (int i = 0; i < least(n, 16); i++) bits |= at[i * stride] << i;
  }
  return bits;
}

// Masks has a bit for each score of a patch that is blocked, and each that dropout keeps.
template <bool BY_KEY> struct alignas(16) Masks {
  static constexpr int QUERIES = BY_KEY ? SPAN : ROWS, WORDS = (BY_KEY ? ROWS : SPAN) / 16;
  u16 blocked[WORDS][QUERIES], kept[WORDS][QUERIES];

  // fetch takes a patch whose first query 8 divides.
  INLINE void fetch(const Args &args, Patch p) {
    auto noted = [&](int word, int row) {
      i64 head = i64(p.item) * args.heads + p.head;
      return args.kept + (head * ((args.keys + 15) >> 4) + (p.key >> 4) + word) * (args.queries + 7 & -8) + p.query + row;
    };
    if constexpr (RECALL) _Pragma("unroll 1") for (u32 i = 8 * threadIdx.x; i < QUERIES * WORDS; i += 8 * THREADS) {
      int word = i / QUERIES, row = i % QUERIES;
      copy_chunk(&kept[word][row], noted(word, row), p.query + row < args.queries && p.key + 16 * word < args.keys);
    }
    if constexpr (BLOCKED || DROPOUT && !RECALL) _Pragma("unroll 1") for (u32 i = threadIdx.x; i < QUERIES * WORDS; i += THREADS) {
      int word = i / QUERIES, row = i % QUERIES, key = p.key + 16 * word;
      if (p.query + row >= args.queries || key > least(p.query + row + args.reach, args.keys - 1)) continue;
      if constexpr (BLOCKED) blocked[word][row] = blocked_bits(args.blocked.at(p.item, p.head, p.query + row) + key * args.blocked.column, args.blocked.column, args.keys - key);
      if constexpr (DROPOUT && !RECALL) {
        u16 bits = kept[word][row] = kept_bits(args, p.place(args, row) * args.keys + key);
        if (args.kept) *noted(word, row) = bits;
      }
    }
  }

  // apply turns products into scores. Under FOLD they still lack the scale.
  INLINE void apply(Sums<SPAN> &s, const Args &args, Patch p) const {
    if constexpr (!FOLD || BLOCKED) each<SPAN>([&](int m, int n, int e) {
      Spot<BY_KEY> at(m, n, e);
      if constexpr (!FOLD) s[m][n][e] *= W(args.scale);
      if constexpr (BIAS) {
        s[m][n][e] += args.bias.at(p.item, p.head, least(p.query + at.query, args.queries - 1))[least(p.key + at.key(), args.keys - 1) * args.bias.column];
      }
      if (BLOCKED && blocked[at.word][at.query] >> at.bit & 1) s[m][n][e] = -infinity();
    });
    bool ragged = BY_KEY && p.query + SPAN > args.queries;
    if (ragged || p.key + 16 * WORDS - 1 > least(p.query + args.reach, args.keys - 1)) each<SPAN>([&](int m, int n, int e) {
      Spot<BY_KEY> at(m, n, e);
      int query = p.query + at.query;
      if (p.key + at.key() > least(query + args.reach, args.keys - 1) || BY_KEY && query >= args.queries) s[m][n][e] = -infinity();
    });
  }

  // drop is dropout.
  INLINE W drop(W x, const Args &args, int m, int n, int e) const {
    Spot<BY_KEY> at(m, n, e);
    return !DROPOUT ? x : kept[at.word][at.query] >> at.bit & 1 ? x * W(args.gain) : 0;
  }
};

// in_units converts a score from apply.
INLINE W in_units(W score, const Args &args) { return FOLD ? score * W(args.scale * LOG2E) : score; }

// weight returns what the forward made of a score.
INLINE W weight(W score, const Args &args, const Terms &terms) {
  W units = in_units(score, args) - terms.shift;
  return power(BIAS ? units - terms.residue : units);
}

// A KeyStage is one step of the stream, for a block that keeps queries.
struct KeyStage {
  Tile<SPAN, FEATURES> k;
  Tile<SPAN, VALUES> v;
  Masks<false> masks;

  INLINE void fetch(const Args &args, Patch p) {
    int group = p.head / args.group_size;
    k.fetch(args.k.at(p.item, group, p.key), args.k.row, args.keys - p.key, args.features);
    v.fetch(args.v.at(p.item, group, p.key), args.v.row, args.keys - p.key, args.values);
    masks.fetch(args, p);
  }
};

// own_queries returns the block's first patch. Those that see the most keys start first.
INLINE Patch own_queries(const Args &args) {
  u32 tiles = (args.queries + ROWS - 1) / ROWS, head = blockIdx.x / tiles;
  return {int(head / args.heads), int(head % args.heads), int(tiles - 1 - blockIdx.x % tiles) * ROWS, int(blockIdx.y) * args.share};
}

// stream_keys calls f(stage, patch) for each patch from p on in which the team's queries see
// a key. The caller has fetched the first.
template <class F> INLINE void stream_keys(const Args &args, KeyStage (&stages)[2], Patch p, F f) {
  int end = least(least(p.query + ROWS, args.queries) + args.reach, least(p.key + args.share, args.keys)), first = p.query + team_row();
  _Pragma("unroll 1") for (int turn = 0; p.key < end; turn ^= 1) {
    Patch now = p;
    await_copies();
    if ((p.key += SPAN) < end) stages[turn ^ 1].fetch(args, p);
    if (first < args.queries && now.key < first + TEAM_ROWS + args.reach) f(stages[turn], now);
  }
  await_copies();
}

template <class S> INLINE S &shared_memory() {
  extern __shared__ __align__(1024) uint4 memory[];
  static_assert(sizeof(S) <= SHARED, "the launch asks for too little");
  return *(S *)memory;
}
