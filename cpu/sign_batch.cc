// FIPS 205, Algorithm 19, lines 11 to 19, in two stages. The first is nearly all of the work: the
// XMSS leaves and FORS subtrees of the whole batch, in small pieces for every lane and thread. The
// second finishes each signature on one thread.
#include <algorithm>
#include <vector>

#include "cpu/batches.h"
#include "cpu/merkle.h"
#include "slhdsa/tree.h"
#include "slhdsa/wots.h"

namespace canopy::cpu {
namespace {

using engine::SignJob;
using engine::Verdict;
using slhdsa::AddressType;
using slhdsa::kW;

// A piece of FORS has about this many leaves in each lane: as much work as an XMSS leaf.
constexpr uint32_t kForsLeavesPerLane = 1U << kMaxSubtreeHeight;

// Lanes make the subtrees of a FORS tree, at least kMaxLanes of them. This is the part above.
TreeShape ForsTopShape(const slhdsa::Shape& set) {
  const uint32_t base = std::min(set.a - 4, kMaxSubtreeHeight);
  return {base, set.a - base, set.n / 4};
}

// One pass of a batch.
class Signer {
 public:
  Signer(const Pass& pass, std::span<const SignJob> jobs, Scratch& scratch)
      : pass_(pass), jobs_(jobs), scratch_(scratch), memory_(scratch.Take(jobs.size() * words_)) {
    for (size_t job = 0; job < jobs.size(); ++job) {
      for (uint32_t layer = 0; layer < FirstCachedLayer(job); ++layer) {
        uncached_.push_back(XmssTree(job, layer));
      }
    }
  }

  size_t pieces() const {
    return LeafPieces(pass_, uncached_) + PiecesFor(Subtrees(), SubtreesPerPiece());
  }
  void RunPiece(size_t piece) const {
    const size_t leaf_pieces = LeafPieces(pass_, uncached_);
    if (piece < leaf_pieces) {
      ComputeLeaves(pass_, uncached_, piece);
    } else {
      ComputeSubtrees(piece - leaf_pieces);
    }
  }

  // After every piece.
  Outcome Finish(size_t job) const {
    std::copy_n(jobs_[job].r.words.data(), node_, Signature(job, 0));
    FinishFors(job);
    const Verdict verdict = FinishHypertree(job);
    return {jobs_[job].stamp, verdict, {Signature(job, 0), set_.signature_nodes() * node_}};
  }
  void Wipe(size_t job) const { scratch_.Reset(memory_.subspan(job * words_, words_)); }

 private:
  uint32_t* Memory(size_t job, size_t offset) const { return &memory_[job * words_ + offset]; }
  uint32_t* Signature(size_t job, uint32_t node) const { return Memory(job, node * node_); }

  bool PathIsSound(size_t job) const {
    const engine::CachedPath& cached = jobs_[job].cached;
    return cached.guard == cached.Guard() &&
           cached.layers <= std::min(set_.d, engine::kMaxCachedLayers);
  }
  uint32_t FirstCachedLayer(size_t job) const {
    return set_.d - (PathIsSound(job) ? static_cast<uint32_t>(jobs_[job].cached.layers) : 0);
  }
  const uint32_t* CachedTree(size_t job, uint32_t layer) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): this backend's memory is the host's.
    return reinterpret_cast<const uint32_t*>(jobs_[job].cached.trees[set_.d - 1 - layer]);
  }

  slhdsa::Address<uint32_t> SigningLeaf(size_t job, uint32_t layer) const {
    return slhdsa::SigningLeaf(set_, jobs_[job].position.tree, jobs_[job].position.leaf, layer);
  }
  Tree XmssTree(size_t job, uint32_t layer) const {
    return {.key = &jobs_[job].key,
            .address = SigningLeaf(job, layer),
            .nodes = Memory(job, xmss_at_ + layer * xmss_.words()),
            .kept = Memory(job, kept_at_ + layer * kept_words_)};
  }
  Tree ForsTree(size_t job, uint32_t i) const {
    return {.key = &jobs_[job].key,
            .address = SigningLeaf(job, 0),
            .nodes = Memory(job, fors_at_ + i * fors_.words()),
            .fors_index = i};
  }
  uint32_t ForsIndex(size_t job, uint32_t i) const {
    return slhdsa::ForsIndex(set_, jobs_[job].position.md.data(), i);
  }

  size_t Subtrees() const { return jobs_.size() * set_.k << fors_.levels; }
  size_t SubtreesPerPiece() const { return pass_.lanes() * kForsLeavesPerLane >> fors_.base; }

  void ComputeSubtrees(size_t piece) const {
    LaneQueue queue(pass_, Kernel::kForsSubtree, fors_.base);
    const size_t end = std::min((piece + 1) * SubtreesPerPiece(), Subtrees());
    for (size_t next = piece * SubtreesPerPiece(); next < end;) {
      const size_t job = (next >> fors_.levels) / set_.k;
      const auto i = static_cast<uint32_t>((next >> fors_.levels) % set_.k);
      const Tree tree = ForsTree(job, i);
      const uint32_t pick = ForsIndex(job, i);
      const uint32_t width = 1U << fors_.levels;
      for (uint32_t subtree = next % width; subtree < width && next < end; ++subtree, ++next) {
        const uint32_t index = i * width + subtree;
        queue.Add(
            {.key = tree.key,
             .address = tree.address.At(0, index << fors_.base),
             .pick = pick,
             .out = tree.nodes + subtree * node_,
             .kept = pick >> fors_.base == index ? Signature(job, set_.fors_node(i)) : nullptr});
      }
    }
    queue.Flush();
  }

