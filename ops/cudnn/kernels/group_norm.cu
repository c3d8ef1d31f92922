// GroupNorm, in three launches each way: sums for each channel of each sample, what a
// group makes of its channels' sums, and the result.
//
//   T, OUT  the types of x and dx, and of y and dy
//   V       the elements in one access
//   PLANAR  whether an access runs within one channel, or else across channels
//
// In the first and last launch a team takes one access's channels of one sample, and
// shares their places with those of the other gridDim.y blocks.
#include "common.cuh"

using W = Wide<T>;

constexpr int OWN = PLANAR ? 1 : V; // a thread's channels

struct Args {
  const T *x, *addend;
  OUT *y; // or dy
  T *dx;
  const W *scale, *bias;
  W *mean, *inv_std;
  W *parts;  // [2 or 3][sample][splits][channels]
  W *slopes; // [sample][group][2]: mean(g), and mean(g·x̂)·inv_std
  i64 samples, channels, places, groups, splits;
  Divisor lines, size; // the teams in a sample, and the channels in a group
  double eps;
  Teams teams;

  INLINE W &part(int which, i64 sample, i64 split, i64 c) const { return parts[((which * samples + sample) * splits + split) * channels + c]; }

  INLINE i64 group_of(i64 sample, i64 c) const {
    size.split(c);
    return sample * groups + c;
  }
};

// A Line is one thread's share of its team's places.
struct Line {
  i64 sample, channel, origin, step;
  i64 first, n; // n is 0 past the last sample
  bool leader;

  INLINE Line(const Args &a) : sample(a.teams.row()), first(blockIdx.y * a.teams.size + a.teams.member()) {
    channel = a.lines.split(sample) * OWN;
    origin = sample * a.channels * a.places + (PLANAR ? channel * a.places : channel);
    step = PLANAR ? V : a.channels;
    n = sample >= a.samples ? 0 : PLANAR ? a.places / V : a.places;
    leader = n > 0 && a.teams.member() == 0;
  }

  // each reads a few accesses at a time, and then takes them.
  template <class Read, class Take> INLINE void each(const Args &a, Read read, Take take) const {
    constexpr int DEPTH = 4;
    i64 leap = gridDim.y * a.teams.size;
    for (i64 i = first; i < n; i += DEPTH * leap) {
      decltype(read(0)) items[DEPTH] = {};
      UNROLLED for (int u = 0; u < DEPTH; u++) if (i + u * leap < n) items[u] = read(origin + (i + u * leap) * step);
      UNROLLED for (int u = 0; u < DEPTH; u++) if (i + u * leap < n) take(items[u], origin + (i + u * leap) * step);
    }
  }
};

// Moments merge with no loss under a large mean.
template <int N> struct Moments {
  W count, mean[N], squares[N];

  INLINE static Moments merge(Moments a, Moments b) {
    W count = a.count + b.count, share = count > 0 ? b.count / count : 0;
    UNROLLED for (int k = 0; k < N; k++) {
      W gap = b.mean[k] - a.mean[k];
      a.mean[k] += gap * share, a.squares[k] += b.squares[k] + gap * share * a.count * gap;
    }
    a.count = count;
    return a;
  }
};

KERNEL group_moments(ARGS Args a) {
  begin();
  Line line(a);
  Moments<OWN> m = {};
  W sums[OWN] = {};
  line.each(a, [&](i64 at) { return load<V>(a.x + at); }, [&](Pack<T, V> x, i64) {
    UNROLLED for (int k = 0; k < OWN; k++) if (m.count == 0) m.mean[k] = x[k]; // a thread sums about its first value
    UNROLLED for (int j = 0; j < V; j++) {
      W d = x[j] - m.mean[j % OWN];
      sums[j % OWN] += d, m.squares[j % OWN] += d * d;
    }
    m.count += V / OWN;
  });
  UNROLLED for (int k = 0; k < OWN; k++) {
    W miss = sums[k] / most<W>(m.count, 1);
    m.mean[k] += miss, m.squares[k] = most<W>(m.squares[k] - miss * sums[k], 0);
  }
  m = a.teams.fold(m, [](auto p, auto q) { return Moments<OWN>::merge(p, q); });
  UNROLLED for (int k = 0; k < OWN; k++) {
    auto part = [&](int which) -> W & { return a.part(which, line.sample, blockIdx.y, line.channel + k); };
    if (line.leader) part(0) = m.count, part(1) = m.mean[k], part(2) = m.squares[k];
  }
}

// each_part calls f with the sample, split and channel of a thread's share of its team's group.
template <class F> INLINE void each_part(const Args &a, F f) {
  i64 sample = a.teams.row() / a.groups, first = a.teams.row() % a.groups * a.size.value;
  for (i64 i = a.teams.member(); sample < a.samples && i < a.splits * a.size.value; i += a.teams.size) {
    i64 split = i, c = first + a.size.split(split);
    f(sample, split, c);
  }
}

INLINE bool leads_group(const Args &a) { return a.teams.row() < a.samples * a.groups && a.teams.member() == 0; }

