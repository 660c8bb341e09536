// Stockham's FFT, on real and imaginary planes of [entries][width frames]. A pass works on runs of
// neighbouring elements that share a root. They start as long as `width` and grow by each radix, so
// many frames fill the vectors from the first pass, and a single one from about the third.
//
// A run that is shorter than a vector is stored as a whole one. Stores ascend and never go to the
// planes being read, so each mends what the one before overran.

#include "kernels/fourier.h"

#include "kernels/simd/transpose.h"
#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {
namespace {

template <class T>
struct Complexes {
  Vec<T> re;
  Vec<T> im;

  Complexes operator+(const Complexes& other) const { return {re + other.re, im + other.im}; }
  Complexes operator-(const Complexes& other) const { return {re - other.re, im - other.im}; }
  Complexes operator*(T factor) const { return {re * factor, im * factor}; }
  Complexes times(const T* root) const {
    return {re * root[0] - im * root[1], re * root[1] + im * root[0]};
  }
  Complexes times_i() const { return {-im, re}; }
  Complexes conjugate() const { return {re, -im}; }
};

template <class T>
struct ComplexPlanes {
  T* re;
  T* im;

  Complexes<T> get(int64_t at) const { return {load(re + at), load(im + at)}; }
  void put(int64_t at, const Complexes<T>& value) const {
    store(re + at, value.re);
    store(im + at, value.im);
  }
};

/// `unit` holds the roots of order kRadix.
template <int kRadix, class T>
[[gnu::always_inline]] inline void butterfly(Complexes<T> (&v)[kRadix],
                                             const T (&unit)[kRadix][2]) {
  using C = Complexes<T>;
  if constexpr (kRadix == 2) {
    const C first = v[0];
    v[0] = first + v[1];
    v[1] = first - v[1];
  } else if constexpr (kRadix == 4) {
    const C even_sum = v[0] + v[2];
    const C even_gap = v[0] - v[2];
    const C odd_sum = v[1] + v[3];
    const C odd_gap = (v[1] - v[3]).times_i();
    v[0] = even_sum + odd_sum;
    v[1] = even_gap - odd_gap;
    v[2] = even_sum - odd_sum;
    v[3] = even_gap + odd_gap;
  } else {
    constexpr int kPairs = kRadix / 2;
    const C first = v[0];
    C sums[kPairs];
    C gaps[kPairs];
    for_each_index<kPairs>([&](int k) RECURRA_INLINE_LAMBDA {
      sums[k] = v[k + 1] + v[kRadix - 1 - k];
      gaps[k] = v[k + 1] - v[kRadix - 1 - k];
      v[0] = v[0] + sums[k];
    });
    for_each_index<kPairs>([&](int j) RECURRA_INLINE_LAMBDA {
      C cosines = first;
      C sines = {};
      for_each_index<kPairs>([&](int k) RECURRA_INLINE_LAMBDA {
        const T* root = unit[(j + 1) * (k + 1) % kRadix];
        cosines = cosines + sums[k] * root[0];
        sines = sines + gaps[k] * root[1];
      });
      v[j + 1] = cosines + sines.times_i();
      v[kRadix - 1 - j] = cosines - sines.times_i();
    });
  }
}

/// `done` is the product of the radices so far, and `groups` that of the later ones.
template <int kRadix, class T>
void stockham_pass(ComplexPlanes<T> from, ComplexPlanes<T> to, const T* roots, int64_t done,
                   int64_t groups, int64_t width) {
  const int64_t run = done * width;
  const int64_t last = at_least<int64_t>(run - kLanesOf<T>, 0);
  T unit[kRadix][2];
  for (int k = 0; k < 2 * kRadix; ++k)
    unit[k / 2][k % 2] = roots[k / 2 * 2 * done * groups + k % 2];
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t next = 0; next < run; next += kLanesOf<T>) {
      const int64_t at = at_most(next, last);
      Complexes<T> v[kRadix];
      for_each_index<kRadix>(
          [&](int k) RECURRA_INLINE_LAMBDA { v[k] = from.get(at + run * (group + k * groups)); });
      butterfly(v, unit);
      for_each_index<kRadix>([&](int k) RECURRA_INLINE_LAMBDA {
        to.put(at + run * (group * kRadix + k),
               k == 0 ? v[k] : v[k].times(roots + 2 * done * group * k));
      });
    }
  }
}

