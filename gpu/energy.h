// A card's energy counter. No CUDA headers.
#pragma once

#include <optional>

namespace canopy::gpu {

// Joules since the driver was loaded, or nothing if it does not report them.
std::optional<double> JoulesUsed(int device);

}  // namespace canopy::gpu
