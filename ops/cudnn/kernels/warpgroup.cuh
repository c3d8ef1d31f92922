// The products of compute capability 9.0, which four warps make together on 64 rows, and
// which run beside the threads. Sums are laid out as in mma.cuh, and T is a half type.
#pragma once
#include "mma.cuh"

// describe says where an operand lies in shared memory. It is cut into panels whose rows
// have 32, 64 or 128 bytes, and whose chunks are swizzled by their address. Its rows come
// in runs of 8, which may have gaps between them.
INLINE u64 describe(u32 address, u32 row_bytes, u32 panel_bytes, u32 run_bytes) {
  u64 swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  return address >> 4 & 0x3fff | panel_bytes >> 4 << 16 | u64(run_bytes >> 4) << 32 | swizzle << 62;
}

// pin keeps the compiler from moving the uses of some registers past this point.
template <int N> INLINE void pin(float (&c)[N][4]) {
  UNROLLED for (int n = 0; n < N; n++) UNROLLED for (int e = 0; e < 4; e++) asm volatile("" : "+f"(c[n][e])::"memory");
}

template <int N> INLINE void pin(u32 (&a)[N][4]) {
  UNROLLED for (int n = 0; n < N; n++) UNROLLED for (int e = 0; e < 4; e++) asm volatile("" : "+r"(a[n][e])::"memory");
}

INLINE void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// await_products waits for all but the last few groups that were closed.
template <int PENDING> INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

#define NAMES16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES32 NAMES16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES64 NAMES32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES128                                                                                 \
  NAMES64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
          ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUMS8(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define SUMS16(n) SUMS8(n), SUMS8(n + 1)
#define SUMS32(n) SUMS16(n), SUMS16(n + 2)
#define SUMS64(n) SUMS32(n), SUMS32(n + 4)
#define SUMS128(n) SUMS64(n), SUMS64(n + 8)

#define PRODUCT(n, types, add, operands, ...)                                                                                  \
  asm volatile("{.reg .pred add; setp.ne.b32 add, " add ", 0; wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." types " {" NAMES##n "}, " operands ";}" \
               : SUMS##n(0) : __VA_ARGS__)
#define PRODUCT_OF_T(n, ...)                                           \
  if constexpr (N == n && same<T, float16>) PRODUCT(n, "f16.f16", __VA_ARGS__); \
  else if constexpr (N == n) PRODUCT(n, "bf16.bf16", __VA_ARGS__)

// start_dot starts c = a·bᵀ, or c += a·bᵀ, over 16 columns of a and of b's N rows.
template <int N> INLINE void start_dot(float (*c)[4], u64 a, u64 b, int add) {
#define DOT(n, i, j, k) PRODUCT_OF_T(n, "%" #k, "%" #i ", %" #j ", add, 1, 1, 0, 0", "l"(a), "l"(b), "r"(add))
  DOT(16, 8, 9, 10);
  DOT(32, 16, 17, 18);
  DOT(64, 32, 33, 34);
  DOT(128, 64, 65, 66);
}

// This one has a in registers, and 64 rows of b.
INLINE void start_dot(float (*c)[4], const u32 (&a)[4], u64 b, int add) {
#define HELD(types) PRODUCT(64, types, "%37", "{%32, %33, %34, %35}, %36, add, 1, 1, 0", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(add))
  if constexpr (same<T, float16>) HELD("f16.f16");
  else HELD("bf16.bf16");
}

// store_turned is the reverse of a transposing load_matrices.
INLINE void store_turned(T *row, const u32 (&r)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(u32(__cvta_generic_to_shared(row))), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
}

// start_mix starts c += a·b, over 16 rows of b's N columns.
template <int N> INLINE void start_mix(float (*c)[4], const u32 (&a)[4], u64 b) {
#define MIX(n, operands) PRODUCT_OF_T(n, "1", operands ", add, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
  MIX(16, "{%8, %9, %10, %11}, %12");
  MIX(32, "{%16, %17, %18, %19}, %20");
  MIX(64, "{%32, %33, %34, %35}, %36");
  MIX(128, "{%64, %65, %66, %67}, %68");
}
