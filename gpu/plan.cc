#include "gpu/plan.h"

#include <algorithm>
#include <bit>

namespace canopy::gpu {
namespace {

using engine::Operation;

constexpr uint32_t kMaxItems = 8192;
constexpr uint32_t kUploadBlocks = 64;  // They keep more bytes in flight than PCIe needs.

constexpr uint32_t DivideUp(size_t count, size_t size) {
  return static_cast<uint32_t>((count + size - 1) / size);
}

size_t JobBytes(Operation operation) {
  if (operation == Operation::kSign) return sizeof(engine::SignJob);
  return operation == Operation::kVerify ? sizeof(engine::VerifyJob) : sizeof(engine::TreeJob);
}

// FORS trees are reduced in three steps: in registers, then twice in shared memory. These are the
// heights of the nodes that the steps give.
std::array<uint32_t, 3> ForsHeights(const slhdsa::Shape& shape, uint32_t subtree_height) {
  return {subtree_height, (subtree_height + shape.a) / 2, shape.a};
}

struct Layout {
  Buffers buffers;
  size_t bytes;
};

Layout LayOut(Operation operation, const slhdsa::Shape& shape, size_t count, uint32_t built,
              uint32_t subtree_height) {
  Layout layout{.bytes = count * JobBytes(operation)};
  const auto take = [&](size_t nodes_per_item) {
    const size_t start = size_t{16} * DivideUp(layout.bytes, 16);
    layout.bytes = start + count * nodes_per_item * shape.n;
    return static_cast<uint32_t>(start);
  };
  Buffers& buffers = layout.buffers;
  if (operation != Operation::kVerify) {
    buffers.ends = take(built * shape.len() * shape.leaves());
    buffers.trees = take(built * engine::CachedTreeNodes(shape));
  }
  if (operation == Operation::kSign) {
    buffers.kept = take(built * shape.len() * slhdsa::kW);
    buffers.messages = take(shape.d + 1);
    std::ranges::transform(ForsHeights(shape, subtree_height), buffers.fors.begin(),
                           [&](uint32_t height) { return take(shape.k << (shape.a - height)); });
  }
  if (operation == Operation::kSign || operation == Operation::kVerify) {
    buffers.signatures = take(shape.signature_nodes());
  }
  return layout;
}

class Planner {
 public:
  Planner(const PlanTarget& target, const Policy& policy, const engine::Batch& batch)
      : target_(target),
        policy_(policy),
        batch_(batch),
        shape_(*batch.set),
        kernels_(KernelsFor(*batch.set)) {
    constexpr std::array<Items, 4> kItems = {Items::kSignatures, Items::kVerdicts, Items::kRoots,
                                             Items::kCachedTrees};
    const bool signs = batch.operation == Operation::kSign;
    // In a small batch, WOTS_Sign's chains would be a wait with the chip idle. TREE_Sign has room
    // to run them in full beside its own.
    const bool keep_cached = signs && policy.keep_chains && batch.count * batch.passes <= 16;
    uint32_t built = 1;
    if (signs) built = keep_cached ? shape_.d : BuiltLayers();
    work_ = {.shape = shape_,
             .items = kItems[static_cast<size_t>(batch.operation)],
             .count = batch.count,
             .passes = batch.passes,
             .built = built,
             .one = 1,
             .memory = target.device_memory,
             .pass_bytes = target.sizes.pass_bytes,
             .data = target.staging.data.data(),
             .receipts = target.staging.receipts.data(),
             .keep_chains = signs && policy.keep_chains,
             .keep_cached_chains = keep_cached,
             .sort_chains = policy.sort_chains,
             .pad_nodes = policy.pad_nodes};
    work_.subtree_height = SubtreeHeight();
    work_.buffers = LayOutWith(work_.subtree_height).buffers;
  }

  Plan Finish() && {
    AddUpload();
    if (batch_.operation == Operation::kVerify) {
      AddVerify();
      return std::move(plan_);
    }
    AddTrees();
    if (batch_.operation == Operation::kSign) {
      AddFors();
      AddWots();
    }
    AddRelease();
    return std::move(plan_);
  }

