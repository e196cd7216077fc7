// What figures from an H100 are set beside. docs/performance.md says where each comes from.
#pragma once

#include <optional>

#include "loadtest/bench/figure.h"

namespace canopy::loadtest {

// Each is empty for another device, or where nothing is known.

// How many times as fast as the best public GPU signer, which does one pass.
std::optional<double> RatioToPeer(const Figure& figure);
// The share of what the card could do if it did nothing but hash.
std::optional<double> RatioToCeiling(const Figure& figure);

}  // namespace canopy::loadtest
