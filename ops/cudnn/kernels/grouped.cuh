// What the kernels of a grouped convolution share. They run on the tensor cores, in half
// precision, and see a few neighbouring groups as one sheaf, whose filter is zero
// between the channels of different groups.
//
//   T, KH, KW            the element type, and the filter's size
//   GROUP_IN, GROUP_OUT  a group's channels on each side
//   IN, OUT              a sheaf's, which are multiples of 8
//   SHEAVES              the sheaves of a block
//   SHARERS              the warps that share a sheaf's filter
//
// blockIdx.x picks the sheaves, and gridDim.y blocks take the tiles of the result in turns.
// A tile is some rows and columns of some images. The window of the input that it needs
// is copied to shared memory, padding included, while the tile before is worked on.
#pragma once
#include "tile.cuh"

// A piece is 8 input channels at one tap, and a step of the tensor cores takes two.
constexpr int TAPS = KH * KW, PIECES = TAPS * IN / 8, STEPS = (PIECES + 1) / 2;
constexpr int BANDS = THREADS / 32 / (SHEAVES * SHARERS); // of a tile's pixels

// A pixel takes an odd number of chunks, so that its neighbours lie in other banks.
constexpr int IN_PITCH = (SHEAVES * IN / 8 | 1) * 8, OUT_PITCH = (SHEAVES * OUT / 8 | 1) * 8;

extern __shared__ uint4 window_memory[];

// A Window is the part of a tensor that a block holds.
struct Window {
  Divisor rows, columns;
  int pixels, room;                    // room is pixels, rounded up to a multiple of 16
  int images, height, width, channels; // of the tensor
};

struct Corner { int image, row, column; };

// each_chunk calls f(offset in the window, offset in the tensor, whether it exists) for the
// thread's chunks. The tensor may be seen with gaps of zeros between its pixels.
template <int WIDTH, int UP_ROWS = 1, int UP_COLUMNS = 1, class F> INLINE void each_chunk(const Window &w, Corner corner, F f) {
  constexpr int CHUNKS = WIDTH / 8, STEP = THREADS / CHUNKS;
  int column = threadIdx.x % CHUNKS * 8, channel = blockIdx.x * WIDTH + column;
  if (threadIdx.x >= STEP * CHUNKS || channel >= w.channels) return;
  _Pragma("unroll 2") for (u32 p = threadIdx.x / CHUNKS; p < w.room; p += STEP) {
    u32 image = p;
    u32 x = corner.column + w.columns.split(image);
    u32 y = corner.row + w.rows.split(image);
    image += corner.image;
    bool exists = p < w.pixels && image < w.images && y < w.height * UP_ROWS && x < w.width * UP_COLUMNS && y % UP_ROWS == 0 && x % UP_COLUMNS == 0;
    u32 pixel = (image * w.height + y / UP_ROWS) * w.width + x / UP_COLUMNS;
    f(p * (CHUNKS | 1) * 8 + column, u64(pixel) * u32(w.channels) + channel, exists);
  }
}

struct Geometry {
  Window in, out;
  Divisor across, down; // the tiles
  int tiles, images;    // in all, and the images in one
  int stride[2], dilation[2], offset[2];

  INLINE Corner tile(u32 index) const {
    int column = across.split(index) * u32(out.columns.value);
    int row = down.split(index) * u32(out.rows.value);
    return {int(index) * images, row, column};
  }

  INLINE Corner window(Corner c) const { return {c.image, c.row * stride[0] + offset[0], c.column * stride[1] + offset[1]}; }

  // under returns where in the window the filter starts for one of the tile's pixels.
  INLINE int under(u32 p) const {
    p = least<u32>(p, out.pixels - 1);
    int x = out.columns.split(p);
    int y = out.rows.split(p);
    return ((p * int(in.rows.value) + y * stride[0]) * int(in.columns.value) + x * stride[1]) * IN_PITCH;
  }

  // piece returns how far from there a piece lies.
  INLINE int piece(int i) const {
    i = least(i, PIECES - 1);
    int tap = i / (IN / 8);
    return (tap / KW * dilation[0] * int(in.columns.value) + tap % KW * dilation[1]) * IN_PITCH + i % (IN / 8) * 8;
  }
};

// A Role is a warp's part of the work.
struct Role {
  int sharer = warp() % SHARERS, sheaf = warp() / SHARERS % SHEAVES, band = warp() / SHARERS / SHEAVES;
  bool live;

  INLINE Role(const Geometry &g) : live((blockIdx.x * SHEAVES + sheaf) * IN < g.in.channels) {}
};
