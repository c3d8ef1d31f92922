// The frame of the kernels that fused_source.go writes.
//
//   V      the elements in one access
//   ITEMS  the accesses that a thread makes in each row
//   INDEX  the type of places and offsets
//
// The places are seen as [batch, rows, columns]. A block is divided into teams, each
// of which takes one row at a time. A block covers one tile of the columns, and one
// part of the rows of one batch entry.
#pragma once
#include "formulas.cuh"
#include "philox.cuh"

using I = INDEX;

#define EACH_ITEM UNROLLED for (int u = 0; u < ITEMS; u++)
#define EACH_LANE UNROLLED for (int j = 0; j < V; j++)

struct Frame {
  i64 rows, accesses, teams; // accesses are those of a row
  i64 turns, stride;         // of the loop over a block's rows
  i64 forwards;              // or else the blocks begin with the last places
  Divisor members, tiles, parts;
};

// A Seat is a thread's place in the frame.
struct Seat {
  u32 member, team, members, teams, block, tile, part, batch;

  INLINE Seat(const Frame &f) : team(threadIdx.x), members(f.members.value), teams(f.teams) {
    batch = block = f.forwards ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    member = f.members.split(team);
    tile = f.tiles.split(batch);
    part = f.parts.split(batch);
  }

  // access returns which of its row's accesses the thread's item u is.
  INLINE I access(int u) const { return (I(tile) * ITEMS + u) * members + member; }
};

// kept gives what a tensor of type E would hold of a value or, without round, as
// much of it as the type that E computes in can.
template <class E, bool round, class A> INLINE Wide<E> kept(A a) {
  if constexpr (is_half<E> && !round) return a;
  else return widen(narrow<E>(a));
}

template <class E> INLINE Pack<E, V> repeat(const E *at) {
  E e = *at;
  return generate<E, V>([&](int) { return e; });
}

// stream_in and stream_out are load and store for tensors that L2 cannot hold. What is stored
// leaves L2 before what is loaded, which Hopper's memory takes about 1% faster.
template <class E> INLINE Pack<E, V> stream_in(const E *at) {
  if constexpr (sizeof(Pack<E, V>) == 16 && __CUDA_ARCH__ >= 900) {
    Pack<E, V> p;
    asm volatile("{ .reg .b64 last; createpolicy.fractional.L2::evict_last.b64 last; ld.global.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], last; }"
                 : "=r"(p.words[0]), "=r"(p.words[1]), "=r"(p.words[2]), "=r"(p.words[3]) : "l"(at));
    return p;
  } else {
    return load<V>(at);
  }
}

template <class E, class A> INLINE void stream_out(E *at, const A (&values)[V]) {
  Pack<E, V> p = pack<E>(values);
  if constexpr (sizeof p == 16 && __CUDA_ARCH__ >= 900) {
    asm volatile("{ .reg .b64 first; createpolicy.fractional.L2::evict_first.b64 first; st.global.L2::cache_hint.v4.b32 [%0], {%1, %2, %3, %4}, first; }"
                 ::"l"(at), "r"(p.words[0]), "r"(p.words[1]), "r"(p.words[2]), "r"(p.words[3]) : "memory");
  } else {
    store(at, p);
  }
}

// draw gives the uniforms from a place in a stream on, or that one V times.
template <int step> INLINE void draw(float (&out)[V], Stream stream, i64 place) {
  float block[4];
  if constexpr (step == 1 && V >= 4) {
    UNROLLED for (int k = 0; k < V / 4; k++) {
      uniforms(block, stream.seed, stream.offset + (place >> 2) + k);
      UNROLLED for (int j = 0; j < 4; j++) out[4 * k + j] = block[j];
    }
  } else {
    uniforms(block, stream.seed, stream.offset + (place >> 2));
    EACH_LANE {
      int word = (place & 3) + j * step;
      out[j] = word == 0 ? block[0] : word == 1 ? block[1] : word == 2 ? block[2] : block[3];
    }
  }
}

// The folds. A NaN beats every number in the extremes.
struct Sum {
  INLINE static float none() { return 0; }
  template <class A> INLINE static A join(A a, A b) { return a + b; }
};
struct Largest {
  INLINE static float none() { return -infinity(); }
  template <class A> INLINE static A join(A a, A b) { return is_nan(b) ? b : most(a, b); }
};
struct Smallest {
  INLINE static float none() { return infinity(); }
  template <class A> INLINE static A join(A a, A b) { return is_nan(b) ? b : least(a, b); }
};

// from_extreme is a − b, and never part of a multiply-add. That would not round a as the
// fold did, and a row's largest element would then differ from itself.
INLINE float from_extreme(float a, float b) { return __fsub_rn(a, b); }
INLINE double from_extreme(double a, double b) { return __dsub_rn(a, b); }

// fold_team gives each member of a team, whose size is a power of two, the team's
// result. The whole block must call it.
template <class F, class A> INLINE A fold_team(A mine, u32 size) {
  __shared__ A warps[THREADS / 32];
  UNROLLED for (u32 half = 16; half > 0; half /= 2) {
    A other = __shfl_xor_sync(~0u, mine, half);
    if (half < size) mine = F::join(mine, other);
  }
  if (size <= 32) return mine;
  __syncthreads();
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = mine;
  __syncthreads();
  u32 first = (threadIdx.x & -size) / 32;
  mine = warps[first];
  UNROLLED for (u32 w = 1; w < THREADS / 32; w++) if (w < size / 32) mine = F::join(mine, warps[first + w]);
  return mine;
}

// fold_block writes the block's result to its place among parts.
template <class F, class A> INLINE void fold_block(A *parts, A mine, const Seat &seat) {
  mine = fold_team<F>(mine, THREADS);
  if (threadIdx.x == 0) parts[seat.block] = mine;
}

// fold_columns joins the teams' results for each column of the block's tile, and
// writes them to parts, which is [batch, parts, columns].
template <class F, class A> INLINE void fold_columns(A *parts, const A (&mine)[ITEMS][V], const Frame &f, const Seat &seat) {
  __shared__ A all[THREADS * V];
  i64 columns = f.accesses * V;
  u32 width = seat.members * V;
  parts += (i64(seat.batch) * f.parts.value + seat.part) * columns;
  EACH_ITEM {
    __syncthreads();
    EACH_LANE all[threadIdx.x * V + j] = mine[u][j];
    __syncthreads();
    i64 first = (i64(seat.tile) * ITEMS + u) * width;
    for (u32 k = threadIdx.x; k < width && first + k < columns; k += THREADS) {
      A total = all[k];
      for (u32 team = 1; team < seat.teams; team++) total = F::join(total, all[team * width + k]);
      parts[first + k] = total;
    }
  }
}