/// Takes up to a vector of frames through a job. An inverse is the conjugate of the transform of
/// the conjugate.
template <class T>
class FrameBlock {
  using C = Complexes<T>;
  static constexpr int kSide = kLanesOf<T>;

 public:
  FrameBlock(const FourierJob<T>& job, int64_t first, int64_t width)
      : job_(job), first_(first), width_(width) {
    const int64_t plane = job.plane_entries * job.width;
    now_ = {job.scratch, job.scratch + plane};
    next_ = {job.scratch + 2 * plane, job.scratch + 3 * plane};
  }

  void run() {
    const bool pairs_samples = job_.half_roots != nullptr && !job_.takes_complex;
    const bool pairs_results = job_.half_roots != nullptr && job_.takes_complex;
    read(pairs_samples);
    if (pairs_results) fold_spectrum();
    if (job_.chirp == nullptr) {
      transform();
    } else {
      convolve_with_chirp();
    }
    if (pairs_samples) unfold_spectrum();
    write(pairs_results);
  }

 private:
  bool is_narrow() const { return 4 * width_ <= kSide; }

  void advance() {
    const ComplexPlanes<T> used = now_;
    now_ = next_;
    next_ = used;
  }

  void clear(T* plane, int64_t begin, int64_t end) const {
    if (begin < end)
      __builtin_memset(plane + begin * width_, 0, (end - begin) * width_ * sizeof(T));
  }

  /// With `pairs`, each two real samples count as one complex number.
  void read(bool pairs) {
    const int64_t count = job_.takes_complex ? 2 * job_.taken : job_.taken;
    const int split = pairs || job_.takes_complex ? 1 : 0;
    const int shared = job_.takes_complex ? 1 : 0;
    const T signs[] = {1, static_cast<T>(job_.takes_complex && job_.is_inverse ? -1 : 1)};
    T* const planes[] = {now_.re, now_.im};
    const T* const window = job_.window;
    const int64_t width = width_;
    const auto factor = [&](int64_t t) {
      return window != nullptr ? signs[t & 1] * window[t >> shared] : signs[t & 1];
    };
    const auto place = [&](int64_t t) { return planes[t & split] + (t >> split) * width; };
    const T* rows[kSide];
    for (int lane = 0; lane < kSide; ++lane) {
      const int64_t frame = first_ + lane;
      rows[lane] = lane >= width ? rows[0]
                                 : job_.x + frame / job_.item_frames * job_.item_stride +
                                       frame % job_.item_frames * job_.frame_stride;
    }
    int64_t t = 0;
    for (; !is_narrow() && t + kSide <= count; t += kSide) {
      Vec<T> tile[kSide];
      for_each_index<kSide>([&](int i) RECURRA_INLINE_LAMBDA { tile[i] = load(rows[i] + t); });
      transpose<T>(tile);
      for_each_index<kSide>(
          [&](int i) RECURRA_INLINE_LAMBDA { store(place(t + i), tile[i] * factor(t + i)); });
    }
    for (int64_t lane = 0; lane < width; ++lane) {
      for (int64_t rest = t; rest < count; ++rest)
        place(rest)[lane] = rows[lane][rest] * factor(rest);
    }
    clear(now_.re, (count + split) >> split, job_.points);
    clear(now_.im, split * count / 2, job_.points);
  }

