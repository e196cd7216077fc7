// The SHA-256 and SHA-512 compression functions (FIPS 180-4), over any Lanes.
#pragma once

#include <array>
#include <cstdint>

#include "slhdsa/portable.h"

namespace canopy::slhdsa {

// SHA-512's constants. SHA-256's are their upper halves.
inline constexpr std::array<uint64_t, 8> kSha2InitialState = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
inline constexpr std::array<uint64_t, 80> kSha2RoundConstants = {
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817};

// The rotations and shifts of the functions in sections 4.1.2 and 4.1.3.
struct Sha256 {
  using Scalar = uint32_t;
  static constexpr uint32_t kRounds = 64;
  static constexpr std::array<int, 3> kSum0 = {2, 13, 22}, kSum1 = {6, 11, 25};
  static constexpr std::array<int, 3> kSigma0 = {7, 18, 3}, kSigma1 = {17, 19, 10};
};
struct Sha512 {
  using Scalar = uint64_t;
  static constexpr uint32_t kRounds = 80;
  static constexpr std::array<int, 3> kSum0 = {28, 34, 39}, kSum1 = {14, 18, 41};
  static constexpr std::array<int, 3> kSigma0 = {1, 8, 7}, kSigma1 = {19, 61, 6};
};

template <typename Sha>
constexpr typename Sha::Scalar Sha2Constant(uint64_t wide) {
  return static_cast<typename Sha::Scalar>(wide >> (64 - 8 * sizeof(typename Sha::Scalar)));
}

inline constexpr uint32_t kAllWordsVary = 0xffff;

// Whether word `t` of the message schedule depends on a block word whose bit is set in `varying`.
constexpr bool ScheduleVaries(uint32_t varying, uint32_t t) {
  std::array<bool, 80> varies{};
  for (uint32_t i = 0; i <= t; ++i) {
    varies[i] = i < 16 ? (varying >> i & 1) != 0
                       : varies[i - 2] || varies[i - 7] || varies[i - 15] || varies[i - 16];
  }
  return varies[t];
}

namespace sha2_internal {

template <std::array<int, 3> kBy, typename Lanes, typename W>
SLH_HD W Sum(const Lanes& lanes, const W& x) {
  return lanes.template RotateRight<kBy[0]>(x) ^ lanes.template RotateRight<kBy[1]>(x) ^
         lanes.template RotateRight<kBy[2]>(x);
}

template <std::array<int, 3> kBy, typename Lanes, typename W>
SLH_HD W Sigma(const Lanes& lanes, const W& x) {
  constexpr int kShift = kBy[2];
  return lanes.template RotateRight<kBy[0]>(x) ^ lanes.template RotateRight<kBy[1]>(x) ^
         x >> kShift;
}

// A compiler can fold and hoist a plain sum, so the Lanes get only those of two varying terms.
template <bool kVaries, typename Lanes, typename W>
SLH_HD W Add(const Lanes& lanes, const W& x, const W& y) {
  if constexpr (kVaries) {
    return lanes.Add(x, y);
  } else {
    return x + y;
  }
}

// Puts word kT of the message schedule in the place of word kT - 16. Its steady terms are summed
// first, so that their sum is steady.
template <typename Sha, uint32_t kVarying, uint32_t kT, typename Lanes, typename W>
SLH_HD void Schedule(const Lanes& lanes, std::array<W, 16>& w) {
  constexpr bool kA = ScheduleVaries(kVarying, kT - 16), kB = ScheduleVaries(kVarying, kT - 7);
  constexpr bool kC = ScheduleVaries(kVarying, kT - 15), kD = ScheduleVaries(kVarying, kT - 2);
  const W a = w[kT % 16], b = w[(kT - 7) % 16];
  const W c = Sigma<Sha::kSigma0>(lanes, w[(kT - 15) % 16]);
  const W d = Sigma<Sha::kSigma1>(lanes, w[(kT - 2) % 16]);
  W sum = (kA ? W{} : a) + (kB ? W{} : b) + (kC ? W{} : c) + (kD ? W{} : d);
  if constexpr (kA) sum += a;
  if constexpr (kB) sum = Add<kA>(lanes, sum, b);
  if constexpr (kC) sum = Add < kA || kB > (lanes, sum, c);
  if constexpr (kD) sum = Add < kA || kB || kC > (lanes, sum, d);
  w[kT % 16] = sum;
}

// Round kT. `input` is its constant plus its word of the schedule.
// Departure: the names move along `s`, so that the values need not.
template <typename Sha, uint32_t kT, bool kStateVaries, bool kInputVaries, typename Lanes,
          typename W>
SLH_HD void Round(const Lanes& lanes, std::array<W, 8>& s, const W& input) {
  constexpr uint32_t kA = Sha::kRounds - kT;
  const W a = s[kA % 8], b = s[(kA + 1) % 8], c = s[(kA + 2) % 8];
  const W e = s[(kA + 4) % 8], f = s[(kA + 5) % 8], g = s[(kA + 6) % 8];
  W &d = s[(kA + 3) % 8], &h = s[(kA + 7) % 8];
  W t = Add<(kStateVaries && kInputVaries)>(lanes, h, input);
  t = Add<kStateVaries>(lanes, t, ((f ^ g) & e) ^ g);
  t = Add<kStateVaries>(lanes, t, Sum<Sha::kSum1>(lanes, e));
  d = Add<kStateVaries>(lanes, d, t);
  t = Add<kStateVaries>(lanes, t, ((a ^ b) & (b ^ c)) ^ b);
  h = Add<kStateVaries>(lanes, t, Sum<Sha::kSum0>(lanes, a));
}

}  // namespace sha2_internal

// Sections 6.2.2 and 6.4.2: absorbs one block into `state`.
// kVarying has a bit for each block word that changes between the calls of the caller's loop. It
// affects speed alone: whatever depends only on the other words can leave that loop.
template <typename Sha, uint32_t kVarying = kAllWordsVary, typename Lanes, typename W>
SLH_HD void Compress(const Lanes& lanes, std::array<W, 8>& state, std::array<W, 16> w) {
  std::array<W, 8> s = state;
  Unroll<Sha::kRounds>([&](auto round) SLH_INLINE {
    constexpr uint32_t kT = decltype(round)::value;
    if constexpr (kT >= 16) sha2_internal::Schedule<Sha, kVarying, kT>(lanes, w);
    constexpr bool kStateVaries = kT >= 16 || (kVarying & ((1U << kT % 16) - 1)) != 0;
    constexpr auto kConstant = Sha2Constant<Sha>(kSha2RoundConstants[kT]);
    sha2_internal::Round<Sha, kT, kStateVaries, ScheduleVaries(kVarying, kT)>(
        lanes, s, w[kT % 16] + kConstant);
  });
  Unroll<8>([&](auto i) SLH_INLINE { state[i] = lanes.Add(s[i], state[i]); });
}

// The same as a loop of 16 rounds, in a quarter of the code. Nothing is folded or hoisted.
template <typename Sha, typename Lanes, typename W>
SLH_HD void CompressInLoop(const Lanes& lanes, std::array<W, 8>& state, std::array<W, 16> w) {
  std::array<W, 8> s = state;
  SLH_ROLLED
  for (uint32_t first = 0; first < Sha::kRounds; first += 16) {
    Unroll<16>([&](auto t) SLH_INLINE {
      sha2_internal::Round<Sha, decltype(t)::value, true, true>(
          lanes, s, w[t] + lanes.template Sha2RoundConstant<Sha>(first + t));
    });
    if (first + 16 == Sha::kRounds) break;
    Unroll<16>([&](auto t) SLH_INLINE {
      sha2_internal::Schedule<Sha, kAllWordsVary, 16 + decltype(t)::value>(lanes, w);
    });
  }
  Unroll<8>([&](auto i) SLH_INLINE { state[i] = lanes.Add(s[i], state[i]); });
}

}  // namespace canopy::slhdsa
