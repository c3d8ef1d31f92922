// Sums, extremes and their places, over any axes.
//
//   T, OUT  the types of the operand and of the result
//   ORDER   0 for a sum, 1 for the largest and -1 for the smallest
//   PLACE   whether the result is the extreme's place
//   V       the elements in one access
//   ALONG   whether an access runs along the folded axes, or else across results
//
// A team folds one row. With too few rows to fill the card, gridDim.y blocks share
// each, and the last to finish folds their parts. blockIdx.z picks one of several
// reductions that are laid out alike.
#include "common.cuh"

using W = Wide<T>;
constexpr int RESULTS = ALONG ? 1 : V; // for each team

struct Part {
  W value;
#if PLACE
  i64 place;
#endif
};

struct Args {
  OUT *out[4];
  const T *x[4];
  double scale[4];
  Part *parts;
  u32 *tickets;
  Teams teams;
  Loop<2> kept; // through x and out
  Loop<1> folded;
};

INLINE Part part(W value, i64 place) {
#if PLACE
  return {value, place};
#else
  return {value};
#endif
}

INLINE Part nothing() {
  constexpr i64 top = 0x7fffffffffffffff;
  if constexpr (is_float<T>) return part(ORDER == 0 ? 0 : -ORDER * infinity(), top);
  else return part(ORDER == 0 ? 0 : ORDER < 0 ? top : -top - 1, top);
}

INLINE bool beats(W a, W b) { return (ORDER > 0 ? a > b : a < b) || (is_nan(a) && !is_nan(b)); }

INLINE Part merge(Part a, Part b) {
  if (ORDER == 0) return part(a.value + b.value, 0);
#if PLACE
  if (!beats(a.value, b.value) && b.place < a.place) return b;
#endif
  return beats(b.value, a.value) ? b : a;
}

KERNEL reduce(ARGS Args args) {
  begin();
  constexpr int RUN = 64; // accesses summed apart from the total, for accuracy
  const Teams teams = args.teams;
  i64 row = teams.row(), at[2] = {};
  const T *source = args.x[blockIdx.z];
  bool live = row < args.kept.size;
  Part total[RESULTS];
  UNROLLED for (int k = 0; k < RESULTS; k++) total[k] = nothing();

  if (live) {
    args.kept.locate(row, at);
    i64 step = i64(teams.size) * gridDim.y, n = args.folded.size;
    for (i64 i = blockIdx.y * teams.size + teams.member(); i < n;) {
      Part run[RESULTS];
      UNROLLED for (int k = 0; k < RESULTS; k++) run[k] = nothing();
      for (int done = 0; done < RUN && i < n; done += 4, i += 4 * step) {
        Pack<T, V> x[4];
        UNROLLED for (int u = 0; u < 4; u++) if (i + u * step < n) {
          i64 offset[1];
          args.folded.locate(i + u * step, offset);
          x[u] = load<V>(source + at[0] + offset[0]);
        }
        UNROLLED for (int u = 0; u < 4; u++) if (i + u * step < n) {
          UNROLLED for (int j = 0; j < V; j++) {
            i64 place = ALONG ? (i + u * step) * V + j : i + u * step;
            run[j % RESULTS] = merge(run[j % RESULTS], part(x[u][j], place));
          }
        }
      }
      UNROLLED for (int k = 0; k < RESULTS; k++) total[k] = merge(total[k], run[k]);
    }
  }
  auto combine = [&] {
    UNROLLED for (int k = 0; k < RESULTS; k++) total[k] = teams.fold(total[k], [](Part a, Part b) { return merge(a, b); });
  };
  combine();

  bool leader = live && teams.member() == 0;
  if (gridDim.y > 1) {
    auto parts = [&](i64 block) { return args.parts + ((blockIdx.z * gridDim.y + block) * args.kept.size + row) * RESULTS; };
    UNROLLED for (int k = 0; k < RESULTS; k++) {
      if (leader) parts(blockIdx.y)[k] = total[k];
      total[k] = nothing();
    }
    if (!last_of(gridDim.y, args.tickets + blockIdx.z * gridDim.x + blockIdx.x)) return;
    for (u32 block = teams.member(); live && block < gridDim.y; block += teams.size) {
      UNROLLED for (int k = 0; k < RESULTS; k++) {
        auto raw = load<1, FOREIGN>(parts(block) + k);
        Part p;
        memcpy(&p, &raw, sizeof p);
        total[k] = merge(total[k], p);
      }
    }
    combine();
  }
  if (!leader) return;
  UNROLLED for (int k = 0; k < RESULTS; k++) {
    OUT *out = args.out[blockIdx.z] + at[1] + k * (args.kept.strides[0][1] / RESULTS);
#if PLACE
    *out = total[k].place;
#else
    *out = narrow<OUT>(ORDER == 0 && is_float<T> ? total[k].value * W(args.scale[blockIdx.z]) : total[k].value);
#endif
  }
}
