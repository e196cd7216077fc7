// The kernels at the two ends of a batch. They reach pinned host memory themselves: that is
// quicker for a small batch than a copy engine, and lets Release choose what leaves the device.
#include <cstdint>

#include "engine/job.h"
#include "gpu/kernels.h"
#include "gpu/pass.cuh"

namespace canopy::gpu {
namespace {

using engine::Verdict;

__global__ void Upload(const __grid_constant__ Work work) {
  const Copy& copy = work.uploads[blockIdx.y];
  const uint32_t threads = gridDim.x * blockDim.x;
  for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < copy.bytes / 16; i += threads) {
    static_cast<uint4*>(copy.to)[i] = static_cast<const uint4*>(copy.from)[i];
  }
}

// One item's result in one pass, as pairs of words.
class Result {
 public:
  __device__ Result(const Work& work, const Pass& pass, uint32_t item)
      : mask_(pass.mask()), pairs_in_node_(work.shape.n / 8) {
    const uint32_t tree_nodes = engine::CachedTreeNodes(work.shape);
    const bool signature = work.items == Items::kSignatures;
    const uint32_t nodes = signature ? work.shape.signature_nodes() : tree_nodes;
    const uint32_t skipped = work.items == Items::kRoots ? tree_nodes - 1 : 0;
    size_ = (nodes - skipped) * pairs_in_node_;
    pairs_ = reinterpret_cast<uint2*>(
                 pass.buffer(signature ? work.buffers.signatures : work.buffers.trees)) +
             (item * nodes + skipped) * pairs_in_node_;
  }

  __device__ uint32_t size() const { return size_; }
  __device__ uint2 operator[](uint32_t i) const {
    uint2 pair = pairs_[i];
    if (mask_ != 0 && i % pairs_in_node_ == 0) pair.x ^= mask_;
    return pair;
  }
  __device__ void Wipe(uint32_t i) const { pairs_[i] = {}; }

 private:
  uint2* pairs_;
  uint32_t mask_;
  uint32_t pairs_in_node_;
  uint32_t size_;
};

struct Findings {
  bool mismatch = false;
  bool bad_cache = false;
};

// Compares the roots that a pass found with those that are known: the cached ones, and PK.root.
__device__ void CheckRoots(const Work& work, const Pass& pass, uint32_t item, Findings& findings) {
  const slhdsa::Shape& shape = work.shape;
  const auto& job = pass.job<engine::SignJob>(item);
  const uint32_t words = shape.n / 4;
  const auto* roots = reinterpret_cast<const uint32_t*>(pass.buffer(work.buffers.messages)) +
                      (item * (shape.d + 1) + 1) * words;
  for (uint32_t i = threadIdx.x; i < shape.d * words; i += blockDim.x) {
    const uint32_t layer = i / words;
    const uint32_t word = i % words;
    const uint32_t found = roots[i] ^ (word == 0 ? pass.mask() : 0);
    if (layer + 1 == shape.d) findings.mismatch |= found != job.key.root.words[word];
    if (layer < pass.BuiltLayers(job)) continue;
    const auto* cached = reinterpret_cast<const uint32_t*>(pass.CachedTree(job, layer));
    findings.mismatch |= cached == nullptr;
    findings.bad_cache |= cached != nullptr && found != cached[shape.leaves() * words + word];
  }
}

// A cached tree goes to an address from the job records, where the host cannot check it. So they
// must name the same place, and be this batch's and not an earlier one's.
__device__ bool MayStoreInCache(const Work& work, const Pass& first, const Pass& last) {
  const auto& sent = *static_cast<const engine::TreeJob*>(work.uploads[0].from);
  return first.tree_job(0).destination == last.tree_job(0).destination &&
         first.tree_job(0).stamp == sent.stamp;
}

__device__ void WipeJob(const Work& work, const Pass& pass, uint32_t item) {
  if (work.items == Items::kSignatures) {
    auto& job = pass.job<engine::SignJob>(item);
    job.key.secret = {};
    job.cached = {};  // Its addresses must not be followed in a later batch.
  } else if (work.items == Items::kRoots || item == 0) {
    pass.tree_job(item).key.secret = {};
  }
}

// A block takes one item. It checks it, hands it over only if it is good, and writes its receipt.
__global__ void __launch_bounds__(kMaxReleaseBlock) Release(const __grid_constant__ Work work) {
  __shared__ uint32_t checksum;
  const uint32_t item = blockIdx.x;
  const Pass first(work, 0);
  const Pass last(work, work.passes - 1);
  const Result sent(work, first, item);
  const Result checked(work, last, item);

  Findings findings;
  if (threadIdx.x == 0) {
    checksum = 0;
    findings.mismatch = first.stamp(item) != last.stamp(item) ||
                        (work.items == Items::kCachedTrees && !MayStoreInCache(work, first, last));
  }
  if (work.items == Items::kSignatures) {
    for (uint32_t pass = 0; pass < work.passes; ++pass) {
      CheckRoots(work, Pass(work, pass), item, findings);
    }
  }
  uint32_t sum = 0;
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < sent.size(); i += blockDim.x) {
    const uint2 ours = sent[i];
    const uint2 theirs = checked[i];
    findings.mismatch |= ((ours.x ^ theirs.x) | (ours.y ^ theirs.y)) != 0;
    sum += engine::ChecksumTerm(theirs.x, 2 * i) + engine::ChecksumTerm(theirs.y, 2 * i + 1);
  }
  Verdict verdict = __syncthreads_or(findings.mismatch) != 0 ? Verdict::kMismatch : Verdict::kGood;
  if (__syncthreads_or(findings.bad_cache) != 0) verdict = Verdict::kBadCache;

  if (verdict == Verdict::kGood) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a job record holds addresses as numbers.
    auto* destination = reinterpret_cast<uint2*>(work.items == Items::kCachedTrees
                                                     ? first.tree_job(0).destination
                                                     : reinterpret_cast<uint64_t>(work.data));
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < sent.size(); i += blockDim.x) {
      destination[size_t{item} * sent.size() + i] = sent[i];
    }
    for (uint32_t lanes = kWarp / 2; lanes > 0; lanes /= 2) {
      sum += __shfl_xor_sync(kWholeWarp, sum, static_cast<int>(lanes));
    }
    if (threadIdx.x % kWarp == 0) atomicAdd(&checksum, sum);
  } else {
    // A faulty signature is as secret as the key.
    for (uint32_t i = threadIdx.x; i < sent.size(); i += blockDim.x) {
      sent.Wipe(i);
      checked.Wipe(i);
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    work.receipts[item] = {.stamp = first.stamp(item), .checksum = checksum, .verdict = verdict};
  }
  if (threadIdx.x < work.passes) WipeJob(work, Pass(work, threadIdx.x), item);
}

}  // namespace

Kernel UploadKernel() { return Upload; }
Kernel ReleaseKernel() { return Release; }

}  // namespace canopy::gpu
