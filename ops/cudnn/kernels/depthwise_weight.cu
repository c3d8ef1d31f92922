// The gradient of a depthwise convolution's filter; depthwise.cuh lists the macros.
//
// blockIdx.x picks `lanes` accesses' worth of channels, and blockIdx.z a band of the
// filter. The block's workers, of that many threads each, share the tiles with those
// of the other gridDim.y blocks, and each block leaves one part of the sum.
#include "depthwise.cuh"

struct Args {
  const T *x, *dy;
  W *parts; // [gridDim.y][gridDim.z·KH][KW][channels]
  Divisor lanes;
  Axis rows, columns;
  int channels, tiles, workers;
};

constexpr int SPAN = (TW - 1) * DOWN_W + KW;

INLINE void add_tile(const Args &a, u32 index, int channel, W (&sums)[KH * KW * V]) {
  Range across(a.columns, index, 1, DOWN_W), down(a.rows, index, 1, DOWN_H);
  if (across.count == 0 || down.count == 0) return;
  int pitch = a.rows.pitch.value, row = down.in + blockIdx.z * KH * pitch;
  Strip<SPAN> xs(a.x + i64(index) * a.rows.in * a.columns.in * a.channels + channel, across.in, a.columns.pitch.value, a.columns.in, a.channels);
  Strip<TW> dys(a.dy + i64(index) * a.rows.out * a.columns.out * a.channels + channel, across.out, a.columns.pitch.value, a.columns.out, a.channels);
  auto exists = [&](int r) { return u32(r) < u32(a.rows.in); };

  Vector next[DOWN_H][SPAN] = {}, next_dy[TW] = {};
  UNROLLED for (int r = 0; r < DOWN_H; r++) xs.read(next[r], row + r * pitch, exists(row + r * pitch));
  dys.read(next_dy, down.out, true);
  W dy[REACH][TW][V] = {}; // the latest rows, oldest first
  int steps = down.count + REACH - 1;
  _Pragma("unroll 1") for (int step = 1; step <= steps; step++, row += DOWN_H * pitch) {
    UNROLLED for (int i = 0; i < (REACH - 1) * TW * V; i++) dy[i / V / TW][i / V % TW][i % V] = dy[i / V / TW + 1][i / V % TW][i % V];
    unpack(dy[REACH - 1], next_dy);
    UNROLLED for (int t = 0; t < TW; t++) next_dy[t] = {};
    dys.read(next_dy, down.out + step * pitch, step < down.count);
    UNROLLED for (int r = 0; r < DOWN_H; r++) {
      W x[SPAN][V];
      unpack(x, next[r]);
      int later = row + (DOWN_H + r) * pitch;
      xs.read(next[r], later, step < steps && exists(later));
      if (!exists(row + r * pitch)) continue;
      UNROLLED for (int t = 0; t < TW; t++) {
        UNROLLED for (int kh = r; kh < KH; kh += DOWN_H) {
          UNROLLED for (int i = 0; i < KW * V; i++) {
            W &sum = sums[kh * KW * V + i];
            sum = fma(dy[REACH - 1 - kh / DOWN_H][t][i % V], x[t * DOWN_W + i / V][i % V], sum);
          }
        }
      }
    }
  }
}

KERNEL depthwise_weight(ARGS Args a) {
  begin();
  u32 worker = threadIdx.x, lanes = a.lanes.value;
  int first = blockIdx.x * lanes * V, channel = first + a.lanes.split(worker) * V;
  W sums[KH * KW * V] = {};
  if (worker < a.workers && channel < a.channels) {
    for (u32 tile = blockIdx.y * a.workers + worker; tile < a.tiles; tile += gridDim.y * a.workers) add_tile(a, tile, channel, sums);
  }

  // The workers' sums are added in a fixed order, a few taps at a time.
  constexpr int TAPS = least<int>(KH * KW, most<int>(128 / (V * sizeof(W)), 1));
  __shared__ W table[TAPS][THREADS * V];
  W *part = a.parts + i64(blockIdx.y * gridDim.z + blockIdx.z) * KH * KW * a.channels + first;
  UNROLLED for (int start = 0; start < KH * KW; start += TAPS) {
    int taps = least(TAPS, KH * KW - start);
    __syncthreads();
    UNROLLED for (int i = 0; i < TAPS * V; i++) if (i / V < taps) table[i / V][threadIdx.x * V + i % V] = sums[start * V + i];
    __syncthreads();
    _Pragma("unroll 1") for (u32 i = threadIdx.x; i < taps * lanes * V; i += THREADS) {
      u32 tap = i / V, c = a.lanes.split(tap) * V + i % V;
      W sum = 0;
      _Pragma("unroll 2") for (int w = 0; w < a.workers; w++) sum += table[tap][w * lanes * V + c];
      if (first + c < a.channels) part[i64(start + tap) * a.channels + c] = sum;
    }
  }
}
