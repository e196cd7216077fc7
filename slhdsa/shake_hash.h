// The tweakable hashes of the SHAKE sets (FIPS 205, section 11.1): SHAKE256 of PK.seed, the
// address and the nodes. hash.h has the interface.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "slhdsa/address.h"
#include "slhdsa/keccak.h"
#include "slhdsa/portable.h"

namespace canopy::slhdsa {

template <uint32_t kBytes, typename LanesType>
class ShakeHash {
 public:
  using Lanes = LanesType;
  using Word = Lanes::Word;
  using Wide = Lanes::Wide;
  static constexpr uint32_t kN = kBytes;
  static constexpr uint32_t kWords = kN / 4;
  using Words = std::array<Word, kWords>;
  using Node = std::array<Wide, kN / 8>;  // Words of the Keccak state.
  using ChainAddress = std::array<Wide, 4>;

  template <typename Seed>
  SLH_HD ShakeHash(const Lanes& lanes, const Seed& seed) : lanes_(lanes) {
    Words words;
    Unroll<kWords>([&](auto i) SLH_INLINE { words[i] = seed.seed.words[i]; });
    seed_ = Pack(words);
  }

  SLH_HD Node Pack(const Words& words) const {
    Node node;
    Unroll<kWides>([&](auto i)
                       SLH_INLINE { node[i] = lanes_.Join(words[2 * i], words[2 * i + 1]); });
    return node;
  }
  SLH_HD Words Unpack(const Node& node) const {
    Words words;
    Unroll<kWides>([&](auto i) SLH_INLINE {
      const std::array<Word, 2> halves = lanes_.Split(node[i]);
      words[2 * i] = halves[0];
      words[2 * i + 1] = halves[1];
    });
    return words;
  }

  SLH_HD Node F(const Address<Word>& address, const Node& x) const {
    return Short<1>(Prepare(address), {x});
  }

  SLH_HD ChainAddress Prepare(const Address<Word>& address) const {
    const auto join = [&](const Word& first, const Word& second) SLH_INLINE {
      return lanes_.Join(lanes_.SwapBytes(first), lanes_.SwapBytes(second));
    };
    return {join(address.layer, Word{}), join(address.tree_high, address.tree_low),
            join(address.type, address.key_pair),
            join(address.chain_or_height, address.hash_or_index)};
  }
  template <typename Step>
  SLH_HD Node F(ChainAddress address, const Step& step, const Node& x) const {
    if constexpr (std::is_integral_v<Step>) {
      address.back() = address.back() ^ lanes_.Uniform(uint64_t{step} << 56);
    } else {
      address.back() = address.back() ^ lanes_.Join(Word{}, step << 24);
    }
    return Short<1>(address, {x});
  }

  SLH_HD Node H(const Address<Word>& address, const Node& left, const Node& right) const {
    return Short<2>(Prepare(address), {left, right});
  }

  template <typename Load>
  SLH_HD Node T(const Address<Word>& address, uint32_t nodes, Load load) const {
    const uint32_t wides = nodes * kWides;
    const uint32_t blocks = (kHead + wides) / kRate + 1;
    State state = Start(Prepare(address));
    SLH_ROLLED
    for (uint32_t block = 0; block < blocks; ++block) {
      Unroll<kRate>([&](auto j) SLH_INLINE {
        const uint32_t i = block * kRate + j - kHead;  // Wraps within the seed and the address.
        state[j] = state[j] ^ (i < wides ? lanes_.Join(load(2 * i), load(2 * i + 1))
                                         : lanes_.Uniform(i == wides ? kFirstPad : 0));
      });
      if (block + 1 == blocks) state[kRate - 1] = state[kRate - 1] ^ lanes_.Uniform(kLastPad);
      KeccakF<25>(lanes_, state);
    }
    return Truncate(state);
  }

 private:
  using State = std::array<Wide, 25>;
  static constexpr uint32_t kWides = kN / 8;
  static constexpr uint32_t kHead = kWides + 4;  // PK.seed and the address.
  static constexpr uint32_t kRate = 17;
  static constexpr uint64_t kFirstPad = 0x1f;
  static constexpr uint64_t kLastPad = uint64_t{1} << 63;

  SLH_HD State Start(const ChainAddress& address) const {
    State state{};
    Unroll<kWides>([&](auto i) SLH_INLINE { state[i] = seed_[i]; });
    Unroll<4>([&](auto i) SLH_INLINE { state[kWides + i] = address[i]; });
    return state;
  }

  SLH_HD static Node Truncate(const State& state) {
    Node node;
    Unroll<kWides>([&](auto i) SLH_INLINE { node[i] = state[i]; });
    return node;
  }

  // The hash of an input that fits one block.
  template <uint32_t kNodes>
  SLH_HD Node Short(const ChainAddress& address, const std::array<Node, kNodes>& nodes) const {
    constexpr uint32_t kEnd = kHead + kNodes * kWides;
    static_assert(kEnd < kRate);
    State state = Start(address);
    Unroll<kNodes * kWides>([&](auto i)
                                SLH_INLINE { state[kHead + i] = nodes[i / kWides][i % kWides]; });
    state[kEnd] = lanes_.Uniform(kFirstPad);
    state[kRate - 1] = state[kRate - 1] ^ lanes_.Uniform(kLastPad);
    KeccakF<kWides>(lanes_, state);
    return Truncate(state);
  }

  Lanes lanes_;
  Node seed_;
};

}  // namespace canopy::slhdsa
