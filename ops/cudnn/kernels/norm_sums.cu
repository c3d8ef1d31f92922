// Adds up the shares of a norm's two parameter gradients, with a team for each element.
//
//   T  the type of the sums
#include "common.cuh"

struct Args {
  const T *parts; // [2][count][channels]
  T *sums[2];     // each may be null
  i64 count, channels;
  Teams teams;
};

KERNEL norm_sums(ARGS Args a) {
  begin();
  i64 c = a.teams.row(), n = c < a.channels ? a.count : 0;
  const T *parts = a.parts + blockIdx.y * a.count * a.channels + c;
  double sum = 0;
  _Pragma("unroll 8") for (i64 i = a.teams.member(); i < n; i += a.teams.size) sum += parts[i * a.channels];
  sum = a.teams.sum(sum);
  if (n > 0 && a.teams.member() == 0 && a.sums[blockIdx.y]) a.sums[blockIdx.y][c] = sum;
}
