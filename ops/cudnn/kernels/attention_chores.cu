// The small jobs that come before and after attention.
//
//   T  the element type
#include "common.cuh"

struct LengthArgs {
  int *queries, *keys;
  i64 batch, query_count, key_count;
};

// full_lengths tells cuDNN that no sequence has padding.
KERNEL full_lengths(ARGS LengthArgs args) {
  begin();
  if (i64 i = thread_index(); i < args.batch) args.queries[i] = args.query_count, args.keys[i] = args.key_count;
}

struct MaskArgs {
  T *bias;
  const bool *blocked;
  Loop<2> loop;
};

// mask_as_bias writes −Inf where the mask blocks, and 0 elsewhere.
KERNEL mask_as_bias(ARGS MaskArgs args) {
  begin();
  if (thread_index() >= args.loop.size) return;
  i64 offsets[2];
  args.loop.locate(thread_index(), offsets);
  args.bias[offsets[0]] = narrow<T>(args.blocked[offsets[1]] ? -infinity() : 0);
}

struct MergeArgs {
  T *y;
  const T *parts;                       // [shares, rows, values]
  const Wide<T> *log_sum_exp, *residue; // [shares, rows]
  i64 shares, rows, values;
  Loop<2> loop; // over y and one share of parts
};

// merge_shares weighs the results for several shares of the keys by their sums.
KERNEL merge_shares(ARGS MergeArgs args) {
  using W = Wide<T>;
  begin();
  if (thread_index() >= args.loop.size) return;
  i64 offsets[2];
  args.loop.locate(thread_index(), offsets);
  i64 row = offsets[1] / args.values;
  W top = -infinity(), total = 0, y = 0;
  _Pragma("unroll 8") for (i64 s = 0; s < args.shares; s++) top = most(top, args.log_sum_exp[s * args.rows + row]);
  if (top == -infinity()) top = 0;
  _Pragma("unroll 8") for (i64 s = 0; s < args.shares; s++) {
    W weight = exp(args.log_sum_exp[s * args.rows + row] - top + (args.residue ? args.residue[s * args.rows + row] : 0));
    total += weight, y += weight * widen(args.parts[s * args.rows * args.values + offsets[1]]);
  }
  args.y[offsets[0]] = narrow<T>(total == 0 ? 0 : y / total);
}
