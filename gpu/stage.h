// The steps of a batch on the GPU.
#pragma once

#include <cstdint>

namespace canopy::gpu {

// An operation has the same stages in every batch, so one graph serves it. For signing:
//
//   upload ─┬─ FORS leaves ─ FORS nodes (twice) ─ FORS key ─┬─ WOTS ─ release
//           └─ tree chains ─ tree leaves ─ tree nodes ──────┘
enum class Stage : uint8_t {
  kUpload,
  kTreeChains,
  kTreeLeaves,
  kTreeNodes,
  kForsLeaves,
  kForsNodes,
  kForsKey,
  kWots,
  kCopySignatures,  // To the device, for kVerify. A copy engine does it, and no kernel.
  kVerify,
  kRelease,
};

}  // namespace canopy::gpu
