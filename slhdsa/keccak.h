// Keccak-f[1600] (FIPS 202, section 3), over any Lanes. State word x + 5y is the standard's lane
// (x, y).
#pragma once

#include <array>
#include <cstdint>

#include "slhdsa/portable.h"

namespace canopy::slhdsa {

inline constexpr uint32_t kKeccakRounds = 24;

// Algorithms 5 and 6.
inline constexpr std::array<uint64_t, kKeccakRounds> kKeccakRoundConstants = [] {
  std::array<uint64_t, kKeccakRounds> constants{};
  uint32_t lfsr = 1;
  for (uint64_t& constant : constants) {
    for (uint32_t j = 0; j < 7; ++j) {
      constant |= uint64_t{lfsr & 1} << ((1U << j) - 1);
      lfsr = lfsr << 1 ^ (lfsr >> 7) * 0x171;
    }
  }
  return constants;
}();

// Algorithm 2: how far rho turns a word to the left.
constexpr int KeccakOffset(uint32_t word) {
  for (uint32_t t = 0, x = 1, y = 0; t < 24; ++t) {
    if (x + 5 * y == word) return static_cast<int>((t + 1) * (t + 2) / 2 % 64);
    const uint32_t next = (2 * x + 3 * y) % 5;
    x = y;
    y = next;
  }
  return 0;
}

// One round. It leaves only the first kWords words of the state right.
template <uint32_t kWords, typename Lanes, typename W>
SLH_HD void KeccakRound(const Lanes& lanes, std::array<W, 25>& s, uint32_t round) {
  std::array<W, 5> parity;
  std::array<W, 5> turned;
  std::array<W, 25> moved;
  Unroll<5>([&](auto x) SLH_INLINE {
    parity[x] = lanes.Xor3(lanes.Xor3(s[x], s[x + 5], s[x + 10]), s[x + 15], s[x + 20]);
    turned[x] = lanes.template RotateRight<63>(parity[x]);
  });
  const std::array<W, 25> before = s;
  const auto theta_rho_pi = [&](auto row) SLH_INLINE {
    constexpr uint32_t kRow = 5 * decltype(row)::value;
    Unroll<5>([&](auto column) SLH_INLINE {  // By destination.
      constexpr uint32_t kY = decltype(column)::value;
      constexpr uint32_t kX = (kY + 3 * (kRow / 5)) % 5;
      constexpr int kOffset = KeccakOffset(kX + 5 * kY);
      moved[kRow + kY] =
          lanes.Xor3(before[kX + 5 * kY], parity[(kX + 4) % 5], turned[(kX + 1) % 5]);
      if constexpr (kOffset != 0) {
        moved[kRow + kY] = lanes.template RotateRight<64 - kOffset>(moved[kRow + kY]);
      }
    });
  };
  const auto chi = [&](auto row) SLH_INLINE {
    constexpr uint32_t kRow = 5 * decltype(row)::value;
    Unroll<(kWords - kRow < 5 ? kWords - kRow : 5)>([&](auto x) SLH_INLINE {
      s[kRow + x] = moved[kRow + x] ^ (~moved[kRow + (x + 1) % 5] & moved[kRow + (x + 2) % 5]);
    });
  };
  constexpr uint32_t kRows = (kWords + 4) / 5;
  Unroll<kRows>([&](auto row) SLH_INLINE {
    theta_rho_pi(row);
    if constexpr (Lanes::kKeccakByRows) chi(row);
  });
  if constexpr (!Lanes::kKeccakByRows) Unroll<kRows>(chi);
  s[0] = s[0] ^ lanes.KeccakConstant(round);  // iota
}

// The permutation, right in the first kWords words. The first and last rounds stand outside the
// loop, where they shrink: the first reads mostly zeros, and little of the last is wanted.
template <uint32_t kWords, typename Lanes, typename W>
SLH_HD void KeccakF(const Lanes& lanes, std::array<W, 25>& state) {
  KeccakRound<25>(lanes, state, 0);
  SLH_ROLLED
  for (uint32_t round = 1; round < kKeccakRounds - 1; round += Lanes::kKeccakUnroll) {
    Unroll<Lanes::kKeccakUnroll>([&](auto i)
                                     SLH_INLINE { KeccakRound<25>(lanes, state, round + i); });
  }
  KeccakRound<kWords>(lanes, state, kKeccakRounds - 1);
}

}  // namespace canopy::slhdsa
