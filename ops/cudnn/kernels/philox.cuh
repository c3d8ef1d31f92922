// The Philox4x32-10 stream, which the CPU draws too.
#pragma once
#include "common.cuh"

struct Stream { u64 seed, offset; };

INLINE uint4 philox(u64 seed, u64 counter) {
  u32 k0 = seed, k1 = seed >> 32, c[4] = {u32(counter), u32(counter >> 32), 0, 0};
  UNROLLED for (int round = 0; round < 10; round++) {
    u64 a = u64(0xD2511F53) * c[0], b = u64(0xCD9E8D57) * c[2];
    c[0] = b >> 32 ^ c[1] ^ k0, c[1] = b;
    c[2] = a >> 32 ^ c[3] ^ k1, c[3] = a;
    k0 += 0x9E3779B9, k1 += 0xBB67AE85;
  }
  return {c[0], c[1], c[2], c[3]};
}

template <class A> INLINE void uniforms(A (&u)[4], u64 seed, u64 counter) {
  uint4 block = philox(seed, counter);
  u32 c[4] = {block.x, block.y, block.z, block.w};
  UNROLLED for (int j = 0; j < 4; j++) u[j] = A(c[j] >> 8) * A(1.0 / (1 << 24));
}