KERNEL group_statistics(ARGS Args a) {
  begin();
  Moments<1> m = {};
  each_part(a, [&](i64 n, i64 s, i64 c) { m = Moments<1>::merge(m, {a.part(0, n, s, c), {a.part(1, n, s, c)}, {a.part(2, n, s, c)}}); });
  m = a.teams.fold(m, [](auto p, auto q) { return Moments<1>::merge(p, q); });
  if (!leads_group(a)) return;
  if (a.mean) a.mean[a.teams.row()] = m.mean[0];
  a.inv_std[a.teams.row()] = 1 / sqrt(m.squares[0] / m.count + (a.mean ? 0 : m.mean[0] * m.mean[0]) + W(a.eps));
}

KERNEL group_norm(ARGS Args a) {
  begin();
  Line line(a);
  if (line.n == 0) return;
  W mean[OWN], gain[OWN], bias[OWN];
  UNROLLED for (int k = 0; k < OWN; k++) {
    i64 c = line.channel + k, group = a.group_of(line.sample, c);
    mean[k] = a.mean ? a.mean[group] : 0, gain[k] = a.inv_std[group] * (a.scale ? a.scale[c] : 1), bias[k] = a.bias ? a.bias[c] : 0;
  }
  line.each(a, [&](i64 at) { return load<V, LAST>(a.x + at); }, [&](Pack<T, V> x, i64 at) {
    W y[V];
    UNROLLED for (int j = 0; j < V; j++) y[j] = fma(x[j] - mean[j % OWN], gain[j % OWN], bias[j % OWN]);
    store(a.y + at, y);
  });
}

struct Item {
  Pack<T, V> x;
  Pack<OUT, V> dy;
  Pack<T, V> addend;
};

template <int N> struct Sums {
  W plain[N], dot[N];

  INLINE Sums operator+(Sums b) const {
    UNROLLED for (int k = 0; k < N; k++) b.plain[k] += plain[k], b.dot[k] += dot[k];
    return b;
  }
};

KERNEL group_sums(ARGS Args a) {
  begin();
  Line line(a);
  W mean[OWN];
  UNROLLED for (int k = 0; k < OWN; k++) mean[k] = a.mean && line.n > 0 ? a.mean[a.group_of(line.sample, line.channel + k)] : 0;
  Sums<OWN> sums = {};
  line.each(a, [&](i64 at) { return Item{load<V>(a.x + at), load<V>(a.y + at)}; }, [&](const Item &item, i64) {
    UNROLLED for (int j = 0; j < V; j++) sums.plain[j % OWN] += item.dy[j], sums.dot[j % OWN] += item.dy[j] * (item.x[j] - mean[j % OWN]);
  });
  sums = a.teams.sum(sums);
  if (!line.leader) return;
  UNROLLED for (int k = 0; k < OWN; k++) {
    i64 c = line.channel + k;
    a.part(0, line.sample, blockIdx.y, c) = sums.plain[k];
    a.part(1, line.sample, blockIdx.y, c) = sums.dot[k] * a.inv_std[a.group_of(line.sample, c)];
  }
}

KERNEL group_slopes(ARGS Args a) {
  begin();
  Sums<1> sums = {};
  each_part(a, [&](i64 n, i64 s, i64 c) {
    W scale = a.scale ? a.scale[c] : 1;
    sums.plain[0] += scale * a.part(0, n, s, c), sums.dot[0] += scale * a.part(1, n, s, c);
  });
  sums = a.teams.sum(sums);
  if (!leads_group(a)) return;
  W count = a.size.value * a.places, *slopes = a.slopes + 2 * a.teams.row();
  slopes[0] = a.mean ? sums.plain[0] / count : 0, slopes[1] = sums.dot[0] / count * a.inv_std[a.teams.row()];
}

KERNEL group_norm_grad(ARGS Args a) {
  begin();
  Line line(a);
  if (line.n == 0) return;
  W mean[OWN], gain[OWN], drift[OWN], tilt[OWN];
  UNROLLED for (int k = 0; k < OWN; k++) {
    i64 c = line.channel + k, group = a.group_of(line.sample, c);
    W inv_std = a.inv_std[group];
    mean[k] = a.mean ? a.mean[group] : 0, gain[k] = inv_std * (a.scale ? a.scale[c] : 1);
    drift[k] = inv_std * a.slopes[2 * group], tilt[k] = inv_std * a.slopes[2 * group + 1];
  }
  auto read = [&](i64 at) { return Item{load<V, LAST>(a.x + at), load<V, LAST>(a.y + at), a.addend ? load<V, LAST>(a.addend + at) : Pack<T, V>{}}; };
  line.each(a, read, [&](const Item &item, i64 at) {
    W dx[V];
    UNROLLED for (int j = 0; j < V; j++) {
      int k = j % OWN;
      dx[j] = item.dy[j] * gain[k] - fma(item.x[j] - mean[k], tilt[k], drift[k]) + item.addend[j];
    }
    store(a.dx + at, dx);
  });
}
