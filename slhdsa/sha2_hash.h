// The tweakable hashes of the SHA2 sets (FIPS 205, section 11.2). hash.h has the interface.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "slhdsa/address.h"
#include "slhdsa/lanes.h"
#include "slhdsa/portable.h"
#include "slhdsa/sha2.h"

namespace canopy::slhdsa {

template <uint32_t kBytes, typename LanesType>
class Sha2Hash {
 public:
  using Lanes = LanesType;
  using Word = Lanes::Word;
  static constexpr uint32_t kN = kBytes;
  static constexpr uint32_t kWords = kN / 4;
  using Words = std::array<Word, kWords>;
  using Node = std::array<Word, kWords>;  // Big-endian words.
  using ChainAddress = Address<Word>;

  template <typename Seed>
  SLH_HD Sha2Hash(const Lanes& lanes, const Seed& seed) : lanes_(lanes) {
    Unroll<8>([&](auto i) SLH_INLINE {
      narrow_[i] = seed.sha256[i];
      if constexpr (kN > 16) wide_[i] = seed.sha512[i];
    });
  }

  SLH_HD Node Pack(const Words& words) const {
    Node node;
    Unroll<kWords>([&](auto i) SLH_INLINE { node[i] = lanes_.SwapBytes(words[i]); });
    return node;
  }
  SLH_HD Words Unpack(const Node& node) const { return Pack(node); }

  SLH_HD Node F(const Address<Word>& address, const Node& x) const {
    return Short<Sha256, kWords, kFromHeight>(address, [&](uint32_t i) SLH_INLINE { return x[i]; });
  }

  SLH_HD static ChainAddress Prepare(const Address<Word>& address) { return address; }
  template <typename Step>
  SLH_HD Node F(ChainAddress address, const Step& step, const Node& x) const {
    address.hash_or_index = Splat<Word>(step);
    return Short<Sha256, kWords, kFromStep>(address, [&](uint32_t i) SLH_INLINE { return x[i]; });
  }

  SLH_HD Node H(const Address<Word>& address, const Node& left, const Node& right) const {
    return Short<TreeSha, 2 * kWords, kFromHeight>(address, [&](uint32_t i) SLH_INLINE {
      return i < kWords ? left[i % kWords] : right[i % kWords];
    });
  }

  template <typename Load>
  SLH_HD Node T(const Address<Word>& address, uint32_t nodes, Load load) const {
    const uint32_t words = nodes * kWords;
    const uint32_t blocks = Blocks<TreeSha>(words);
    auto state = Start<TreeSha>();
    SLH_ROLLED
    for (uint32_t block = 0; block < blocks; ++block) {
      Absorb<TreeSha, Lanes::kLoopsInH, 0, kAllWordsVary>(
          state, address, block, words,
          [&](uint32_t i) SLH_INLINE { return lanes_.SwapBytes(load(i)); });
    }
    return Truncate<TreeSha>(state);
  }

 private:
  using TreeSha = std::conditional_t<kN == 16, Sha256, Sha512>;
  template <typename Sha>
  static constexpr bool kIsWide = std::is_same_v<Sha, Sha512>;
  template <typename Sha>
  using ShaWord = std::conditional_t<kIsWide<Sha>, typename Lanes::Wide, Word>;
  template <typename Sha>
  static constexpr uint32_t kBlockWords = kIsWide<Sha> ? 32 : 16;

  // The compressed address has 22 bytes. With two zero bytes before it, it fills six words and
  // the nodes after it are word-aligned; each block word then straddles two of these words.
  static constexpr uint32_t kAddressWords = 6;
  // The first block word that changes within a tree, and along a chain.
  static constexpr uint32_t kFromHeight = 4;
  static constexpr uint32_t kFromStep = 5;

  template <typename Sha>
  SLH_HD static constexpr uint32_t Blocks(uint32_t words) {
    return (kAddressWords + words + kBlockWords<Sha> / 8 + kBlockWords<Sha> - 1) / kBlockWords<Sha>;
  }

