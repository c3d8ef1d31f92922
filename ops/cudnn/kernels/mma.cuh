// The tensor cores' product of a warp's 16×k and k×8 matrices, where k elements
// fill 32 bytes.
//
//   T     the element type
//   TF32  float32 operands may be rounded to 10 bits of mantissa
//
// Each quad of lanes holds two rows of the result, eight apart, and each of its
// lanes two adjacent columns: c[e] is at (quad() + e/2·8, 2·seat() + e%2).
#pragma once
#include "common.cuh"

constexpr bool TENSOR_CORES = __CUDA_ARCH__ >= 800 && sizeof(T) <= 4;

INLINE int lane() { return threadIdx.x % 32; }
INLINE int warp() { return threadIdx.x / 32; }
INLINE int quad() { return lane() / 4; }
INLINE int seat() { return lane() % 4; }

#define MMA(kind, c, a, b0, b1)                                                                           \
  asm("mma.sync.aligned." kind ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                    \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// The tensor cores read only the leading bits of a float32, and trailing_bits gives what
// they miss. One operand's are rounded, so that the errors of a sum cancel.
constexpr u32 LEADING = 0xffffe000;
INLINE u32 rounded(u32 x) { return x + 0x1000 & LEADING; }
INLINE u32 trailing_bits(u32 x, u32 leading) { return __float_as_uint(__uint_as_float(x) - __uint_as_float(leading & LEADING)); }

// mma adds a·b to c. A float32 product is three of the leading and trailing bits,
// which lose about what one rounding does. It is added outside the tensor cores,
// whose sums truncate and so would drift.
template <class C> INLINE void mma(C (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (!TENSOR_CORES) {
    __trap();
  } else if constexpr (same<T, bfloat16>) {
    MMA("m16n8k16.row.col.f32.bf16.bf16", c, a, b0, b1);
  } else if constexpr (same<T, float16>) {
    MMA("m16n8k16.row.col.f32.f16.f16", c, a, b0, b1);
  } else {
    u32 leading[4], trailing[4];
    UNROLLED for (int e = 0; e < 4; e++) leading[e] = rounded(a[e]), trailing[e] = trailing_bits(a[e], leading[e]);
    if constexpr (TF32) {
      MMA("m16n8k8.row.col.f32.tf32.tf32", c, leading, rounded(b0), rounded(b1));
    } else {
      C sum[4] = {};
      MMA("m16n8k8.row.col.f32.tf32.tf32", sum, trailing, b0, b1);
      MMA("m16n8k8.row.col.f32.tf32.tf32", sum, leading, trailing_bits(b0, b0), trailing_bits(b1, b1));
      MMA("m16n8k8.row.col.f32.tf32.tf32", sum, leading, b0, b1);
      UNROLLED for (int e = 0; e < 4; e++) c[e] += sum[e];
    }
  }
}
