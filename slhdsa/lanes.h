// The word types that the hashes are written over.
//
// A Lanes names two types: Word holds 32 bits and Wide 64, for each of some number of independent
// hashes. That is one in a GPU thread and a vector's worth on the CPU. An engine derives its own
// from BasicLanes and replaces the operations that it can do better.
#pragma once

#include <array>
#include <cstdint>

#include "slhdsa/keccak.h"
#include "slhdsa/portable.h"

namespace canopy::slhdsa {

// `value` in every lane.
template <typename W, typename Scalar>
SLH_HD W Splat(Scalar value) {
  return W{} + value;
}

// For integers and GCC vectors. A vector type adds Join and Split, as ScalarLanes does.
template <typename WordType, typename WideType>
struct BasicLanes {
  using Word = WordType;
  using Wide = WideType;

  // Whether SHA-2 runs as a loop (CompressInLoop) in F, and in H and T.
  static constexpr bool kLoopsInF = false;
  static constexpr bool kLoopsInH = false;
  // Keccak rounds in one turn of its loop: 1, 2, 11 or 22.
  static constexpr uint32_t kKeccakUnroll = 2;
  // Whether a round finishes each row before the next, which suits lanes with few registers.
  static constexpr bool kKeccakByRows = false;

  // Plain shifts: compilers turn them into a rotation, and can still fold and hoist them.
  template <int kBits>
  SLH_HD static Word RotateRight(const Word& x) {
    return x >> kBits | x << (32 - kBits);
  }
  template <int kBits>
  SLH_HD static Wide RotateRight(const Wide& x) {
    return x >> kBits | x << (64 - kBits);
  }
  template <typename W>
  SLH_HD static W Add(const W& x, const W& y) {
    return x + y;
  }
  SLH_HD static Wide Xor3(const Wide& x, const Wide& y, const Wide& z) { return x ^ y ^ z; }
  SLH_HD static Word SwapBytes(const Word& x) {
    return RotateRight<8>(x & 0x00ff00ffU) | RotateRight<24>(x & 0xff00ff00U);
  }
  // The lower half of `high`, then the upper half of `low`.
  SLH_HD static Word Straddle(const Word& high, const Word& low) { return high << 16 | low >> 16; }
  // A Wide that is the same for every hash.
  SLH_HD static Wide Uniform(uint64_t value) { return Splat<Wide>(value); }
#ifndef __CUDACC__
  static Wide KeccakConstant(uint32_t round) { return Uniform(kKeccakRoundConstants[round]); }
#endif
};

struct ScalarLanes : BasicLanes<uint32_t, uint64_t> {
  SLH_HD static Wide Join(Word low, Word high) { return Wide{high} << 32 | low; }
  // The low half, then the high.
  SLH_HD static std::array<Word, 2> Split(Wide x) {
    return {static_cast<Word>(x), static_cast<Word>(x >> 32)};
  }
};

}  // namespace canopy::slhdsa