  template <typename Sha>
  SLH_HD std::array<ShaWord<Sha>, 8> Start() const {
    if constexpr (kIsWide<Sha>) {
      return wide_;
    } else {
      return narrow_;
    }
  }

  template <typename Sha>
  SLH_HD Node Truncate(const std::array<ShaWord<Sha>, 8>& state) const {
    Node node;
    Unroll<kWords>([&](auto i) SLH_INLINE {
      if constexpr (kIsWide<Sha>) {
        node[i] = lanes_.Split(state[i / 2])[1 - i % 2];
      } else {
        node[i] = state[i];
      }
    });
    return node;
  }

  // Compresses one block of: the address, `words` words from `load`, and SHA-2's padding.
  template <typename Sha, bool kLoops, uint32_t kFirstVarying, uint32_t kVarying, typename Load>
  SLH_HD void Absorb(std::array<ShaWord<Sha>, 8>& state, const Address<Word>& address,
                     uint32_t block, uint32_t words, Load load) const {
    constexpr uint32_t kSize = kBlockWords<Sha>;
    const std::array<Word, kAddressWords> head = {address.layer << 8 | address.tree_high >> 24,
                                                  address.tree_high << 8 | address.tree_low >> 24,
                                                  address.tree_low << 8 | address.type,
                                                  address.key_pair,
                                                  address.chain_or_height,
                                                  address.hash_or_index};
    std::array<Word, kSize + 1> aligned;
    Unroll<kSize + 1>([&](auto j) SLH_INLINE {
      const uint32_t i = block * kSize + j - kAddressWords;  // Wraps within the address.
      aligned[j] = i < words ? load(i) : Splat<Word>(i == words ? 0x80000000U : 0U);
      if constexpr (j < kAddressWords) aligned[j] = block == 0 ? head[j] : aligned[j];
    });
    std::array<Word, kSize> w;
    Unroll<kSize>([&](auto j) SLH_INLINE {
      // A chain step has four bits. The compiler cannot know that none reach the word before.
      constexpr bool kBeforeStep = kFirstVarying == kFromStep && j + 1 == kFromStep;
      w[j] = kBeforeStep ? aligned[j] << 16 : lanes_.Straddle(aligned[j], aligned[j + 1]);
    });
    if (block + 1 == Blocks<Sha>(words)) {
      w.back() = Splat<Word>(8 * (4 * kSize + 22 + 4 * words));
    }
    std::array<ShaWord<Sha>, 16> input;
    Unroll<16>([&](auto j) SLH_INLINE {
      if constexpr (kIsWide<Sha>) {
        input[j] = lanes_.Join(w[2 * j + 1], w[2 * j]);
      } else {
        input[j] = w[j];
      }
    });
    if constexpr (kLoops) {
      CompressInLoop<Sha>(lanes_, state, input);
    } else {
      Compress<Sha, kIsWide<Sha> ? kAllWordsVary : kVarying>(lanes_, state, input);
    }
  }

  // The hash of an input that fits one block.
  template <typename Sha, uint32_t kInputWords, uint32_t kFirstVarying, typename Load>
  SLH_HD Node Short(const Address<Word>& address, Load load) const {
    static_assert(Blocks<Sha>(kInputWords) == 1);
    constexpr uint32_t kVarying = (1U << (kAddressWords + kInputWords)) - (1U << kFirstVarying);
    auto state = Start<Sha>();
    constexpr bool kLoops = kInputWords == kWords ? Lanes::kLoopsInF : Lanes::kLoopsInH;
    Absorb<Sha, kLoops, kFirstVarying, kVarying>(state, address, 0, kInputWords, load);
    return Truncate<Sha>(state);
  }

  Lanes lanes_;
  std::array<Word, 8> narrow_;
  std::array<typename Lanes::Wide, (kN > 16 ? 8 : 0)> wide_;
};

}  // namespace canopy::slhdsa