  /// With `pairs`, each complex number holds two real results.
  void write(bool pairs) const {
    const int64_t count = job_.gives_complex ? 2 * job_.given : job_.given;
    const int split = pairs || job_.gives_complex ? 1 : 0;
    const T factors[] = {job_.scale,
                         job_.gives_complex && job_.is_inverse ? -job_.scale : job_.scale};
    const T* const planes[] = {now_.re, now_.im};
    const int64_t width = width_;
    const auto place = [&](int64_t t) { return planes[t & split] + (t >> split) * width; };
    T* const y = job_.y + first_ * count;
    int64_t t = 0;
    for (; !is_narrow() && t + kSide <= count; t += kSide) {
      Vec<T> tile[kSide];
      for_each_index<kSide>(
          [&](int i) RECURRA_INLINE_LAMBDA { tile[i] = load(place(t + i)) * factors[i & 1]; });
      transpose<T>(tile);
      for_each_index<kSide>([&](int i) RECURRA_INLINE_LAMBDA {
        if (i < width) store(y + i * count + t, tile[i]);
      });
    }
    for (int64_t lane = 0; lane < width; ++lane) {
      for (int64_t rest = t; rest < count; ++rest)
        y[lane * count + rest] = place(rest)[lane] * factors[rest & 1];
    }
  }

  void transform() {
    int64_t done = 1;
    int64_t left = job_.padded;
    while (left > 1) {
      const auto pass = [&]<int kRadix>() {
        if (left % kRadix != 0) return false;
        left /= kRadix;
        stockham_pass<kRadix>(now_, next_, job_.roots, done, left, width_);
        done *= kRadix;
        return true;
      };
      if (!pass.template operator()<4>() && !pass.template operator()<5>() &&
          !pass.template operator()<7>() && !pass.template operator()<3>()) {
        pass.template operator()<2>();
      }
      advance();
    }
  }

  /// Gives the next planes `count` entries, each `entry(k, get)`, where `get` reads the present
  /// ones.
  template <class Entry>
  void map(int64_t count, const Entry& entry) {
    const ComplexPlanes<T> from = now_;
    const ComplexPlanes<T> to = next_;
    const int64_t width = width_;
    const auto get = [&](int64_t k) { return from.get(k * width); };
    for (int64_t k = 0; k < count; ++k) to.put(k * width, entry(k, get));
    advance();
  }

  void convolve_with_chirp() {
    const T* const chirp = job_.chirp;
    const T* const spectrum = job_.chirp_spectrum;
    map(job_.points, [&](int64_t k, const auto& get) { return get(k).times(chirp + 2 * k); });
    clear(now_.re, job_.points, job_.padded);
    clear(now_.im, job_.points, job_.padded);
    transform();
    map(job_.padded,
        [&](int64_t k, const auto& get) { return get(k).times(spectrum + 2 * k).conjugate(); });
    transform();
    map(job_.points,
        [&](int64_t k, const auto& get) { return get(k).conjugate().times(chirp + 2 * k); });
  }

  /// From the transform of the paired samples to that of the samples.
  void unfold_spectrum() {
    const int64_t half = job_.points;
    const T* const roots = job_.half_roots;
    map(job_.given, [&](int64_t bin, const auto& get) {
      const int64_t k = bin < half ? bin : bin - half;
      const C own = get(k);
      const C mirror = get(k == 0 ? 0 : half - k).conjugate();
      const C odd = (mirror - own).times_i().times(roots + 2 * k);
      return (bin < half ? own + mirror + odd : own + mirror - odd) * T{0.5};
    });
  }

  /// To the spectrum whose transform is the paired real parts of this one's.
  void fold_spectrum() {
    const int64_t half = job_.points;
    const int64_t taken = job_.taken;
    const T* const roots = job_.half_roots;
    map(half, [&](int64_t k, const auto& get) {
      const auto bin = [&](int64_t index) { return index < taken ? get(index) : C{}; };
      const C low = bin(k) + bin(k == 0 ? 0 : 2 * half - k).conjugate();
      const C high = bin(half + k) + bin(half - k).conjugate();
      return (low + high + (low - high).times(roots + 2 * k).times_i()) * T{0.5};
    });
  }

  FourierJob<T> job_;
  int64_t first_;
  int64_t width_;
  ComplexPlanes<T> now_;
  ComplexPlanes<T> next_;
};

template <class T>
void transform_frames(const FourierJob<T>& job, int64_t begin, int64_t end) {
  const int64_t width = at_most<int64_t>(job.width, kLanesOf<T>);
  for (; begin < end; begin += width) FrameBlock<T>(job, begin, at_most(width, end - begin)).run();
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(FourierKernels,
                     {simd::transform_frames<float>, simd::transform_frames<double>})

}  // namespace recurra