 private:
  // The most layers that any of the signatures has below its cache.
  uint32_t BuiltLayers() const {
    uint64_t cached = std::min(engine::kMaxCachedLayers, shape_.d - 1);
    for (const engine::SignJob& job : target_.staging.sign_jobs[0].first(batch_.count)) {
      cached = std::min(cached, job.cached.layers);
    }
    return shape_.d - static_cast<uint32_t>(cached);
  }

  Layout LayOutWith(uint32_t subtree_height) const {
    return LayOut(batch_.operation, shape_, batch_.count, work_.built, subtree_height);
  }

  // Whether so many threads in each pass give every SM `wanted` of them.
  bool Fills(size_t threads, size_t wanted) const {
    return threads * batch_.passes >= wanted * target_.multiprocessors;
  }

  uint32_t SubtreeHeight() const {
    const size_t leaves = size_t{batch_.count} * shape_.k << shape_.a;
    uint32_t height = kMaxSubtreeHeight;
    while (height > 0 && !Fills(leaves >> height, policy_.fors_threads) &&
           LayOutWith(height - 1).bytes <= target_.sizes.pass_bytes) {
      --height;
    }
    return height;
  }

  // The fewest that give enough threads, of those that leave under 2% of them without a chain.
  uint32_t LanesPerLeaf(size_t leaves) const {
    const uint32_t len = shape_.len();
    for (uint32_t lanes = 1; lanes < len; ++lanes) {
      const bool even = 50 * (lanes * DivideUp(len, lanes) - len) < len;
      if (even && Fills(leaves * lanes, policy_.tree_threads)) return lanes;
    }
    return len;
  }

  // A block's warps share four schedulers, so while SMs stand idle it should have no more.
  uint32_t Block(size_t threads, uint32_t tuned) const {
    return Fills(threads, 2 * tuned) ? tuned : std::min(tuned, 4 * kWarp);
  }

  void Add(Stage stage, Kernel kernel, size_t threads, uint32_t block) {
    plan_.push_back({stage, kernel, DivideUp(threads, block), batch_.passes, block, work_});
  }

  void AddUpload() {
    const engine::Staging& staging = target_.staging;
    const uint32_t jobs = batch_.operation == Operation::kCache ? 1 : batch_.count;
    const auto job_bytes = static_cast<uint32_t>(jobs * JobBytes(batch_.operation));
    for (uint32_t pass = 0; pass < batch_.passes; ++pass) {
      // Every kind of job record starts at the same place.
      work_.uploads[pass] = {staging.sign_jobs[pass].data(), work_.memory + pass * work_.pass_bytes,
                             job_bytes};
    }
    const uint32_t threads = job_bytes / 16;
    Add(Stage::kUpload, UploadKernel(), std::min(threads, kUploadBlocks * kMaxBlock), kMaxBlock);
  }

  void AddReduce(Stage stage, const Levels& levels, uint32_t tree_height) {
    work_.levels = levels;
    const size_t pairs = size_t{levels.trees} << (tree_height - levels.from - 1);
    Add(stage, kernels_.reduce_trees, pairs,
        std::max(Block(pairs, policy_.node_block), 1U << (levels.to - levels.from - 1)));
  }

  void AddTrees() {
    const size_t leaves = size_t{batch_.count} * work_.built << shape_.hp;
    work_.lanes_per_leaf = LanesPerLeaf(leaves);
    const size_t lanes = leaves * work_.lanes_per_leaf;
    Add(Stage::kTreeChains, kernels_.tree_chains[policy_.tree_ptx], lanes,
        Block(lanes, policy_.tree_block));
    Add(Stage::kTreeLeaves, kernels_.tree_leaves, leaves, Block(leaves, policy_.tree_block));
    const uint32_t trees = batch_.count * (batch_.operation == Operation::kSign ? shape_.d : 1);
    AddReduce(Stage::kTreeNodes, {.trees = trees, .to = shape_.hp}, shape_.hp);
  }

