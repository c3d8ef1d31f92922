// Attention, with the softmax kept up to date as the keys go by.
#include "attention.cuh"

union Shared {
  struct {
    Tile<ROWS, FEATURES> q;
    KeyStage stages[2];
  } in;
  Tile<ROWS, VALUES> y;
};

ATTENTION_KERNEL attention_forward(ARGS Args args) {
  begin();
  auto &shared = shared_memory<Shared>();
  Patch own = own_queries(args);
  shared.in.q.fetch(args.q.at(own.item, own.head, own.query), args.q.row, args.queries - own.query, args.features);
  shared.in.stages[0].fetch(args, own);

  Sums<VALUES> y = {};
  W top[STACK][2], total[STACK][2] = {}; // of each row: its largest score, and this lane's sum of weights
  each<8>([&](int m, int, int e) { top[m][e / 2] = -infinity(); });
  stream_keys(args, shared.in.stages, own, [&](const KeyStage &stage, Patch p) {
    Sums<SPAN> s;
    dot(s, shared.in.q, stage.k);
    settle(s);
    stage.masks.apply(s, args, p);
    UNROLLED for (int m = 0; m < STACK; m++) UNROLLED for (int r = 0; r < 2; r++) {
      auto larger = [](W a, W b) { return fmax(a, b); };
      W largest = -infinity();
      UNROLLED for (int n = 0; n < SPAN / 8; n++) largest = larger(largest, larger(s[m][n][2 * r], s[m][n][2 * r + 1]));
      largest = larger(top[m][r], in_units(across_quad(largest, larger), args));
      W shift = largest == -infinity() ? 0 : largest, decay = power(top[m][r] - shift), sum = 0;
      UNROLLED for (int n = 0; n < SPAN / 8; n++) UNROLLED for (int e = 2 * r; e < 2 * r + 2; e++) {
        W w = power(in_units(s[m][n][e], args) - shift);
        sum += w, s[m][n][e] = stage.masks.drop(w, args, m, n, e);
      }
      UNROLLED for (int n = 0; n < VALUES / 8; n++) y[m][n][2 * r] *= decay, y[m][n][2 * r + 1] *= decay;
      top[m][r] = largest, total[m][r] = total[m][r] * decay + sum;
    }
    mix(y, s, stage.v);
    settle(y);
  });

  own.item += blockIdx.y * args.batch; // each share of the keys has a result of its own
  UNROLLED for (int m = 0; m < STACK; m++) UNROLLED for (int r = 0; r < 2; r++) {
    W sum = quad_sum(total[m][r]), gain = 1 / sum;
    UNROLLED for (int n = 0; n < VALUES / 8; n++) UNROLLED for (int e = 2 * r; e < 2 * r + 2; e++) y[m][n][e] = sum == 0 ? 0 : y[m][n][e] * gain;
    int row = Spot<false>(m, 0, 2 * r).query;
    if (args.log_sum_exp && seat() == 0 && own.query + row < args.queries) {
      W largest = top[m][r] * W(1 / UNITS), excess = log(sum), rounded = largest + excess;
      args.log_sum_exp[own.place(args, row)] = rounded;
      if constexpr (BIAS) args.residue[own.place(args, row)] = sum == 0 ? 0 : largest - rounded + excess;
    }
  }
  shared.y.deliver(args.y.at(own.item, own.head, own.query), args.y.row, args.queries - own.query, args.values, y);
}
