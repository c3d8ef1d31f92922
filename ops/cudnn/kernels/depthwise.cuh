// What the depthwise convolutions share. Images are channels-last. A thread takes V
// channels of a strip that is TW outputs wide, and walks down it. Its filter and the
// rows in progress stay in registers, so each input is read once for each strip.
//
//   T, V            the element type, and the elements in one access
//   KH, KW          the filter's size; a taller filter is taken in bands of KH rows
//   DOWN_H, DOWN_W  the stride
//   TW              the strip's width
//
// Under a dilation of d, outputs that are d apart read only inputs that are d apart.
// A tile lies on one such lattice, on which the convolution is not dilated.
#pragma once
#include "common.cuh"

using W = Wide<T>;
using Vector = Pack<T, V>;

constexpr int REACH = (KH + DOWN_H - 1) / DOWN_H; // the outputs in a column that one input counts for

struct Axis {
  Divisor tiles, pitch; // the pitch is the dilation
  int in, out;          // the images' extents
  int tile;             // the outputs in a tile
  int offset;           // of the input at which output 0 starts
};

// A Range is a tile's place along one axis.
struct Range {
  int in, out; // where its inputs and outputs start
  int count;   // its outputs within the image, if positive

  // This takes the axis off a tile's index.
  INLINE Range(const Axis &axis, u32 &index, int up, int down) {
    u32 place = axis.tiles.split(index), lattice = axis.pitch.split(place);
    out = lattice + place * axis.tile * int(axis.pitch.value);
    in = out * down / up + axis.offset;
    u32 left = most(axis.out - out, 0) + int(axis.pitch.value) - 1;
    axis.pitch.split(left);
    count = least<int>(left, axis.tile);
  }
};

// stepped is at + n·step in one instruction. Left to itself, the compiler would keep a
// pointer for each column, and spend two on it.
template <class E> INLINE E *stepped(E *at, int n, int step) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(at) : "r"(step), "r"(n * int(sizeof(E))));
  __builtin_assume(__isGlobal(at));
  return at;
}

// A Strip reads N columns of an image.
template <int N> struct Strip {
  const T *origin; // of row 0
  int row_step, column_step;
  Either<(N > 32), u64, u32> inside = 0; // a bit for each column

  INLINE Strip(const T *image, int column, int pitch, int width, int channels)
      : origin(image + i64(column) * channels), row_step(width * channels), column_step(pitch * channels) {
    UNROLLED for (int i = 0; i < N; i++) inside |= decltype(inside)(u32(column + i * pitch) < u32(width)) << i;
  }

  // read leaves alone what lies outside the image, or is not wanted.
  INLINE void read(Vector (&into)[N], int row, bool wanted) const {
    const T *at = stepped(origin, row, row_step);
    auto present = wanted ? inside : 0;
    UNROLLED for (int i = 0; i < N; i++) if (present >> i & 1) into[i] = load<V>(stepped(at, i, column_step));
  }

  // foresee brings n columns of a later row into L2.
  template <int n> INLINE void foresee(int row, bool wanted) const {
    const T *at = stepped(origin, row, row_step);
    auto present = wanted ? inside : 0;
    UNROLLED for (int i = (N - n) / 2; i < (N + n) / 2; i++) {
      if (present >> i & 1) asm volatile("prefetch.global.L2 [%0];" ::"l"(stepped(at, i, column_step)));
    }
  }
};

template <int N> INLINE void unpack(W (&into)[N][V], const Vector (&from)[N]) {
  UNROLLED for (int i = 0; i < N; i++) {
    UNROLLED for (int v = 0; v < V; v++) into[i][v] = from[i][v];
  }
}
