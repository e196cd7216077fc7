// Shares the tree cache's memory among keys. Plain arithmetic: no threads, clocks or memory.
//
// A key's cache is the top layers of its hypertree, counted here by depth: depth 0 is the top tree,
// and depth i has 2^(i * h') trees. The deepest may be partial, holding only its first trees.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/job.h"
#include "slhdsa/parameter_set.h"

namespace canopy::engine {

constexpr size_t CachedTreeBytes(const slhdsa::Shape& set) {
  return size_t{CachedTreeNodes(set)} * set.n;
}

constexpr uint64_t TreesAtDepth(const slhdsa::Shape& set, uint32_t depth) {
  return uint64_t{1} << (depth * set.hp);
}

// Which tree at this depth is above the bottom layer's tree `idx_tree`.
constexpr uint64_t TreeAtDepth(const slhdsa::Shape& set, uint32_t depth, uint64_t idx_tree) {
  return depth == 0 ? 0 : idx_tree >> ((set.d - 1 - depth) * set.hp);
}

struct CacheBudget {
  size_t bytes_per_key;
  size_t bytes;
};

struct CacheDemand {
  const slhdsa::Shape* set;
  double weight;               // How busy the key is. Above zero.
  std::vector<uint64_t> held;  // The trees that it has memory for now, by depth.
};

struct PlannedLayer {
  size_t key;  // An index into the demands.
  uint32_t depth;
  uint64_t trees;
  bool operator==(const PlannedLayer&) const = default;
};

// The layers to hold, in the order to build them: most hashes saved for each byte first. A layer
// that is held counts for more, so that keys of like weight do not keep trading memory. What is
// left over makes a partial layer, if that spares enough signatures to be worth building.
std::vector<PlannedLayer> PlanCache(std::span<const CacheDemand> demands, CacheBudget budget);

}  // namespace canopy::engine
