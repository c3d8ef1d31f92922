// What the element-wise formulas of package kernel call.
//
//   ROUGH  if defined, float32 results are for half precision, and may be a few
//          units off in their last place but two
#pragma once
#include "common.cuh"

template <class A> INLINE A mad(A a, A b, A c) {
  if constexpr (is_float<A>) return fma(a, b, c);
  else return a * b + c;
}

template <class A> INLINE A exponential(A a) { return exp(a); }
template <class A> INLINE A inverse(A a) { return 1 / a; } // of a number that is at least 1
template <class A> INLINE A normal_cdf(A a) { return erfc(a * A(-0.70710678118654752440)) / 2; }

#ifdef ROUGH
INLINE float exponential(float a) { return __expf(a); }
INLINE float inverse(float a) { return __fdividef(1, a); }

// Formula 26.2.17 of Abramowitz and Stegun's handbook, which shares its exponential
// with the density.
INLINE float normal_cdf(float a) {
  float t = inverse(1 + 0.2316419f * fabs(a));
  float series = t * (0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
  float tail = exponential(-a * a / 2) * 0.39894228040143267794f * series;
  return a < 0 ? tail : 1 - tail;
}
#endif

template <class A> INLINE A sigmoid(A a) { return inverse(1 + exponential(-a)); }
template <class A> INLINE A softplus(A a) { return most(a, A(0)) + log1p(exponential(-fabs(a))); }
template <class A> INLINE A normal_pdf(A a) { return exponential(-a * a / 2) * A(0.39894228040143267794); }

// gated_slope is the derivative of a·sigmoid(u), given u and a·u′.
template <class A> INLINE A gated_slope(A u, A au) { return sigmoid(u) * mad(au, sigmoid(-u), A(1)); }

// The tanh form of GELU is a·sigmoid(gelu_gate(a)).
template <class A> INLINE A gelu_gate(A a) { return A(1.59576912160573071176) * mad(A(0.044715) * a * a, a, a); }
template <class A> INLINE A gelu_tanh_slope(A a) {
  A gate = gelu_gate(a), rate = A(1.59576912160573071176) * mad(A(3 * 0.044715) * a, a, A(1));
  return sigmoid(gate) * mad(a * sigmoid(-gate), rate, A(1));
}

// power spares the commonest exponents the cost of pow.
template <class A> INLINE A power(A a, A p) {
  return p == 2 ? a * a : p == 1 ? a : p == 3 ? a * a * a : p == -1 ? 1 / a : p == -2 ? 1 / (a * a) : pow(a, p);
}

template <class A> INLINE A left_over(A a, A b) {
  if constexpr (is_float<A>) return fmod(a, b);
  else return b == 0 || b == A(-1) ? 0 : a % b;
}

template <class A> INLINE A whole_times(A a, A b) {
  if constexpr (is_float<A>) return b == 0 ? a / b : round((a - fmod(a, b)) / b);
  else return b == 0 ? 0 : a / b;
}
