// The one argument of every kernel: a batch's sizes, and where its buffers are. It lives in
// constant memory. Nothing in it changes between equal batches, so their graph needs no update.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "engine/job.h"
#include "slhdsa/parameter_set.h"

namespace canopy::gpu {

inline constexpr uint32_t kWarp = 32;
inline constexpr uint32_t kMaxBlock = 256;
inline constexpr uint32_t kMaxSubtreeHeight = 4;  // Of the FORS subtree that one thread reduces.
inline constexpr uint32_t kMaxVerifyGroup = 32;   // Signatures that one block verifies.

// What a batch's items are. The first three come with a SignJob each, a TreeJob each, and one
// TreeJob for all.
enum class Items : uint8_t { kSignatures, kRoots, kCachedTrees, kVerdicts };

// Byte offsets in a pass's share of the stream's device memory. The job records are at zero.
struct Buffers {
  uint32_t signatures;           // [item][node of the signature]
  uint32_t ends;                 // [tree][chain][word][leaf]: the ends of the WOTS+ chains.
  uint32_t kept;                 // [tree][position][chain]: the signing leaf's chains. Secret.
  uint32_t trees;                // [tree][leaf, then the root], as in the cache.
  uint32_t messages;             // [item][layer, then the top root]: what each layer signs.
  std::array<uint32_t, 3> fors;  // [item][FORS tree][node], at three heights.

  bool operator==(const Buffers&) const = default;
};

// The levels that one launch of ReduceTrees computes.
struct Levels {
  bool fors;       // Otherwise XMSS, from leaves to roots.
  uint32_t trees;  // In the whole batch.
  uint32_t from;
  uint32_t to;
  uint32_t input;  // FORS only: two of Buffers::fors.
  uint32_t output;

  bool operator==(const Levels&) const = default;
};

// From pinned host memory to the device.
struct Copy {
  const void* from;
  void* to;
  uint32_t bytes;  // A multiple of 16.

  bool operator==(const Copy&) const = default;
};

struct Work {
  slhdsa::Shape shape;
  Items items;
  uint32_t count;
  uint32_t passes;
  uint32_t built;  // Trees to compute for each item: for a signature, the layers below its cache.
  uint32_t one;    // See FmaLanes.

  uint8_t* memory;
  size_t pass_bytes;
  Buffers buffers;
  std::array<Copy, 2> uploads;  // Each pass's job records.
  uint8_t* data;                // Staging::data: pinned, like the receipts.
  engine::Receipt* receipts;

  uint32_t lanes_per_leaf;
  uint32_t subtree_height;
  uint32_t wots_layers;  // For each block.
  uint32_t verify_group;
  Levels levels;
  bool keep_chains;
  bool keep_cached_chains;  // TreeChains also runs the signing leaves of cached layers.
  bool sort_chains;
  bool pad_nodes;

  bool operator==(const Work&) const = default;
};

}  // namespace canopy::gpu
