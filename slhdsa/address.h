// Hash addresses (FIPS 205, section 4.2), one for each lane of a Word.
#pragma once

#include <cstdint>

#include "slhdsa/lanes.h"
#include "slhdsa/portable.h"

namespace canopy::slhdsa {

enum class AddressType : uint8_t {
  kWotsHash = 0,
  kWotsPk = 1,
  kTree = 2,
  kForsTree = 3,
  kForsRoots = 4,
  kWotsPrf = 5,
  kForsPrf = 6,
};

// ADRS, as numbers; each hash family encodes it in its own way.
template <typename Word>
struct Address {
  Word layer{};
  Word tree_high{};  // The tree address has at most 64 bits.
  Word tree_low{};
  Word type{};
  Word key_pair{};
  Word chain_or_height{};
  Word hash_or_index{};

  // Departure: unlike setTypeAndClear, this keeps the other words. Callers set those they use.
  SLH_HD Address As(AddressType new_type) const {
    Address address = *this;
    address.type = Splat<Word>(static_cast<uint32_t>(new_type));
    return address;
  }
  SLH_HD Address At(const Word& height, const Word& index) const {
    Address address = *this;
    address.chain_or_height = height;
    address.hash_or_index = index;
    return address;
  }
};

// Names a leaf of the hypertree: one WOTS+ key or, on layer 0, the FORS key that it signs.
// The algorithms take their addresses in this form, with the type and the last two words zero.
SLH_HD Address<uint32_t> LeafAddress(uint32_t layer, uint64_t tree, uint32_t leaf) {
  return {.layer = layer,
          .tree_high = static_cast<uint32_t>(tree >> 32),
          .tree_low = static_cast<uint32_t>(tree),
          .key_pair = leaf};
}

}  // namespace canopy::slhdsa
