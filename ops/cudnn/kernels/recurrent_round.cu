// One round of a recurrent layer, between two of cuBLASLt's products. The messages and
// the products are [directions, batch, n·hidden].
#include "recurrent.cuh"

KERNEL recurrent_round(ARGS Args args) {
  begin();
  i64 row = thread_index() / args.hidden;
  int unit = thread_index() % args.hidden;
  if (row >= args.directions * args.batch) return;
  Unit u;
  u.load(args, args.round, row / args.batch, row % args.batch, unit);
  W product[RECEIVED] = {};
  UNROLLED for (int i = 0; i < RECEIVED; i++) if (args.round > 0) product[i] = args.products[(row * RECEIVED + i) * args.hidden + unit];
  u.step(args, args.round, product);
  UNROLLED for (int i = 0; i < SENT; i++) ((T *)args.messages)[(row * SENT + i) * args.hidden + unit] = narrow<T>(u.message[i]);
  u.save(args, args.round);
}
