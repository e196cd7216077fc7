// A kernel's view of one pass of a batch: its job records and its buffers.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "engine/job.h"
#include "gpu/lanes.cuh"
#include "gpu/work.h"
#include "slhdsa/tree.h"

namespace canopy::gpu {

using Address = slhdsa::Address<uint32_t>;

// A row of nodes in device memory.
//
// The second pass stores each node with its batch number mixed in, and takes it out on loading.
// What an earlier batch left behind thus reads differently in the two passes, and a kernel that
// did not run cannot make them agree.
template <uint32_t kN>
struct Nodes {
  static constexpr uint32_t kWords = kN / 4;
  using Words = std::array<uint32_t, kWords>;
  struct alignas(kN % 16 == 0 ? 16 : 8) Stored {
    Words words;
  };

  Stored* nodes;
  uint32_t mask;

  __device__ static Nodes At(uint8_t* memory, uint32_t mask) {
    return {reinterpret_cast<Stored*>(memory), mask};
  }
  __device__ Nodes operator+(uint32_t count) const { return {nodes + count, mask}; }
  __device__ Words Load(uint32_t i) const {
    Stored node = nodes[i];
    node.words[0] ^= mask;
    return node.words;
  }
  __device__ void Store(uint32_t i, Words words) const {
    words[0] ^= mask;
    nodes[i] = Stored{words};
  }
  // Word `i` of the nodes 0, stride, 2 * stride and so on, joined.
  __device__ uint32_t Word(uint32_t i, uint32_t stride = 1) const {
    return nodes[i / kWords * stride].words[i % kWords] ^ (i % kWords == 0 ? mask : 0);
  }
};

// One leaf's words among those of its neighbours, so that a warp of leaves reads whole lines.
// Masked like Nodes.
struct Column {
  uint32_t* words;
  uint32_t stride;
  uint32_t mask;

  __device__ uint32_t Load(uint32_t i) const { return words[i * stride] ^ mask; }
  __device__ void Store(uint32_t i, uint32_t word) const { words[i * stride] = word ^ mask; }
};

template <uint32_t kN>
__device__ typename Nodes<kN>::Words WordsOf(const slhdsa::StoredNode& node) {
  typename Nodes<kN>::Words words;
  slhdsa::Unroll<kN / 4>([&](auto i) { words[i] = node.words[i]; });
  return words;
}

// Whether a thread must take part in something that `wanted` threads need of a Hash.
template <typename Hash>
__device__ bool TakesPart(bool wanted) {
  return Hash::Lanes::kCollective ? __any_sync(kWholeWarp, wanted) != 0 : wanted;
}

// One XMSS tree that the batch computes.
struct BuiltTree {
  const engine::KeyMaterial* key;
  Address signing_leaf;
  bool wanted;  // False where this signature has the layer cached.
};

class Pass {
 public:
  __device__ Pass(const Work& work, uint32_t index)
      : work_(work), index_(index), memory_(work.memory + index * work.pass_bytes) {}
  __device__ explicit Pass(const Work& work) : Pass(work, blockIdx.y) {}

  // The passes number their threads differently, so that a hash never runs twice on one lane.
  __device__ uint32_t GridThread() const {
    return blockIdx.x * blockDim.x + (threadIdx.x ^ index_);
  }
  // Blocks start at different warps, which spreads the work of their first few threads over all
  // of an SM's schedulers. The block's size must be a power of two.
  __device__ uint32_t BlockThread() const {
    return ((threadIdx.x ^ index_) + kWarp * blockIdx.x) & (blockDim.x - 1);
  }

  template <typename Job>
  __device__ Job& job(uint32_t item) const {
    return reinterpret_cast<Job*>(memory_)[item];
  }
  __device__ engine::TreeJob& tree_job(uint32_t item) const {
    return job<engine::TreeJob>(work_.items == Items::kCachedTrees ? 0 : item);
  }
  __device__ uint64_t stamp(uint32_t item) const {
    if (work_.items == Items::kSignatures) return job<engine::SignJob>(item).stamp;
    return tree_job(item).stamp + (work_.items == Items::kCachedTrees ? item : 0);
  }

  template <typename Hash>
  __device__ Hash MakeHash(const engine::KeyMaterial& key) const {
    return Hash(typename Hash::Lanes(work_.one, index_), key.seed);
  }

  __device__ uint8_t* buffer(uint32_t offset) const { return memory_ + offset; }
  __device__ uint32_t mask() const { return index_ == 0 ? 0 : stamp(0) >> 32; }
  template <uint32_t kN>
  __device__ Nodes<kN> nodes(uint32_t offset) const {
    return Nodes<kN>::At(buffer(offset), mask());
  }
  template <uint32_t kN>
  __device__ Nodes<kN> signature(uint32_t item) const {
    return nodes<kN>(work_.buffers.signatures) + item * work_.shape.signature_nodes();
  }
  template <uint32_t kN>
  __device__ Nodes<kN> messages(uint32_t item) const {
    return nodes<kN>(work_.buffers.messages) + item * (work_.shape.d + 1);
  }
  // These three take the number of a built tree: item * work.built + layer.
  __device__ Column ends(uint32_t tree, uint32_t leaf) const {
    const slhdsa::Shape& shape = work_.shape;
    auto* const words = reinterpret_cast<uint32_t*>(buffer(work_.buffers.ends));
    return {words + (tree * shape.len() * (shape.n / 4) << shape.hp) + leaf, shape.leaves(),
            mask()};
  }
  template <uint32_t kN>
  __device__ Nodes<kN> kept(uint32_t tree) const {
    return nodes<kN>(work_.buffers.kept) + tree * slhdsa::kW * slhdsa::WotsChains(kN);
  }
  template <uint32_t kN>
  __device__ Nodes<kN> leaves(uint32_t tree) const {
    return nodes<kN>(work_.buffers.trees) + tree * engine::CachedTreeNodes(work_.shape);
  }

  __device__ Address SigningLeaf(const engine::Position& position, uint32_t layer) const {
    return slhdsa::SigningLeaf(work_.shape, position.tree, position.leaf, layer);
  }
  // The layers below this signature's cache. In range even if the record is damaged.
  __device__ uint32_t BuiltLayers(const engine::SignJob& job) const {
    const auto cached = static_cast<uint32_t>(job.cached.layers);
    return min(work_.built,
               work_.shape.d - min(cached, min(work_.shape.d, engine::kMaxCachedLayers)));
  }
  // The cached tree of a layer from BuiltLayers up, or null if the record is damaged.
  __device__ uint8_t* CachedTree(const engine::SignJob& job, uint32_t layer) const {
    if (job.cached.guard != job.cached.Guard()) return nullptr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a job record holds addresses as numbers.
    return reinterpret_cast<uint8_t*>(job.cached.trees[work_.shape.d - 1 - layer]);
  }

  __device__ BuiltTree Built(uint32_t tree) const {
    if (work_.items == Items::kSignatures) {
      const auto& sign = job<engine::SignJob>(tree / work_.built);
      const uint32_t layer = tree % work_.built;
      return {&sign.key, SigningLeaf(sign.position, layer), layer < BuiltLayers(sign)};
    }
    const engine::TreeJob& first = tree_job(tree);
    const uint32_t ahead = work_.items == Items::kCachedTrees ? tree : 0;
    return {&first.key, slhdsa::LeafAddress(first.layer, first.tree + ahead, 0), true};
  }

 private:
  const Work& work_;
  uint32_t index_;
  uint8_t* memory_;
};

}  // namespace canopy::gpu
