#include "engine/cache_plan.h"

#include <algorithm>
#include <queue>
#include <tuple>

namespace canopy::engine {
namespace {

constexpr double kHeldBonus = 3;
// A partial layer has at least one part in this many. A smaller one would save a signature about 1%
// of its work at most, and can take longer to build than all the layers above it.
constexpr uint64_t kSmallestPart = 4;
// No budget reaches a layer of more than 2^40 trees, and sizes below that cannot overflow.
constexpr uint32_t kMaxTreeBits = 40;

struct Candidate {
  double worth;
  size_t key;
  uint32_t depth;
  size_t key_bytes;  // Of the layers above.

  bool operator<(const Candidate& other) const {
    return std::tie(worth, other.key) < std::tie(other.worth, key);
  }
};

uint64_t Held(const CacheDemand& demand, uint32_t depth) {
  return depth < demand.held.size() ? demand.held[depth] : 0;
}

// How many of a layer's `all` trees to hold, if there is `room` for so many.
uint64_t ChooseTrees(uint64_t all, uint64_t held, uint64_t room) {
  if (room >= all) return all;
  if (held != 0 && held <= room) return held;  // Resizing it would mean building it again.
  return room * kSmallestPart >= all ? room : 0;
}

}  // namespace

std::vector<PlannedLayer> PlanCache(std::span<const CacheDemand> demands, CacheBudget budget) {
  std::priority_queue<Candidate> candidates;
  // In every set a leaf saves about 34 hashes for each of its bytes. So a tree's worth is how often
  // it is used.
  const auto offer = [&](size_t key, uint32_t depth, size_t key_bytes) {
    const CacheDemand& demand = demands[key];
    const slhdsa::Shape& set = *demand.set;
    if (depth >= std::min(set.d, kMaxCachedLayers) || depth * set.hp > kMaxTreeBits) return;
    const double worth = demand.weight / static_cast<double>(TreesAtDepth(set, depth));
    candidates.push({Held(demand, depth) != 0 ? worth * kHeldBonus : worth, key, depth, key_bytes});
  };
  for (size_t key = 0; key < demands.size(); ++key) offer(key, 0, 0);

  std::vector<PlannedLayer> plan;
  size_t left = budget.bytes;
  while (!candidates.empty()) {
    const Candidate next = candidates.top();
    candidates.pop();
    const CacheDemand& demand = demands[next.key];
    const size_t tree_bytes = CachedTreeBytes(*demand.set);
    const uint64_t all = TreesAtDepth(*demand.set, next.depth);
    const uint64_t room = std::min(left, budget.bytes_per_key - next.key_bytes) / tree_bytes;
    const uint64_t trees = ChooseTrees(all, Held(demand, next.depth), room);
    if (trees == 0) continue;
    plan.push_back({next.key, next.depth, trees});
    left -= trees * tree_bytes;
    if (trees == all) offer(next.key, next.depth + 1, next.key_bytes + trees * tree_bytes);
  }
  return plan;
}

}  // namespace canopy::engine
