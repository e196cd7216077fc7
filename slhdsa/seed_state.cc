#include "slhdsa/seed_state.h"

#include <limits>

#include "slhdsa/lanes.h"
#include "slhdsa/sha2.h"

namespace canopy::slhdsa {
namespace {

template <typename Sha, typename W = typename Sha::Scalar>
std::array<W, 8> AfterSeedBlock(const StoredNode& seed) {
  std::array<W, 8> state;
  for (size_t i = 0; i < state.size(); ++i) state[i] = Sha2Constant<Sha>(kSha2InitialState[i]);
  std::array<W, 16> block{};
  constexpr size_t kPerWord = std::numeric_limits<W>::digits / 32;
  for (size_t i = 0; i < seed.words.size(); ++i) {
    W& word = block[i / kPerWord];
    word = static_cast<W>(uint64_t{word} << 32 | ScalarLanes::SwapBytes(seed.words[i]));
  }
  Compress<Sha>(ScalarLanes{}, state, block);
  return state;
}

}  // namespace

SeedState MakeSeedState(const ParameterSet& set, const StoredNode& seed) {
  SeedState state{.seed = seed};
  if (set.family == HashFamily::kSha2) {
    state.sha256 = AfterSeedBlock<Sha256>(seed);
    if (set.n > 16) state.sha512 = AfterSeedBlock<Sha512>(seed);
  }
  return state;
}

}  // namespace canopy::slhdsa
