// Whole XMSS trees (FIPS 205, Algorithm 9): for their roots, or for the cache.
#include <algorithm>
#include <vector>

#include "cpu/batches.h"
#include "cpu/merkle.h"

namespace canopy::cpu {
namespace {

// Trees are finished in groups of about this many leaves, which keeps most rows' lanes full.
constexpr uint32_t kLeavesPerGroup = 512;

// One pass of a batch.
class Grower {
 public:
  Grower(const Pass& pass, const engine::Batch& batch, std::span<const engine::TreeJob> jobs,
         Scratch& scratch)
      : pass_(pass),
        for_cache_(batch.operation == engine::Operation::kCache),
        jobs_(jobs),
        scratch_(scratch),
        memory_(scratch.Take(batch.count * shape_.words())),
        trees_(batch.count) {
    for (size_t i = 0; i < trees_.size(); ++i) {
      trees_[i] = {.key = &Job(i).key,
                   .address = slhdsa::LeafAddress(Job(i).layer, Job(i).tree + Step(i), 0),
                   .nodes = &memory_[i * shape_.words()]};
    }
  }

  size_t pieces() const { return LeafPieces(pass_, trees_); }
  void RunPiece(size_t piece) const { ComputeLeaves(pass_, trees_, piece); }

  // After every piece, and before Result().
  void Finish(size_t first, size_t count) const {
    ComputeRows(pass_, slhdsa::AddressType::kTree, shape_, std::span(trees_).subspan(first, count));
  }
  Outcome Result(size_t i) const {
    // The root moves down beside the leaves, to make a cached tree.
    uint32_t* root = trees_[i].nodes + shape_.Offset(1, 0);
    std::copy_n(trees_[i].nodes + shape_.root(), shape_.node_words, root);
    return {Job(i).stamp + Step(i),
            engine::Verdict::kGood,
            {for_cache_ ? trees_[i].nodes : root, root + shape_.node_words}};
  }
  void Wipe() const { scratch_.Reset(memory_); }

 private:
  // Roots have a job each. Cached trees share one, and are so many steps along from it.
  const engine::TreeJob& Job(size_t i) const { return jobs_[for_cache_ ? 0 : i]; }
  size_t Step(size_t i) const { return for_cache_ ? i : 0; }

  const Pass pass_;
  const TreeShape shape_ = XmssShape(pass_.set);
  bool for_cache_;
  std::span<const engine::TreeJob> jobs_;
  Scratch& scratch_;
  std::span<uint32_t> memory_;
  std::vector<Tree> trees_;
};

// Where the batch's outputs go, or null if the passes do not agree on that.
uint32_t* Destination(const Workplace& place, const engine::Batch& batch) {
  if (batch.operation == engine::Operation::kRoots) return place.data.data();
  const uint64_t address = place.staging.tree_jobs[0].front().destination;
  if (address != place.staging.tree_jobs[1].front().destination) return nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): this backend's memory is the host's.
  return reinterpret_cast<uint32_t*>(address);
}

}  // namespace

void TreeBatch(Workplace& place, const engine::Batch& batch) {
  uint32_t* destination = Destination(place, batch);
  if (destination == nullptr) return;  // With no receipts, the engine will try again.
  std::vector<Grower> passes;
  passes.reserve(batch.passes);
  for (uint32_t pass = 0; pass < batch.passes; ++pass) {
    passes.emplace_back(Pass{place.kernels, *batch.set, pass}, batch, place.staging.tree_jobs[pass],
                        place.scratch[pass]);
  }
  const auto compute = [&](size_t i) { passes[i % batch.passes].RunPiece(i / batch.passes); };
  const size_t group = kLeavesPerGroup / batch.set->leaves();
  const auto finish = [&](size_t piece) {
    const size_t begin = piece * group;
    const size_t end = std::min<size_t>(begin + group, batch.count);
    for (const Grower& pass : passes) pass.Finish(begin, end - begin);
    for (size_t i = begin; i < end; ++i) {
      const Outcome first = passes.front().Result(i);
      place.staging.receipts[i] =
          Settle(first, passes.back().Result(i), destination + i * first.output.size());
    }
  };
  place.pool.Run(place.priority, {{passes.front().pieces() * batch.passes, compute},
                                  {PiecesFor(batch.count, group), finish}});
  for (const Grower& pass : passes) pass.Wipe();
}

}  // namespace canopy::cpu
