// What an engine's tree cache holds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "slhdsa/parameter_set.h"

namespace canopy::engine {

struct CacheStats {
  const slhdsa::ParameterSet* set;
  size_t keys;  // Keys of this set with a cache.
  size_t bytes;
  uint32_t min_layers;  // Complete layers, over those keys.
  uint32_t max_layers;
};

}  // namespace canopy::engine