  void AddFors() {
    const uint32_t trees = batch_.count * shape_.k;
    const std::array<uint32_t, 3> heights = ForsHeights(shape_, work_.subtree_height);
    const size_t subtrees = size_t{trees} << (shape_.a - heights[0]);
    Add(Stage::kForsLeaves, kernels_.fors_leaves[policy_.fors_ptx], subtrees,
        Block(subtrees, policy_.fors_block));
    for (size_t step = 1; step < heights.size(); ++step) {
      AddReduce(Stage::kForsNodes,
                {.fors = true,
                 .trees = trees,
                 .from = heights[step - 1],
                 .to = heights[step],
                 .input = work_.buffers.fors[step - 1],
                 .output = work_.buffers.fors[step]},
                shape_.a);
    }
    Add(Stage::kForsKey, kernels_.fors_key, batch_.count, kWarp);
  }

  // More layers in a block sort better; fewer spread a small batch over more SMs.
  void AddWots() {
    constexpr uint32_t kBlock = 128;
    const uint32_t blocks_each =
        std::clamp(target_.multiprocessors / (batch_.count * batch_.passes), 1U, shape_.d);
    work_.wots_layers = DivideUp(shape_.d, blocks_each);
    Add(Stage::kWots, kernels_.wots_sign[policy_.wots_ptx],
        size_t{batch_.count} * DivideUp(shape_.d, work_.wots_layers) * kBlock, kBlock);
  }

  void AddVerify() {
    Add(Stage::kCopySignatures, nullptr, 1, 1);
    uint32_t& group = work_.verify_group;
    group = kMaxVerifyGroup;
    while (group > 1 && !Fills(batch_.count / group * kMaxBlock, policy_.verify_threads)) {
      group /= 2;
    }
    Add(Stage::kVerify, kernels_.verify, DivideUp(batch_.count, group) * kMaxBlock, kMaxBlock);
  }

  // A large block copies a lone signature sooner. But blocks wait for PCIe, and many large ones
  // would keep other batches off the SMs meanwhile.
  void AddRelease() {
    uint32_t block = kWarp;
    if (batch_.operation == Operation::kSign) {
      block = std::clamp(std::bit_floor(4 * kMaxReleaseBlock / batch_.count), 2 * kWarp,
                         kMaxReleaseBlock);
    }
    Add(Stage::kRelease, ReleaseKernel(), size_t{batch_.count} * block, block);
    plan_.back().rows = 1;
  }

  const PlanTarget& target_;
  const Policy& policy_;
  const engine::Batch& batch_;
  const slhdsa::Shape& shape_;
  const Kernels kernels_;
  Work work_;
  Plan plan_;
};

}  // namespace

StreamSizes SizeStreams(uint32_t multiprocessors) {
  const size_t mebibytes = size_t{std::max(multiprocessors, 16U)} << 20;
  return {.pass_bytes = mebibytes,
          .job_bytes = kMaxItems * sizeof(engine::TreeJob),
          .data_bytes = mebibytes / 4,
          .items = kMaxItems};
}

uint32_t Capacity(const StreamSizes& sizes, Operation operation, const slhdsa::Shape& shape) {
  // Alignment adds no more to many items than to each one alone.
  const uint32_t built = operation == Operation::kSign ? shape.d : 1;
  const size_t device_bytes = LayOut(operation, shape, 1, built, kMaxSubtreeHeight).bytes;
  const bool signatures = operation == Operation::kSign || operation == Operation::kVerify;
  return static_cast<uint32_t>(std::min(
      {sizes.pass_bytes / device_bytes, sizes.job_bytes / JobBytes(operation),
       sizes.data_bytes / (signatures ? shape.signature_bytes() : shape.n), size_t{sizes.items}}));
}

Plan MakePlan(const PlanTarget& target, const Policy& policy, const engine::Batch& batch) {
  return Planner(target, policy, batch).Finish();
}

}  // namespace canopy::gpu
