// FIPS 205, Algorithm 20, lines 14 to 18. Each layer needs the root of the one below, so lanes are
// filled by taking a group of signatures up the hypertree together, on one thread.
#include <algorithm>
#include <vector>

#include "cpu/batches.h"
#include "slhdsa/tree.h"

namespace canopy::cpu {
namespace {

using engine::VerifyJob;

class Verifier {
 public:
  Verifier(const Pass& pass, std::span<const VerifyJob> jobs, const uint32_t* signatures)
      : pass_(pass), jobs_(jobs), signatures_(signatures) {}

  void Run(engine::Receipt* receipts) {
    ForsPublicKeys();
    for (uint32_t layer = 0; layer < set_.d; ++layer) XmssRoots(layer);
    for (size_t job = 0; job < jobs_.size(); ++job) {
      const bool valid = std::equal(Root(job), Root(job) + node_, jobs_[job].key.root.words.data());
      receipts[job] = {.stamp = jobs_[job].stamp,
                       .verdict = valid ? engine::Verdict::kGood : engine::Verdict::kInvalid};
    }
  }

 private:
  // A node on its way to a root.
  struct Climb {
    const engine::KeyMaterial* key;
    slhdsa::Address<uint32_t> tree;
    uint32_t leaf;
    const uint32_t* path;
    uint32_t* node;
  };

  const uint32_t* Signature(size_t job, uint32_t node) const {
    return signatures_ + (job * set_.signature_nodes() + node) * node_;
  }
  uint32_t* Root(size_t job) { return &roots_[job * node_]; }
  // The FORS roots or chain ends that make a public key.
  uint32_t* Part(size_t job, uint32_t i) { return &parts_[(job * set_.len() + i) * node_]; }
  slhdsa::Address<uint32_t> SigningLeaf(size_t job, uint32_t layer) const {
    return slhdsa::SigningLeaf(set_, jobs_[job].position.tree, jobs_[job].position.leaf, layer);
  }

  // Algorithm 11, lines 6 to 18, and Algorithm 17, lines 8 to 19.
  void ClimbToRoots(uint32_t height) {
    LaneQueue queue(pass_, Kernel::kTreeNode);
    for (uint32_t z = 0; z < height; ++z) {
      for (const Climb& climb : climbs_) {
        const uint32_t* sibling = climb.path + z * node_;
        const bool is_right = (climb.leaf >> z & 1) != 0;
        queue.Add({.key = climb.key,
                   .address = climb.tree.At(z + 1, climb.leaf >> (z + 1)),
                   .in = is_right ? sibling : climb.node,
                   .right = is_right ? climb.node : sibling,
                   .out = climb.node});
      }
      queue.Flush();
    }
    climbs_.clear();
  }

  void PublicKeys(Kernel kernel, uint32_t layer) {
    LaneQueue queue(pass_, kernel);
    for (size_t job = 0; job < jobs_.size(); ++job) {
      queue.Add({.key = &jobs_[job].key,
                 .address = SigningLeaf(job, layer),
                 .in = Part(job, 0),
                 .out = Root(job)});
    }
    queue.Flush();
  }

  // Algorithm 17 (fors_pkFromSig).
  void ForsPublicKeys() {
    LaneQueue leaves(pass_, Kernel::kForsLeaf);
    for (size_t job = 0; job < jobs_.size(); ++job) {
      const auto address = SigningLeaf(job, 0);
      for (uint32_t i = 0; i < set_.k; ++i) {
        const uint32_t index = slhdsa::ForsIndex(set_, jobs_[job].position.md.data(), i);
        const uint32_t* secret = Signature(job, set_.fors_node(i));
        leaves.Add({.key = &jobs_[job].key,
                    .address = address.At(0, index),
                    .in = secret,
                    .out = Part(job, i)});
        climbs_.push_back(
            {&jobs_[job].key, slhdsa::ForsAddress(address), index, secret + node_, Part(job, i)});
      }
    }
    leaves.Flush();
    ClimbToRoots(set_.a);
    PublicKeys(Kernel::kForsPublicKey, 0);
  }

  // Algorithm 11 (xmss_pkFromSig).
  void XmssRoots(uint32_t layer) {
    for (size_t job = 0; job < jobs_.size(); ++job) {
      const auto address = SigningLeaf(job, layer);
      const Digits digits = WotsDigits(set_, Root(job));
      for (uint32_t i = 0; i < set_.len(); ++i) {
        chains_.Add({.key = &jobs_[job].key,
                     .address = address.At(i, 0),
                     .pick = digits[i],
                     .in = Signature(job, set_.wots_node(layer) + i),
                     .out = Part(job, i)});
      }
      climbs_.push_back({&jobs_[job].key, slhdsa::XmssAddress(address), address.key_pair,
                         Signature(job, set_.path_node(layer)), Root(job)});
    }
    chains_.Flush();
    PublicKeys(Kernel::kWotsPublicKey, layer);
    ClimbToRoots(set_.hp);
  }

  const Pass pass_;
  const slhdsa::ParameterSet& set_ = pass_.set;
  const size_t node_ = pass_.node_words();
  std::span<const VerifyJob> jobs_;
  const uint32_t* signatures_;
  std::vector<uint32_t> roots_ = std::vector<uint32_t>(jobs_.size() * node_);
  std::vector<uint32_t> parts_ = std::vector<uint32_t>(jobs_.size() * set_.len() * node_);
  std::vector<Climb> climbs_;
  ChainSorter chains_{pass_, Kernel::kFinishChain};
};

}  // namespace

void VerifyBatch(Workplace& place, const engine::Batch& batch) {
  // The lanes change from batch to batch, so that a second look at a failure is not the same look.
  const Pass pass{place.kernels, *batch.set, batch.number % kMaxLanes};
  const size_t threads = place.pool.threads();
  const size_t group = std::min<size_t>(pass.lanes(), PiecesFor(batch.count, threads));
  const auto verify = [&](size_t piece) {
    const size_t first = piece * group;
    Verifier(pass, place.staging.verify_jobs.subspan(first, std::min(group, batch.count - first)),
             &place.data[first * batch.set->signature_bytes() / 4])
        .Run(&place.staging.receipts[first]);
  };
  place.pool.Run(place.priority, {{PiecesFor(batch.count, group), verify}});
}

}  // namespace canopy::cpu
