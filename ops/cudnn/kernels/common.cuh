// What every kernel shares: element types, wide loads, index arithmetic and ways
// for threads to combine results. No CUDA header is included, since users may
// have only the libraries.
//
// A file is compiled once for each set of the macros that its first comment
// lists. Each kernel takes one struct, which a Go struct mirrors field by field.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#ifndef THREADS
#define THREADS 256
#endif

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#if __CUDA_ARCH__ >= 700
#define ARGS const __grid_constant__
#else
#define ARGS const
#endif

// begin opens every kernel. Blocks may be placed while the kernel before still
// runs, which hides the launch; here they wait for it and make way for the next.
INLINE void begin() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

template <bool, class A, class B> struct Choice { using type = A; };
template <class A, class B> struct Choice<false, A, B> { using type = B; };
template <bool first, class A, class B> using Either = typename Choice<first, A, B>::type;

template <class A> INLINE constexpr A least(A a, A b) { return b < a ? b : a; }
template <class A> INLINE constexpr A most(A a, A b) { return a < b ? b : a; }
template <class A> INLINE bool is_nan(A a) { return a != a; }
template <class A> INLINE bool is_finite(A a) { return a - a == 0; }
INLINE float infinity() { return __uint_as_float(0x7f800000); }
INLINE float not_a_number() { return __uint_as_float(0x7fc00000); }

// The element types, under the names that Go prints.
using uint8 = u8;
using int64 = i64;
using float32 = float;
using float64 = double;
struct float16 { u16 bits; };
struct bfloat16 { u16 bits; };

template <class E> constexpr bool is_half = same<E, float16> || same<E, bfloat16>;
template <class E> constexpr bool is_float = is_half<E> || same<E, float> || same<E, double>;

// Wide is the type that arithmetic on E is done in.
template <class E> using Wide = Either<is_half<E>, float, Either<is_float<E>, E, i64>>;

template <class E> INLINE Wide<E> widen(E e) { return e; }
INLINE float widen(bfloat16 e) { return __uint_as_float(u32(e.bits) << 16); }
INLINE float widen(float16 e) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(e.bits));
  return f;
}

template <class E, class A> INLINE E narrow(A a) {
  if constexpr (same<E, float16>) {
    float f = a;
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(f));
    return {bits};
  } else if constexpr (same<E, bfloat16>) {
#if __CUDA_ARCH__ >= 800
    float f = a;
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(f));
    return {bits};
#else
    u32 bits = __float_as_uint(a);
    return {u16(is_nan(a) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
  } else if constexpr (same<E, u8>) {
    return u8(i64(a));
  } else {
    return E(a);
  }
}

// A Pack is N neighbouring elements, moved in one access. It holds words, so that
// halves share a register until they are used.
template <class E, int N> struct alignas(N * sizeof(E) < 16 ? N * sizeof(E) : 16) Pack {
  static constexpr int bytes = N * sizeof(E);
  using Word = Either<bytes == 1, u8, Either<bytes == 2, u16, u32>>;
  Word words[bytes / sizeof(Word)];

  INLINE Wide<E> operator[](int i) const {
    if constexpr (sizeof(E) == 8) {
      u64 bits = words[2 * i] | u64(words[2 * i + 1]) << 32;
      if constexpr (is_float<E>) return __longlong_as_double(bits);
      else return bits;
    } else if constexpr (sizeof(E) == 4) {
      return __uint_as_float(words[i]);
    } else if constexpr (same<E, bfloat16>) {
      return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000 : u32(words[i / 2]) << 16);
    } else if constexpr (same<E, float16>) {
      return widen(E{u16(words[i / 2] >> i % 2 * 16)});
    } else {
      return u8(words[i / 4] >> i % 4 * 8);
    }
  }
};

template <class E, int N, class F> INLINE Pack<E, N> generate(F element) {
  E elements[N];
  UNROLLED for (int i = 0; i < N; i++) elements[i] = element(i);
  Pack<E, N> p;
  memcpy(&p, elements, sizeof p);
  return p;
}

template <class E, int N, class A> INLINE Pack<E, N> pack(const A (&values)[N]) {
  Pack<E, N> p;
  if constexpr (is_half<E> && N > 1 && __CUDA_ARCH__ >= 800) {
    UNROLLED for (int i = 0; i < N / 2; i++) {
      float low = values[2 * i], high = values[2 * i + 1];
      if constexpr (same<E, float16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(p.words[i]) : "f"(high), "f"(low));
      else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(p.words[i]) : "f"(high), "f"(low));
    }
  } else {
    p = generate<E, N>([&](int i) { return narrow<E>(values[i]); });
  }
  return p;
}

// How a load treats the caches.
enum Use {
  AGAIN,   // the data may be wanted again
  LAST,    // it will not be, so it is the first to leave L2
  FOREIGN, // another block of this launch wrote it, so L1 is passed by
};

template <int N, Use use = AGAIN, class E> INLINE Pack<E, N> load(const E *at) {
  using P = Pack<E, N>;
  if constexpr (use == AGAIN || P::bytes > 16) {
    return *(const P *)at;
  } else {
    using Raw = Either<P::bytes == 16, uint4, Either<P::bytes == 8, uint2, typename P::Word>>;
    Raw raw = use == LAST ? __ldcs((const Raw *)at) : __ldcg((const Raw *)at);
    P p;
    memcpy(&p, &raw, sizeof p);
    return p;
  }
}

template <class E, int N> INLINE void store(E *at, Pack<E, N> p) {
  if constexpr (sizeof p == 16) { // the compiler would split it into words
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(p.words[0]), "r"(p.words[1]), "r"(p.words[2]), "r"(p.words[3]) : "memory");
  } else {
    *(Pack<E, N> *)at = p;
  }
}

