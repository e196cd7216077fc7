// PK.seed in the forms that the tweakable hashes start from.
#pragma once

#include <array>
#include <cstdint>

#include "slhdsa/parameter_set.h"

namespace canopy::slhdsa {

// The bytes of a node, as aligned words. The bytes past n are zero.
struct alignas(16) StoredNode {
  std::array<uint32_t, kMaxN / 4> words;
};

struct SeedState {
  StoredNode seed;
  // SHA2 sets only: the state after the block that PK.seed and its padding fill (section 11.2).
  std::array<uint32_t, 8> sha256;
  std::array<uint64_t, 8> sha512;  // Only where n is 24 or 32.
};

SeedState MakeSeedState(const ParameterSet& set, const StoredNode& seed);

}  // namespace canopy::slhdsa
