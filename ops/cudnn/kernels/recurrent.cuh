// One unit's part in a recurrent layer, by the formulas of ops.Cell.
//
// Either sense takes length + 1 rounds. Each round but the first starts from the product
// of the weights with the messages of the last: going forward a message is h, and going
// back the gradient of W·h. The first round forward only sends the starting state, and the
// last one back only takes its gradient. Between rounds the state lies in args.h and args.c.
//
//   T                   the element type
//   CELL                a Kind
//   BACKWARD            the gradient is wanted
//   DIRECTIONS, HIDDEN  the layer's sizes, which make most offsets constants
#pragma once
#include "common.cuh"

using W = Wide<T>;

enum Kind { RNN, GRU, LSTM };

constexpr int GATES = CELL == LSTM ? 4 : CELL == GRU ? 3 : 1, NOTES = CELL == RNN ? 1 : 4;
constexpr int SENT = BACKWARD ? GATES : 1, RECEIVED = BACKWARD ? 1 : GATES; // numbers for each unit

// Going back, x, y and the states stand for their gradients.
struct Args {
  T *x, *du, *notes, *entered;
  W *y, *carried, *h, *c;
  const W *bias, *start_h, *start_c;
  const i64 *lengths;
  const T *w;
  const W *products;
  void *messages, *fragments;
  int batch, length, round, groups;
};

template <class A> INLINE A sigmoid(A x) {
  if constexpr (is_half<T>) return __fdividef(1, 1 + __expf(-x));
  else return 1 / (1 + exp(-x));
}

template <class A> INLINE A squash(A x) {
  if constexpr (is_half<T>) return 2 * sigmoid(2 * x) - 1;
  else return tanh(x);
}

INLINE void expect(const void *at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// A Unit's round is load, step and save. Only step needs the product, and the message
// needs no more than step.
struct Unit {
  i64 state, at; // the unit's offset in the state, and that of its step's first unit in y
  int time, unit;
  i64 length;
  T given[BACKWARD ? NOTES : GATES];
  W h, c, dy, carried, bias[GATES], made[NOTES], entered;
  W message[SENT];

  INLINE bool steps(const Args &args, int round) const { return BACKWARD ? round < args.length : round > 0; }

  // part returns the ith of the unit's n numbers in a tensor.
  template <class E> INLINE E &part(E *all, int n, int i) const { return (all + (at * n + unit))[i * HIDDEN]; }

  INLINE void load(const Args &args, int round, int direction, int row, int unit) {
    const W *from_h = round == 0 ? args.start_h : args.h, *from_c = round == 0 ? args.start_c : args.c;
    this->unit = unit, state = (i64(direction) * args.batch + row) * HIDDEN + unit;
    h = from_h ? from_h[state] : 0;
    c = CELL == LSTM && from_c ? from_c[state] : 0;
    if (!steps(args, round)) return;
    int done = BACKWARD ? round : round - 1;
    bool ascends = BACKWARD == (DIRECTIONS > 1 && direction == 1), ahead = done + 2 < args.length;
    time = ascends ? done : args.length - 1 - done;
    at = ((i64(row) * args.length + time) * DIRECTIONS + direction) * HIDDEN;
    length = args.lengths ? args.lengths[row] : args.length;
    auto fetch = [&](const auto *from, int n, int i) {
      if (ahead) expect(&part(from + (ascends ? 2 : -2) * DIRECTIONS * HIDDEN * n, n, i));
      return part(from, n, i);
    };
    if constexpr (BACKWARD) {
      UNROLLED for (int i = 0; i < NOTES; i++) given[i] = fetch(args.notes, NOTES, i);
      dy = args.y ? fetch(args.y, 1, 0) : 0;
      if constexpr (CELL != RNN) carried = fetch(args.carried, 1, 0);
    } else {
      UNROLLED for (int i = 0; i < GATES; i++) {
        given[i] = fetch(args.x, GATES, i);
        bias[i] = args.bias ? (args.bias + (direction * GATES * HIDDEN + unit))[i * HIDDEN] : 0;
      }
    }
  }

  INLINE void step(const Args &args, int round, const W (&product)[RECEIVED]) {
    UNROLLED for (int i = 0; i < NOTES; i++) made[i] = 0;
    bool active = steps(args, round) && time < length;
    if constexpr (BACKWARD) {
      h += product[0];
      if (active) retreat();
      UNROLLED for (int i = 0; i < SENT; i++) message[i] = made[CELL == GRU && i == 2 ? 3 : i];
    } else {
      entered = h, carried = CELL == LSTM ? c : h;
      if (active) advance(product);
      message[0] = h;
    }
  }

  template <int N> INLINE void advance(const W (&product)[N]) {
    auto sum = [&](int i) { return widen(given[i]) + bias[i] + product[i]; };
    if constexpr (CELL == LSTM) {
      UNROLLED for (int i = 0; i < 4; i++) made[i] = i == 2 ? squash(sum(i)) : sigmoid(sum(i));
      c = made[1] * c + made[0] * made[2];
      h = made[3] * squash(c);
    } else if constexpr (CELL == GRU) {
      UNROLLED for (int i = 0; i < 2; i++) made[i] = sigmoid(sum(i));
      W un = product[N - 1] + bias[GATES - 1], m = squash(widen(given[GATES - 1]) + made[0] * un);
      h = m + made[1] * (h - m), made[2] = m, made[3] = un;
    } else {
      h = made[0] = squash(sum(0));
    }
  }

  // retreat makes the gradient of x, followed for a GRU by that of uₙ. What it leaves in
  // h lacks the part that comes by way of the product.
  INLINE void retreat() {
    W dh = h + dy, note[4] = {}, slope[4] = {};
    UNROLLED for (int i = 0; i < NOTES; i++) note[i] = widen(given[i]);
    h = 0;
    if constexpr (CELL == LSTM) {
      auto [i, f, g, o] = note;
      W squashed = squash(f * carried + i * g), dc = c + dh * o * (1 - squashed * squashed);
      slope[0] = dc * g * i * (1 - i), slope[1] = dc * carried * f * (1 - f), slope[2] = dc * i * (1 - g * g);
      slope[3] = dh * squashed * o * (1 - o), c = dc * f;
    } else if constexpr (CELL == GRU) {
      auto [r, z, m, un] = note;
      W dm = dh * (1 - z) * (1 - m * m);
      slope[0] = dm * un * r * (1 - r), slope[1] = dh * (carried - m) * z * (1 - z), slope[2] = dm;
      slope[3] = dm * r, h = dh * z;
    } else {
      slope[0] = dh * (1 - note[0] * note[0]);
    }
    UNROLLED for (int i = 0; i < NOTES; i++) made[i] = slope[i];
  }

  INLINE void save(const Args &args, int round) const {
    args.h[state] = h;
    if constexpr (CELL == LSTM) args.c[state] = c;
    if (!steps(args, round)) return;
    if constexpr (BACKWARD) {
      UNROLLED for (int i = 0; i < SENT; i++) {
        part(args.x, GATES, i) = narrow<T>(made[i]);
        if constexpr (CELL == GRU) part(args.du, GATES, i) = narrow<T>(message[i]);
      }
    } else {
      part(args.y, 1, 0) = time < length ? h : 0;
      if (!args.notes) return;
      UNROLLED for (int i = 0; i < NOTES; i++) part(args.notes, NOTES, i) = narrow<T>(made[i]);
      part(args.entered, 1, 0) = narrow<T>(entered);
      if constexpr (CELL != RNN) part(args.carried, 1, 0) = carried;
    }
  }
};
