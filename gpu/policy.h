// How the kernels are launched for one parameter set. A policy changes speed, never a signature.
#pragma once

#include <cstdint>

namespace canopy::gpu {

enum class Hashing : uint8_t {
  kNative,  // As the compiler sees fit.
  kPtx,     // SHA2: additions on the FMA pipe. SHAKE: rotations as warp shuffles. See lanes.cuh.
};

struct Policy {
  Hashing tree_hashing = Hashing::kPtx;
  Hashing fors_hashing = Hashing::kPtx;
  Hashing wots_hashing = Hashing::kPtx;  // SHAKE has only the native one: chains differ in length.

  // Threads in a block. A block of `node_block` threads fuses as many trees as they have pairs.
  uint32_t tree_block = 128;
  uint32_t fors_block = 128;
  uint32_t node_block = 128;

  // Each batch is cut into the largest pieces that still give this many threads on each SM: from a
  // thread a leaf down to a thread a chain in TREE_Sign, from 16 leaves down to one in FORS_Sign,
  // and from 32 signatures a block down to one in verification.
  uint32_t tree_threads = 1U << 16;
  uint32_t fors_threads = 256;
  uint32_t verify_threads = 128;

  bool keep_chains = true;  // TREE_Sign keeps the signing leaf's chains for WOTS_Sign.
  bool sort_chains = true;  // The chains of a warp have about the same length.
  bool pad_nodes = true;    // Nodes lie in shared memory so that no two threads share a bank.

  bool operator==(const Policy&) const = default;
};

}  // namespace canopy::gpu