template <class E, int N, class A> INLINE void store(E *at, const A (&values)[N]) { store(at, pack<E>(values)); }

// load_some and store_some move the first n of N elements, at any alignment, in
// one access where they can. The rest read as zero.
template <int N, class E> INLINE Pack<E, N> load_some(const E *at, i64 n) {
  if (n >= N && u64(at) % alignof(Pack<E, N>) == 0) return load<N>(at);
  return generate<E, N>([&](int i) { return i < n ? at[i] : E{}; });
}

template <class E, int N, class A> INLINE void store_some(E *at, const A (&values)[N], i64 n) {
  if (n >= N && u64(at) % alignof(Pack<E, N>) == 0) {
    store(at, values);
  } else {
    UNROLLED for (int i = 0; i < N; i++) if (i < n) at[i] = narrow<E>(values[i]);
  }
}

// A Divisor divides non-negative numbers by multiplying.
struct Divisor {
  i64 value;
  u64 magic;
  u32 magic32, shift;

  // split divides n in place and returns the remainder.
  template <class I> INLINE I split(I &n) const {
    I whole = n;
    if constexpr (sizeof(I) == 8) n = (__umul64hi(n, magic) + n) >> shift;
    else n = (__umulhi(n, magic32) + n) >> shift;
    return whole - n * I(value);
  }
};

// A Loop walks N tensors together. Its axes are listed innermost first.
template <int N> struct Loop {
  i64 rank, size;
  Divisor shape[8];
  i64 strides[8][N];

  // locate gives the offsets of element i.
  INLINE void locate(i64 i, i64 (&offsets)[N]) const {
    UNROLLED for (int k = 0; k < N; k++) offsets[k] = 0;
    int axis = 0;
    _Pragma("unroll 1") for (; axis < int(rank) - 1; axis++) {
      i64 place = shape[axis].split(i);
      UNROLLED for (int k = 0; k < N; k++) offsets[k] += place * strides[axis][k];
    }
    UNROLLED for (int k = 0; k < N; k++) offsets[k] += i * strides[axis][k];
  }
};

INLINE i64 thread_index() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

// Teams divides a block into equal teams, each of which folds one row. The members
// of a team are `stride` threads apart, which is 1 or the number of teams.
struct Teams {
  u32 size, stride;

  INLINE u32 count() const { return THREADS / size; }
  INLINE u32 member() const { return threadIdx.x / stride % size; }
  INLINE i64 row() const { return i64(blockIdx.x) * count() + (stride == 1 ? threadIdx.x / size : threadIdx.x % stride); }

  // fold gives each member the team's result, merged in a fixed order. The whole
  // block must call it.
  template <class A, class Merge> INLINE A fold(A mine, Merge merge) const {
    __shared__ A slots[THREADS];
    if (size == 1) return mine;
    u32 me = member();
    slots[threadIdx.x] = mine;
    __syncthreads();
    for (u32 half = size / 2; half > 0; half /= 2) {
      if (me < half) slots[threadIdx.x] = mine = merge(mine, slots[threadIdx.x + half * stride]);
      __syncthreads();
    }
    mine = slots[threadIdx.x - me * stride];
    __syncthreads();
    return mine;
  }

  template <class A> INLINE A sum(A mine) const { return fold(mine, [](A a, A b) { return a + b; }); }
  template <class A> INLINE A max(A mine) const { return fold(mine, [](A a, A b) { return most(a, b); }); }
};

template <class A> INLINE A block_sum(A mine) { return Teams{THREADS, 1}.sum(mine); }

// fence orders this block's accesses, up to its last __syncthreads, about an atomic
// by which it signals to others.
INLINE void fence() {
#if __CUDA_ARCH__ >= 700
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#else
  __threadfence();
#endif
}

// last_of is true in the last of n blocks to get here, which may then read, as
// FOREIGN, what the others wrote. The ticket starts and ends at zero.
INLINE bool last_of(u32 n, u32 *ticket) {
  __shared__ bool last;
  __syncthreads();
  if (n == 1) return true;
  if (threadIdx.x == 0) {
    fence();
    last = atomicInc(ticket, n - 1) == n - 1;
    fence();
  }
  __syncthreads();
  return last;
}

// A Fault notes the first label or index that was out of range, until the host has
// reported it.
struct Fault {
  enum Kind { NONE, BAD_LABEL, BAD_INDEX };
  struct Word { u64 kind; i64 value, bound; } *word; // in the host's memory, so slow to read
  u32 *suspected; // on the card, and not zero whenever the word is set

  // allows reports whether 0 ≤ i < n, and notes i otherwise.
  INLINE bool allows(Kind k, i64 i, i64 n) const {
    if (u64(i) < u64(n)) return true;
    *suspected = 1;
    if (atomicCAS(&word->kind, u64(NONE), u64(k)) == NONE) word->value = i, word->bound = n;
    return false;
  }

  INLINE bool pending() const { return *suspected && word->kind != NONE; }
};

// A rectifier is v between 0 and top, top above, and slope·v below. NaN passes.
template <class A> INLINE A leak(A v, A slope) { return slope == 0 ? 0 : slope * v; }
template <class A> INLINE A rectify(A v, A slope, A top) { return v <= 0 ? leak(v, slope) : v > top ? top : v; }
template <class A> INLINE A rectify_grad(A dy, A v, A slope, A top) {
  return v <= 0 ? leak(dy, slope) : v >= top && is_finite(top) ? 0 : dy;
}
