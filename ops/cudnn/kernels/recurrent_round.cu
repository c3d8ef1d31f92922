// One round of a recurrent layer, between two of cuBLASLt's products. The messages and
// the products are [directions, batch, n·hidden].
#include "recurrent.cuh"

KERNEL recurrent_round(ARGS Args args) {
  begin();
  i64 row = thread_index() / HIDDEN;
  int unit = thread_index() % HIDDEN;
  if (row >= DIRECTIONS * args.batch) return;
  Unit u;
  u.load(args, args.round, row / args.batch, row % args.batch, unit);
  W product[RECEIVED] = {};
  UNROLLED for (int i = 0; i < RECEIVED; i++) if (args.round > 0) product[i] = args.products[(row * RECEIVED + i) * HIDDEN + unit];
  u.step(args, args.round, product);
  UNROLLED for (int i = 0; i < SENT; i++) ((T *)args.messages)[(row * SENT + i) * HIDDEN + unit] = narrow<T>(u.message[i]);
  u.save(args, args.round);
}
