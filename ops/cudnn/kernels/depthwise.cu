// A depthwise convolution, or its input's gradient: that is the convolution of dy,
// spread out by the stride, with the filter turned round. Besides the macros that
// depthwise.cuh lists:
//
//   UP_H, UP_W  how far apart the inputs are spread; on each axis this or DOWN is 1
//   PHASE       where a strip's first input lies, counted in outputs from its first tap
//   BANDED      whether the filter has more than KH rows
#include "depthwise.cuh"

struct Args {
  const T *x, *bias;
  const W *filter; // [bands·KH][KW][channels]
  T *y;
  W *carried; // like y: the sums over the bands so far
  Divisor vectors;
  Axis rows, columns;
  int channels, threads, bands;
  int lead; // the row, 0 or less, that a tile's first step completes
};

constexpr int SPAN = most((TW - 1) * DOWN_W + KW - 1 - PHASE, 0) / UP_W + 1;
constexpr int LIVE = most(REACH, UP_H);

KERNEL depthwise(ARGS Args a) {
  begin();
  u32 index = thread_index();
  if (index >= a.threads) return;
  int channel = a.vectors.split(index) * V;
  Range across(a.columns, index, UP_W, DOWN_W), down(a.rows, index, UP_H, DOWN_H);
  if (across.count == 0) return;
  int pitch = a.rows.pitch.value;
  Strip<SPAN> strip(a.x + i64(index) * a.rows.in * a.columns.in * a.channels + channel, across.in, a.columns.pitch.value, a.columns.in, a.channels);
  i64 corner = ((i64(index) * a.rows.out + down.out) * a.columns.out + across.out) * a.channels + channel;
  int row_step = pitch * a.columns.out * a.channels;
  W bias[V] = {};
  UNROLLED for (int v = 0; v < V; v++) if (a.bias) bias[v] = widen(a.bias[channel + v]);

  for (int band = 0; band < (BANDED ? a.bands : 1); band++) {
    // A step takes DOWN_H rows and completes UP_H, and the sums move up by as many.
    int row = down.in + band * (KH / UP_H) * pitch, done = a.lead;
    while (row + (DOWN_H - 1) * pitch < 0 && done + UP_H <= 0) row += DOWN_H * pitch, done += UP_H;
    auto exists = [&](int r) { return u32(r) < u32(a.rows.in); };
    Vector next[DOWN_H][SPAN] = {};
    UNROLLED for (int r = 0; r < DOWN_H; r++) strip.read(next[r], row + r * pitch, exists(row + r * pitch));
    Pack<W, V> filter[KH][KW];
    const W *taps = a.filter + i64(band * KH * KW) * a.channels + channel;
    UNROLLED for (int k = 0; k < KH * KW; k++) filter[k / KW][k % KW] = load<V>(stepped(taps, k, a.channels));

    W sums[LIVE][TW][V];
    UNROLLED for (int i = 0; i < LIVE * TW * V; i++) sums[i / V / TW][i / V % TW][i % V] = bias[i % V];
    auto moved = [&](int q, int t, int v) { return q + UP_H < LIVE ? sums[(q + UP_H) % LIVE][t][v] : bias[v]; };
    auto complete = [&] {
      UNROLLED for (int q = 0; q < UP_H; q++) {
        int count = u32(done + q) < u32(down.count) ? across.count : 0;
        T *y = stepped(a.y + corner, done + q, row_step);
        W *carried = a.carried + corner + i64(done + q) * row_step;
        UNROLLED for (int t = 0; t < TW; t++) {
          if (t >= count) continue;
          if (BANDED && band > 0) {
            auto before = load<V>(carried + t * strip.column_step);
            UNROLLED for (int v = 0; v < V; v++) sums[q][t][v] += before[v];
          }
          if (BANDED && band + 1 < a.bands) store(carried + t * strip.column_step, sums[q][t]);
          else store(stepped(y, t, strip.column_step), sums[q][t]);
        }
      }
    };

    _Pragma("unroll 1") for (; done < down.count && row < a.rows.in; done += UP_H, row += DOWN_H * pitch) {
      UNROLLED for (int r = 0; r < DOWN_H; r++) {
        if (r > 0 && row + r * pitch >= a.rows.in) {
          UNROLLED for (int i = 0; i < SPAN; i++) next[r][i] = {};
        }
        W x[SPAN][V];
        unpack(x, next[r]);
        int later = row + (DOWN_H + r) * pitch;
        strip.read(next[r], later, done + UP_H < down.count && exists(later));
        later += 2 * pitch; // a stride has enough loads in flight without
        if (DOWN_H == 1) strip.foresee<least(SPAN, TW * DOWN_W / UP_W)>(later, exists(later));
        UNROLLED for (int q = 0; q < LIVE; q++) {
          int kh = r + (REACH - 1 - q) * DOWN_H;
          UNROLLED for (int i = 0; i < TW * V; i++) {
            int t = i / V, v = i % V;
            W sum = r == 0 ? moved(q, t, v) : sums[q][t][v];
            UNROLLED for (int kw = 0; kw < KW; kw++) {
              int at = t * DOWN_W + kw - PHASE;
              if (0 <= kh && kh < KH && at >= 0 && at % UP_W == 0) sum = fma(filter[kh][kw][v], x[at / UP_W][v], sum);
            }
            sums[q][t][v] = sum;
          }
        }
      }
      complete();
    }
    _Pragma("unroll 1") for (; done < down.count; done += UP_H) { // below the image
      UNROLLED for (int i = 0; i < LIVE * TW * V; i++) sums[i / V / TW][i / V % TW][i % V] = moved(i / V / TW, i / V % TW, i % V);
      complete();
    }
    UNROLLED for (int v = 0; v < V; v++) bias[v] = 0;
  }
}
