#include "cpu/merkle.h"

#include <algorithm>

#include "slhdsa/tree.h"

namespace canopy::cpu {

size_t LeafPieces(const Pass& pass, std::span<const Tree> trees) {
  return PiecesFor(trees.size() * pass.set.leaves(), pass.lanes());
}

void ComputeLeaves(const Pass& pass, std::span<const Tree> trees, size_t piece) {
  LaneQueue queue(pass, Kernel::kWotsLeaf);
  const size_t end = std::min((piece + 1) * pass.lanes(), trees.size() * pass.set.leaves());
  for (size_t i = piece * pass.lanes(); i < end; ++i) {
    const Tree& tree = trees[i >> pass.set.hp];
    const uint32_t leaf = i & (pass.set.leaves() - 1);
    Item item{.key = tree.key,
              .address = tree.address,
              .out = tree.nodes + leaf * pass.node_words(),
              .kept = leaf == tree.address.key_pair ? tree.kept : nullptr};
    item.address.key_pair = leaf;
    queue.Add(item);
  }
  queue.Flush();
}

void ComputeRows(const Pass& pass, slhdsa::AddressType type, const TreeShape& shape,
                 std::span<const Tree> trees) {
  LaneQueue queue(pass, Kernel::kTreeNode);
  for (uint32_t level = 1; level <= shape.levels; ++level) {
    const uint32_t width = 1U << (shape.levels - level);
    for (const Tree& tree : trees) {
      const auto address = type == slhdsa::AddressType::kTree ? slhdsa::XmssAddress(tree.address)
                                                              : slhdsa::ForsAddress(tree.address);
      for (uint32_t i = 0; i < width; ++i) {
        const uint32_t* left = tree.nodes + shape.Offset(level - 1, 2 * i);
        queue.Add({.key = tree.key,
                   .address = address.At(shape.base + level, tree.fors_index * width + i),
                   .in = left,
                   .right = left + shape.node_words,
                   .out = tree.nodes + shape.Offset(level, i)});
      }
    }
    queue.Flush();
  }
}

void CopyPath(const TreeShape& shape, const Tree& tree, uint32_t index, uint32_t* path) {
  for (uint32_t level = 0; level < shape.levels; ++level) {
    path =
        std::copy_n(tree.nodes + shape.Offset(level, index >> level ^ 1), shape.node_words, path);
  }
}

}  // namespace canopy::cpu
