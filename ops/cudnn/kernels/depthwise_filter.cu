// Moves a depthwise filter between its own layout, [channels][taps], and the wide
// [padded taps][channels] in which a warp's accesses are side by side.
//
//   T  the element type
#include "common.cuh"

using W = Wide<T>;

struct Args {
  T *filter;
  W *spread;
  i64 taps, size, parts; // size counts the elements of one spread filter
  Divisor channels;
  Teams teams;
  bool turned;
};

KERNEL spread_filter(ARGS Args a) {
  begin();
  i64 tap = thread_index();
  if (tap >= a.size) return;
  i64 c = a.channels.split(tap);
  a.spread[thread_index()] = tap < a.taps ? widen(a.filter[c * a.taps + (a.turned ? a.taps - 1 - tap : tap)]) : 0;
}

// The filter is the sum of several spread ones, with a team for each element.
KERNEL collect_filter(ARGS Args a) {
  begin();
  i64 at = a.teams.row(), tap = at, c = a.channels.split(tap);
  W sum = 0;
  _Pragma("unroll 8") for (i64 part = a.teams.member(); part < (tap < a.taps ? a.parts : 0); part += a.teams.size) sum += a.spread[part * a.size + at];
  sum = a.teams.sum(sum);
  if (tap < a.taps && a.teams.member() == 0) a.filter[c * a.taps + tap] = narrow<T>(sum);
}
