// Copies signatures into a stream's staging memory, which is what limits verifying on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace canopy::engine {

// Joins `count` pieces of `bytes` each at `to`. Both `bytes` and `to` are multiples of 16.
void Gather(size_t count, size_t bytes, absl::FunctionRef<const uint8_t*(size_t)> piece,
            uint8_t* to);

}  // namespace canopy::engine
