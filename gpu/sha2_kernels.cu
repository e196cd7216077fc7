// The kernels of the SHA2 sets.
#include "gpu/fors_sign.cuh"
#include "gpu/kernels.h"
#include "gpu/tree_sign.cuh"
#include "gpu/verify.cuh"
#include "gpu/wots_sign.cuh"
#include "slhdsa/hash.h"

namespace canopy::gpu {
namespace {

// The register limits are the lowest that keep spills out of the hashing loops.
template <uint32_t kN>
Kernels Instantiate() {
  using Native = slhdsa::Sha2Hash<kN, NativeLanes>;
  using Fma = slhdsa::Sha2Hash<kN, FmaLanes>;
  constexpr int kChain = kN == 16 ? 72 : 80;
  constexpr int kNode = kN == 16 ? 72 : 128;
  constexpr int kSubtree = kN == 16 ? 112 : 168;
  return {.tree_chains = {TreeChains<Native, kChain>, TreeChains<Fma, kChain>},
          .fors_leaves = {ForsLeaves<Native, kSubtree>, ForsLeaves<Fma, kSubtree>},
          .wots_sign = {WotsSign<Native, kChain>, WotsSign<Fma, kChain>},
          .tree_leaves = TreeLeaves<Fma, kNode>,
          .reduce_trees = ReduceTrees<Fma, kNode>,
          .fors_key = ForsKey<Fma, kNode>,
          .verify = Verify < Fma,
          kN == 16 ? 80 : 128 > };
}

}  // namespace

Kernels Sha2Kernels(uint32_t n) {
  if (n == 16) return Instantiate<16>();
  return n == 24 ? Instantiate<24>() : Instantiate<32>();
}

}  // namespace canopy::gpu