  // The rest of Algorithm 16 (fors_sign), and the FORS public key.
  void FinishFors(size_t job) const {
    std::vector<Tree> trees(set_.k);
    for (uint32_t i = 0; i < set_.k; ++i) trees[i] = ForsTree(job, i);
    ComputeRows(pass_, AddressType::kForsTree, fors_, trees);
    for (uint32_t i = 0; i < set_.k; ++i) {
      CopyPath(fors_, trees[i], (ForsIndex(job, i) >> fors_.base) % (1U << fors_.levels),
               Signature(job, set_.fors_node(i) + 1 + fors_.base));
      std::copy_n(trees[i].nodes + fors_.root(), node_, Memory(job, fors_roots_at_ + i * node_));
    }
    LaneQueue queue(pass_, Kernel::kForsPublicKey);
    queue.Add({.key = &jobs_[job].key,
               .address = SigningLeaf(job, 0),
               .in = Memory(job, fors_roots_at_),
               .out = Memory(job, fors_key_at_)});
    queue.Flush();
  }

  // Algorithm 12 (ht_sign).
  Verdict FinishHypertree(size_t job) const {
    if (!PathIsSound(job)) return Verdict::kMismatch;
    const uint32_t first_cached = FirstCachedLayer(job);
    const size_t leaf_words = set_.leaves() * node_;
    std::vector<Tree> trees(set_.d);
    for (uint32_t layer = 0; layer < set_.d; ++layer) {
      trees[layer] = XmssTree(job, layer);
      if (layer >= first_cached) {
        std::copy_n(CachedTree(job, layer), leaf_words, trees[layer].nodes);
      }
    }
    ComputeRows(pass_, AddressType::kTree, xmss_, trees);

    const auto root_is = [&](uint32_t layer, const uint32_t* root) {
      return std::equal(root, root + node_, trees[layer].nodes + xmss_.root());
    };
    for (uint32_t layer = first_cached; layer < set_.d; ++layer) {
      if (!root_is(layer, CachedTree(job, layer) + leaf_words)) return Verdict::kBadCache;
    }
    if (!root_is(set_.d - 1, jobs_[job].key.root.words.data())) return Verdict::kMismatch;

    ChainSorter chains(pass_, Kernel::kSecretChain);
    const uint32_t* message = Memory(job, fors_key_at_);
    for (uint32_t layer = 0; layer < set_.d; ++layer) {
      const Tree& tree = trees[layer];
      const Digits digits = WotsDigits(set_, message);
      for (uint32_t i = 0; i < set_.len(); ++i) {
        uint32_t* out = Signature(job, set_.wots_node(layer) + i);
        if (layer < first_cached) {
          std::copy_n(tree.kept + (i * kW + digits[i]) * node_, node_, out);
        } else {
          chains.Add(
              {.key = tree.key, .address = tree.address.At(i, 0), .pick = digits[i], .out = out});
        }
      }
      CopyPath(xmss_, tree, tree.address.key_pair, Signature(job, set_.path_node(layer)));
      message = tree.nodes + xmss_.root();
    }
    chains.Flush();
    return Verdict::kGood;
  }

  const Pass pass_;
  const slhdsa::ParameterSet& set_ = pass_.set;
  const size_t node_ = pass_.node_words();
  const TreeShape xmss_ = XmssShape(set_);
  const TreeShape fors_ = ForsTopShape(set_);
  const size_t kept_words_ = size_t{set_.len()} * kW * node_;
  // Where the parts of one job's memory start. The signature is first.
  const size_t fors_at_ = set_.signature_nodes() * node_;
  const size_t fors_roots_at_ = fors_at_ + set_.k * fors_.words();
  const size_t fors_key_at_ = fors_roots_at_ + set_.k * node_;
  const size_t xmss_at_ = fors_key_at_ + node_;
  const size_t kept_at_ = xmss_at_ + set_.d * xmss_.words();
  const size_t words_ = kept_at_ + set_.d * kept_words_;

  std::span<const SignJob> jobs_;
  Scratch& scratch_;
  std::span<uint32_t> memory_;
  std::vector<Tree> uncached_;
};

}  // namespace

void SignBatch(Workplace& place, const engine::Batch& batch) {
  std::vector<Signer> passes;
  passes.reserve(batch.passes);
  size_t pieces = 0;
  for (uint32_t pass = 0; pass < batch.passes; ++pass) {
    passes.emplace_back(Pass{place.kernels, *batch.set, pass},
                        place.staging.sign_jobs[pass].first(batch.count), place.scratch[pass]);
    pieces = std::max(pieces, passes.back().pieces());
  }
  const auto compute = [&](size_t i) {
    const Signer& pass = passes[i % batch.passes];
    if (i / batch.passes < pass.pieces()) pass.RunPiece(i / batch.passes);
  };
  const auto finish = [&](size_t job) {
    const Outcome first = passes.front().Finish(job);
    const Outcome last = batch.passes == 1 ? first : passes.back().Finish(job);
    place.staging.receipts[job] = Settle(first, last, &place.data[job * first.output.size()]);
    for (const Signer& pass : passes) pass.Wipe(job);
  };
  place.pool.Run(place.priority, {{pieces * batch.passes, compute}, {batch.count, finish}});
}

}  // namespace canopy::cpu
