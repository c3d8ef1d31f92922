// Copies a batch of half-precision matrices whose lines start at any element, with a team
// for each line. What the source lacks becomes zero.
#include "common.cuh"

struct Matrix {
  u16 *data;
  i64 batch_step, line_step, lines, length;
};

struct Args {
  Matrix to, from;
  i64 batch;
  Teams teams;
};

KERNEL copy_lines(ARGS Args a) {
  begin();
  constexpr int DEPTH = 16; // the accesses are narrow, so many must be in flight
  i64 item = a.teams.row() / a.to.lines, line = a.teams.row() % a.to.lines, step = a.teams.size;
  if (item >= a.batch) return;
  const u16 *from = a.from.data + item * a.from.batch_step + line * a.from.line_step;
  u16 *to = a.to.data + item * a.to.batch_step + line * a.to.line_step;
  i64 given = line < a.from.lines ? least(a.from.length, a.to.length) : 0, i = a.teams.member();
  for (; i + (DEPTH - 1) * step < given; i += DEPTH * step) {
    u16 values[DEPTH];
    UNROLLED for (int u = 0; u < DEPTH; u++) values[u] = from[i + u * step];
    UNROLLED for (int u = 0; u < DEPTH; u++) to[i + u * step] = values[u];
  }
  _Pragma("unroll 4") for (; i < a.to.length; i += step) to[i] = i < given ? from[i] : 0;
}
