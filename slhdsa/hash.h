// The tweakable hashes of FIPS 205 (section 4.1), for every lane of a Lanes at once.
//
//   Hash(lanes, seed)  `seed` is a SeedState, or its like with a Word or Wide for each scalar.
//   Words              A node as stored: its bytes, read as little-endian words.
//   Node               A node as hashed. Pack and Unpack convert; only Words can be taken apart.
//   F(address, x)      Also PRF: in both families, that is F of SK.seed.
//   F(prepared, j, x)  F at hash address j < w, for a chain's loop. `prepared` is Prepare() of the
//                      chain's address at j = 0; j is one integer, or a Word.
//   H(address, l, r)
//   T(address, nodes, load)  load(i) gives word i of the nodes' Words, joined.
//
// Nothing here branches on a node or indexes by one.
#pragma once

#include <cstdint>
#include <type_traits>

#include "slhdsa/parameter_set.h"
#include "slhdsa/sha2_hash.h"
#include "slhdsa/shake_hash.h"

namespace canopy::slhdsa {

template <HashFamily kFamily, uint32_t kN, typename Lanes>
using Hash =
    std::conditional_t<kFamily == HashFamily::kSha2, Sha2Hash<kN, Lanes>, ShakeHash<kN, Lanes>>;

}  // namespace canopy::slhdsa
