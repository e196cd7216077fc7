// The fixed-size records that pass between an Engine and its Backend. Kernels read them too.
// Every node in them is held as the bytes of its encoding, so copying one needs no conversion.
#pragma once

#include <array>
#include <cstdint>

#include "slhdsa/parameter_set.h"
#include "slhdsa/portable.h"
#include "slhdsa/seed_state.h"

namespace canopy::engine {

inline constexpr uint32_t kMaxPasses = 2;
inline constexpr uint32_t kMaxCachedLayers = 12;

// What hashing needs of a key. SK.prf is not here: it never leaves slhdsa/message.h.
struct alignas(16) KeyMaterial {
  slhdsa::SeedState seed;     // PK.seed, ready for the hashes.
  slhdsa::StoredNode root;    // PK.root; unused in a TreeJob.
  slhdsa::StoredNode secret;  // SK.seed; zero in a VerifyJob.
};

// slhdsa::Digest without R.
struct Position {
  std::array<uint8_t, slhdsa::kMaxForsDigestBytes> md;
  uint64_t tree;
  uint32_t leaf;
};

// A cached tree is its 2^hp leaves, then its root, n bytes each, with no gaps.
constexpr uint32_t CachedTreeNodes(const slhdsa::Shape& shape) { return shape.leaves() + 1; }

// The cached trees on one signature's way through the hypertree.
struct CachedPath {
  std::array<uint64_t, kMaxCachedLayers> trees;  // Addresses in backend memory, top layer first.
  uint64_t layers;                               // How many of them there are; the rest are zero.
  uint64_t guard;                                // Guard(). No address is followed without it.

  SLH_HD uint64_t Guard() const {
    uint64_t sum = ~layers;
    for (const uint64_t tree : trees) sum += tree;
    return sum;
  }
};

// One pass of one signature.
struct SignJob {
  KeyMaterial key;
  slhdsa::StoredNode r;
  Position position;
  uint64_t stamp;
  CachedPath cached;
};

// One pass of one XMSS tree, or of a run of neighbouring trees.
struct TreeJob {
  KeyMaterial key;
  uint64_t tree;
  uint64_t destination;  // Where the first cached tree goes; zero when only the root is wanted.
  uint64_t stamp;
  uint32_t layer;
};

struct VerifyJob {
  KeyMaterial key;
  Position position;
  uint64_t stamp;
};

// Names item `index` of batch `number`. Never zero, as no batch has the number zero.
constexpr uint64_t Stamp(uint32_t number, uint32_t index) { return uint64_t{number} << 32 | index; }

// No two values are within a few bit flips of one another, or of zero.
enum class Verdict : uint32_t {
  kGood = 0x5ac3'96a5,      // The passes agree; of a VerifyJob, the signature is valid.
  kInvalid = 0xa53c'695a,   // A VerifyJob's signature is not valid.
  kMismatch = 0x3c5a'a596,  // The passes differ, or the top tree's root is not PK.root.
  kBadCache = 0xc3a5'5a69,  // A cached tree's leaves do not hash to its root.
};

// A backend's word on one item. Only kGood comes with output.
struct alignas(16) Receipt {
  uint64_t stamp;     // Copied from the job records, which must agree on it.
  uint32_t checksum;  // Of the output, taken from the last pass while the first is handed over.
  Verdict verdict;
};

// An output's checksum is the sum of this over its 32-bit words. Any one changed word changes it.
constexpr uint32_t ChecksumTerm(uint32_t word, uint32_t index) { return word * (2 * index + 1); }

}  // namespace canopy::engine
