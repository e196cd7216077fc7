// Takes a batch's XMSS or FORS trees up some levels, and writes their authentication paths.
#pragma once

#include <cstdint>

#include "gpu/pass.cuh"
#include "slhdsa/tree.h"

namespace canopy::gpu {

// One Merkle tree. Its leaves and nodes are numbered as in their addresses.
template <uint32_t kN>
struct Tree {
  const engine::KeyMaterial* key;
  Address address;
  uint32_t first_leaf;
  uint32_t signing_leaf;
  Nodes<kN> path;  // In the signature. Null if there is none.
};

// FORS tree `tree` of the batch: item * k + i.
template <uint32_t kN>
__device__ Tree<kN> ForsTree(const Work& work, const Pass& pass, uint32_t tree) {
  const uint32_t item = tree / work.shape.k;
  const uint32_t i = tree % work.shape.k;
  const auto& job = pass.job<engine::SignJob>(item);
  return {&job.key, slhdsa::ForsAddress(pass.SigningLeaf(job.position, 0)), i << work.shape.a,
          slhdsa::ForsIndex(work.shape, job.position.md.data(), i),
          pass.signature<kN>(item) + (work.shape.fors_node(i) + 1)};
}

// Node `index` at `height`, from its children. One of them goes to the path, if it is on it.
template <typename Hash, typename Node = typename Hash::Node>
__device__ __forceinline__ Node Merge(const Hash& hash, const Tree<Hash::kN>& tree, uint32_t height,
                                      uint32_t index, const Node& left, const Node& right) {
  const bool on_path = tree.path.nodes != nullptr && tree.signing_leaf >> height == index;
  if (TakesPart<Hash>(on_path)) {
    const auto left_words = hash.Unpack(left);
    const auto right_words = hash.Unpack(right);
    const bool signs_right = (tree.signing_leaf >> (height - 1) & 1) != 0;
    if (on_path && signs_right) tree.path.Store(height - 1, left_words);
    if (on_path && !signs_right) tree.path.Store(height - 1, right_words);
  }
  return slhdsa::TreeNode(hash, tree.address, height, index, left, right);
}

// A tree, with its nodes at the lowest and the highest of work.levels.
template <uint32_t kN>
struct Section {
  Tree<kN> tree;
  Nodes<kN> input;  // Null if the job record is damaged, which Release reports.
  Nodes<kN> output;
};

template <uint32_t kN>
__device__ Section<kN> FindSection(const Work& work, const Pass& pass, uint32_t tree) {
  const slhdsa::Shape& shape = work.shape;
  const Levels& levels = work.levels;
  if (levels.fors) {
    return {ForsTree<kN>(work, pass, tree),
            pass.nodes<kN>(levels.input) + (tree << (shape.a - levels.from)),
            pass.nodes<kN>(levels.output) + (tree << (shape.a - levels.to))};
  }
  if (work.items != Items::kSignatures) {
    const BuiltTree built = pass.Built(tree);
    return {{built.key, slhdsa::XmssAddress(built.signing_leaf), 0, 0, Nodes<kN>::At(nullptr, 0)},
            pass.leaves<kN>(tree),
            pass.leaves<kN>(tree) + shape.leaves()};
  }
  const uint32_t item = tree / shape.d;
  const uint32_t layer = tree % shape.d;
  const auto& job = pass.job<engine::SignJob>(item);
  const Address leaf = pass.SigningLeaf(job.position, layer);
  Nodes<kN> leaves = pass.leaves<kN>(item * work.built + layer);
  if (layer >= pass.BuiltLayers(job)) leaves = Nodes<kN>::At(pass.CachedTree(job, layer), 0);
  return {{&job.key, slhdsa::XmssAddress(leaf), 0, leaf.key_pair,
           pass.signature<kN>(item) + shape.path_node(layer)},
          leaves,
          pass.messages<kN>(item) + (layer + 1)};
}

// One level of a block's nodes, in shared memory. Padded, each word of the nodes has a row, in
// which the right children lie half the banks after the left: then neither a warp's stores of
// neighbouring nodes nor its loads of every second one meet in a bank, whatever the node's size.
template <uint32_t kN>
struct SharedLevel {
  using Words = Nodes<kN>::Words;
  static constexpr uint32_t kHalf = kMaxBlock / 2 + kWarp / 2;

  uint32_t words[kN / 4 * 2 * kHalf];

  __device__ uint32_t& At(uint32_t node, uint32_t word, bool padded) {
    return words[padded ? (2 * word + node % 2) * kHalf + node / 2 : node * (kN / 4) + word];
  }
  __device__ Words Load(uint32_t node, bool padded) {
    Words value;
    slhdsa::Unroll<kN / 4>([&](auto i) { value[i] = At(node, i, padded); });
    return value;
  }
  __device__ void Store(uint32_t node, bool padded, const Words& value) {
    slhdsa::Unroll<kN / 4>([&](auto i) { At(node, i, padded) = value[i]; });
  }
};

// The batch's trees stand side by side, and a block takes as many pairs of nodes as it has
// threads, so small trees are fused. At each level the nodes move to the block's first threads,
// which keeps whole warps busy.
template <typename Hash, int kRegisters>
__global__ void __maxnreg__(kRegisters) ReduceTrees(const __grid_constant__ Work work) {
  constexpr uint32_t kN = Hash::kN;
  __shared__ SharedLevel<kN> shared[2];
  const Pass pass(work);
  const Levels& levels = work.levels;
  const uint32_t tree_height = levels.fors ? work.shape.a : work.shape.hp;
  const uint32_t thread = pass.BlockThread();
  SLH_ROLLED
  for (uint32_t height = levels.from + 1; height <= levels.to; ++height) {
    const uint32_t width = blockDim.x >> (height - levels.from - 1);
    const uint32_t position = blockIdx.x * width + thread;
    const uint32_t tree = position >> (tree_height - height);
    const uint32_t node = position - (tree << (tree_height - height));
    if (thread < width && tree < levels.trees) {
      const Section<kN> section = FindSection<kN>(work, pass, tree);
      const auto hash = pass.MakeHash<Hash>(*section.tree.key);
      const auto child = [&](uint32_t side) {
        typename Hash::Words words{};
        if (height > levels.from + 1) {
          words = shared[(height - 1) % 2].Load(2 * thread + side, work.pad_nodes);
        } else if (section.input.nodes != nullptr) {
          words = section.input.Load(2 * node + side);
        }
        return hash.Pack(words);
      };
      const uint32_t index = (section.tree.first_leaf >> height) + node;
      const auto parent = hash.Unpack(Merge(hash, section.tree, height, index, child(0), child(1)));
      if (height == levels.to) {
        section.output.Store(node, parent);
      } else {
        shared[height % 2].Store(thread, work.pad_nodes, parent);
      }
    }
    __syncthreads();
  }
}

}  // namespace canopy::gpu
