// Attention's gradient, for which each kernel computes the weights again.
// attention_query_grad runs first, and leaves each query's Terms for the other.
//
//   WANT_K, WANT_V  which results attention_key_grad makes: both, if they fit in its registers
#include "attention.cuh"

#if !WANT_K && !WANT_V

struct Shared {
  Tile<ROWS, FEATURES> q;
  Tile<ROWS, VALUES> dy;
  KeyStage stages[2];
};

// terms_of needs the whole warp. A query that sees nothing gets a shift that makes its weights 0.
INLINE Terms terms_of(const Args &args, Patch p, int row) {
  Terms terms = {infinity()};
  bool present = p.query + row < args.queries;
  if (present) {
    const T *y = args.y.at(p.item, p.head, p.query + row), *dy = args.dy.at(p.item, p.head, p.query + row);
    UNROLLED for (int i = 0; i < VALUES; i += 4 * CHUNK) {
      int first = i + seat() * CHUNK;
      if (first >= args.values) break;
      auto chunk = [&](const T *x) { return ALIGNED ? load<CHUNK>(x + first) : load_some<CHUNK>(x + first, args.values - first); };
      auto a = chunk(y), b = chunk(dy);
      UNROLLED for (int j = 0; j < CHUNK; j++) terms.mean += a[j] * b[j];
    }
    W log = args.log_sum_exp[p.place(args, row)];
    if (log != -infinity()) terms.shift = log * W(UNITS);
    if constexpr (BIAS) terms.residue = args.residue[p.place(args, row)];
  }
  terms.mean = quad_sum(terms.mean);
  if (present && seat() == 0) args.terms[p.place(args, row)] = terms;
  return terms;
}

ATTENTION_KERNEL attention_query_grad(ARGS Args args) {
  begin();
  auto &shared = shared_memory<Shared>();
  Patch own = own_queries(args);
  int rows = args.queries - own.query;
  shared.q.fetch(args.q.at(own.item, own.head, own.query), args.q.row, rows, args.features);
  shared.dy.fetch(args.dy.at(own.item, own.head, own.query), args.dy.row, rows, args.values);
  shared.stages[0].fetch(args, own);
  Terms terms[STACK][2];
  UNROLLED for (int m = 0; m < STACK; m++) UNROLLED for (int r = 0; r < 2; r++) terms[m][r] = terms_of(args, own, Spot<false>(m, 0, 2 * r).query);

  Sums<FEATURES> dq = {};
  stream_keys(args, shared.stages, own, [&](const KeyStage &stage, Patch p) {
    Sums<SPAN> s, slopes;
    dot(s, shared.q, stage.k);
    dot(slopes, shared.dy, stage.v);
    settle<1>(s);
    stage.masks.apply(s, args, p);
    each<SPAN>([&](int m, int n, int e) { s[m][n][e] = weight(s[m][n][e], args, terms[m][e / 2]); });
    settle(slopes);
    each<SPAN>([&](int m, int n, int e) { s[m][n][e] *= stage.masks.drop(slopes[m][n][e], args, m, n, e) - terms[m][e / 2].mean; });
    if (BIAS && args.dbias) each<SPAN>([&](int m, int n, int e) {
      Spot<false> at(m, n, e);
      if (at.query < rows && p.key + at.key() < args.keys) args.dbias[p.place(args, at.query) * args.keys + p.key + at.key()] = s[m][n][e];
    });
    mix(dq, s, stage.k);
    settle(dq);
  });
  each<FEATURES>([&](int m, int n, int e) { dq[m][n][e] *= W(args.scale); });
  shared.q.deliver(args.dq.at(own.item, own.head, own.query), args.dq.row, rows, args.features, dq);
}

#else

// A QueryStage is one step of the stream, for a block that keeps keys.
struct QueryStage {
  Tile<SPAN, FEATURES> q;
  Tile<SPAN, VALUES> dy;
  Terms terms[SPAN];
  Masks<true> masks;

  INLINE void fetch(const Args &args, Patch p) {
    constexpr int CHUNKS = sizeof(Terms) / 16;
    int rows = args.queries - p.query;
    q.fetch(args.q.at(p.item, p.head, p.query), args.q.row, rows, args.features);
    dy.fetch(args.dy.at(p.item, p.head, p.query), args.dy.row, rows, args.values);
    for (int i = threadIdx.x; i < SPAN * CHUNKS; i += THREADS) copy_chunk((uint4 *)terms + i, (uint4 *)(args.terms + p.place(args, 0)) + i, i / CHUNKS < rows);
    masks.fetch(args, p);
  }
};

struct Shared {
  Tile<ROWS, FEATURES> k;
  Tile<ROWS, VALUES> v;
  QueryStage stages[2];
};

ATTENTION_KERNEL attention_key_grad(ARGS Args args) {
  begin();
  auto &shared = shared_memory<Shared>();
  u32 tiles = (args.keys + ROWS - 1) / ROWS, groups = args.heads / args.group_size;
  int item = blockIdx.x / tiles / groups, group = blockIdx.x / tiles % groups, key = blockIdx.x % tiles * ROWS;
  int rows = args.keys - key, first = key + team_row();
  shared.k.fetch(args.k.at(item, group, key), args.k.row, rows, args.features);
  if constexpr (WANT_K) shared.v.fetch(args.v.at(item, group, key), args.v.row, rows, args.values);

  // The stream is each of the group's heads, from about the first query that sees one of these keys.
  int start = most(key - args.reach, 0) & -8, end = start < args.queries ? (group + 1) * args.group_size : 0;
  Patch next = {item, group * args.group_size, start, key};
  if (next.head < end) shared.stages[0].fetch(args, next);
  Sums<FEATURES> dk = {};
  Sums<VALUES> dv = {};
  _Pragma("unroll 1") for (int turn = 0; next.head < end; turn ^= 1) {
    const QueryStage &stage = shared.stages[turn];
    Patch p = next;
    if ((next.query += SPAN) >= args.queries) next.query = start, next.head++;
    await_copies();
    if (next.head < end) shared.stages[turn ^ 1].fetch(args, next);
    if (first >= least(p.query + SPAN + args.reach, args.keys)) continue;

    Sums<SPAN> s, slopes;
    dot(s, shared.k, stage.q);
    if constexpr (WANT_K) dot(slopes, shared.v, stage.dy);
    settle<WANT_K>(s);
    stage.masks.apply(s, args, p);
    each<SPAN>([&](int m, int n, int e) { s[m][n][e] = weight(s[m][n][e], args, stage.terms[Spot<true>(m, n, e).query]); });
    if constexpr (WANT_K) {
      settle(slopes);
      each<SPAN>([&](int m, int n, int e) {
        slopes[m][n][e] = s[m][n][e] * (stage.masks.drop(slopes[m][n][e], args, m, n, e) - stage.terms[Spot<true>(m, n, e).query].mean);
      });
      mix(dk, slopes, stage.q);
    }
    if constexpr (WANT_V) {
      each<SPAN>([&](int m, int n, int e) { s[m][n][e] = stage.masks.drop(s[m][n][e], args, m, n, e); });
      mix(dv, s, stage.dy);
      settle(dv);
    }
    if constexpr (WANT_K) settle(dk);
  }
  await_copies();
  each<FEATURES>([&](int m, int n, int e) { dk[m][n][e] *= W(args.scale); });
  if constexpr (WANT_K) shared.k.deliver(args.dk.at(item, group, key), args.dk.row, rows, args.features, dk);
  if constexpr (WANT_V) shared.v.deliver(args.dv.at(item, group, key), args.dv.row, rows, args.values, dv);
}

#endif
