// Faults in the GPU's memory and launches, made by a launcher that only this test has.
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <random>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "gpu/device.h"
#include "tests/gpu/bad_lane.h"
#include "tests/gpu/needs_gpu.h"
#include "tests/support/decorators.h"
#include "tests/support/fault_campaign.h"
#include "tests/support/must.h"
#include "tests/support/signing.h"

namespace canopy::test {
namespace {

using gpu::Launch;
using gpu::Plan;
using gpu::Stage;

// While it is set, it launches each plan in place of the graph.
using Meddler = std::function<absl::Status(Plan plan, cudaStream_t stream)>;

class MeddledLauncher final : public gpu::Launcher {
 public:
  MeddledLauncher(const Meddler& meddler, std::unique_ptr<Launcher> graph)
      : meddler_(meddler), graph_(std::move(graph)) {}
  absl::Status Submit(const Plan& plan, cudaStream_t stream) override {
    return meddler_ ? meddler_(plan, stream) : graph_->Submit(plan, stream);
  }

 private:
  const Meddler& meddler_;
  std::unique_ptr<Launcher> graph_;
};

std::unique_ptr<engine::Backend> MeddledDevice(const Meddler& meddler) {
  return Must(gpu::Device::Open({}, [&meddler](const Plan& first, engine::Priority priority) {
    return std::make_unique<MeddledLauncher>(meddler, Must(MakeGraphLauncher(first, priority)));
  }));
}

void Flip(uint8_t* address, uint32_t bit) {
  uint8_t byte = 0;
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  ASSERT_EQ(cudaMemcpy(&byte, address, 1, cudaMemcpyDeviceToHost), cudaSuccess);
  byte ^= 1U << bit;
  ASSERT_EQ(cudaMemcpy(address, &byte, 1, cudaMemcpyHostToDevice), cudaSuccess);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
}

// Nodes in a pass's memory, as they are after the last launch of a stage.
struct Spot {
  Stage stage;
  uint32_t buffer;
  uint32_t first;
  uint32_t count;
};

Spot ChooseSpot(Target target, const gpu::Work& work, std::mt19937_64& random) {
  const slhdsa::Shape& shape = work.shape;
  const gpu::Buffers& buffers = work.buffers;
  const uint32_t trees = work.count * work.built;
  const uint32_t tree = random() % trees * engine::CachedTreeNodes(shape);
  const uint32_t signature = random() % work.count * shape.signature_nodes();
  const bool either = random() % 2 == 0;
  if (target == Target::kLeaf) return {Stage::kTreeLeaves, buffers.trees, tree, shape.leaves()};
  if (work.items != gpu::Items::kSignatures) {  // Only leaves and roots reach memory.
    return {Stage::kTreeNodes, buffers.trees, tree, shape.leaves() + 1};
  }
  switch (target) {
    case Target::kChainValue:
      return {Stage::kTreeChains, either ? buffers.ends : buffers.kept, 0,
              trees * shape.len() * (either ? shape.leaves() : slhdsa::kW)};
    case Target::kInnerNode:
      if (either) {
        return {Stage::kTreeNodes, buffers.signatures,
                signature + shape.path_node(random() % shape.d), shape.hp};
      }
      return {Stage::kForsLeaves, buffers.fors[0], 0,
              work.count * shape.k << (shape.a - work.subtree_height)};
    case Target::kRoot:
      if (either) return {Stage::kForsNodes, buffers.fors[2], 0, work.count * shape.k};
      return {Stage::kForsKey, buffers.messages, 0, work.count * (shape.d + 1)};
    default:
      if (either)
        return {Stage::kForsLeaves, buffers.signatures,
                signature + shape.fors_node(random() % shape.k), 1};
      return {Stage::kForsLeaves, buffers.fors[0], 0,
              work.count * shape.k << (shape.a - work.subtree_height)};
  }
}

absl::Status LaunchWithFlip(Plan plan, cudaStream_t stream, Target target,
                            std::mt19937_64& random) {
  const gpu::Work work = plan.front().work;
  const Spot spot = ChooseSpot(target, work, random);
  auto* const rest =
      std::ranges::find(plan.rbegin(), plan.rend(), spot.stage, &Launch::stage).base();
  ABSL_RETURN_IF_ERROR(LaunchPlainly(Plan(plan.begin(), rest), stream));
  Flip(work.memory + random() % work.passes * work.pass_bytes + spot.buffer +
           spot.first * work.shape.n + random() % (spot.count * work.shape.n),
       random() % 8);
  return LaunchPlainly(Plan(rest, plan.end()), stream);
}

class GpuInjector final : public FaultInjector {
 public:
  std::unique_ptr<engine::Backend> CreateBackend() override { return MeddledDevice(meddler_); }

  absl::StatusOr<bool> RunWithFault(engine::Stream& stream, const engine::Batch& batch,
                                    Target target, uint64_t seed) override {
    std::mt19937_64 random(seed);
    const bool possible = target != Target::kBadLane || batch.set->n == 16;
    meddler_ = [&](Plan plan, cudaStream_t cuda) {
      if (target == Target::kSkippedKernel) {
        auto* const skipped = plan.begin() + random() % plan.size();
        if (skipped->rows == 2 && random() % 2 == 0) {
          skipped->rows = 1;
        } else {
          plan.erase(skipped);
        }
      } else if (target != Target::kBadLane) {
        return LaunchWithFlip(plan, cuda, target, random);
      } else if (possible) {
        std::ranges::find(plan, Stage::kTreeChains, &Launch::stage)->kernel =
            TreeChainsWithBadLane(batch.set->family, seed);
      }
      return LaunchPlainly(plan, cuda);
    };
    const absl::Status ran = stream.Run(batch).status();
    meddler_ = nullptr;
    ABSL_RETURN_IF_ERROR(ran);
    return possible;
  }

  void FlipBit(uint64_t address, uint32_t bit) override {
    Flip(reinterpret_cast<uint8_t*>(address), bit);  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  Meddler meddler_;
};

using GpuFaultTest = NeedsGpu;

TEST_F(GpuFaultTest, NothingEscapesByDefault) {
  GpuInjector injector;
  const Campaign campaign{
      .faults = 10'000,
      .bad_lanes = 8,
      .sets = {"SHA2-128f", "SHA2-128f", "SHAKE-128f", "SHA2-192f", "SHA2-256f"}};
  const CampaignResult result = RunCampaign(injector, campaign);
  std::cout << result;
  ExpectNothingEscaped(result);
  EXPECT_EQ(result[Target::kBadLane].unanswered, campaign.bad_lanes);
}

TEST_F(GpuFaultTest, WrongSignaturesEscapeFromOnePass) {
  GpuInjector injector;
  const CampaignResult result = RunCampaign(injector, {.faults = 600, .bad_lanes = 1, .passes = 1});
  std::cout << result;
  for (const Target target : {Target::kChainValue, Target::kLeaf, Target::kInnerNode, Target::kRoot,
                              Target::kForsValue, Target::kSkippedKernel}) {
    EXPECT_GT(result[target].wrong, 0);
  }
}

TEST_F(GpuFaultTest, NoSecretStaysInDeviceOrPinnedMemory) {
  Meddler meddler;
  const auto engine = Must(engine::Engine::Create(
      MeddledDevice(meddler), {.cache_bytes = 0, .probe_interval = absl::Hours(1)}));
  gpu::Work work{};
  const auto fetch = [&](uint32_t pass) {
    ByteString memory(work.buffers.signatures);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(memory.data(), work.memory + pass * work.pass_bytes, memory.size(),
                         cudaMemcpyDeviceToHost),
              cudaSuccess);
    return memory;
  };
  std::mt19937_64 random(205);
  const KeyPtr key = MakeKey(*engine, Set("SHA2-192f"), random);
  const auto seed = std::span(key->private_key().secret.Expose().seed).first(8);
  const auto has_seed = [&](slhdsa::Bytes memory) {
    return !std::ranges::search(memory, seed).empty();
  };
  const auto has_chains = [&](slhdsa::Bytes memory) {
    return std::ranges::any_of(memory.first(work.buffers.messages).subspan(work.buffers.kept),
                               std::identity{});
  };
  meddler = [&](Plan plan, cudaStream_t stream) -> absl::Status {
    work = plan.front().work;
    auto* const wots = std::ranges::find(plan, Stage::kWots, &Launch::stage);
    ABSL_RETURN_IF_ERROR(LaunchPlainly(Plan(plan.begin(), wots), stream));
    EXPECT_TRUE(has_seed(fetch(1)) && has_chains(fetch(1)))
        << "the search must be able to find them";
    return LaunchPlainly(Plan(wots, plan.end()), stream);
  };
  Must(Sign(*engine, key, DigestOf(*key, {})));
  for (uint32_t pass = 0; pass < work.passes; ++pass) {
    EXPECT_FALSE(has_seed(fetch(pass)));
    EXPECT_FALSE(has_chains(fetch(pass)));
    EXPECT_FALSE(
        has_seed({static_cast<const uint8_t*>(work.uploads[pass].from), work.uploads[pass].bytes}));
  }
}

// A sticky error ends CUDA for the whole process, so this runs in one of its own.
TEST_F(GpuFaultTest, ACudaErrorTakesAnIdleEngineOut) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto crash = [] {
    Meddler meddler;
    auto device = MeddledDevice(meddler);
    const auto engine = Must(
        engine::Engine::Create(std::move(device), {.probe_interval = absl::Milliseconds(200)}));
    meddler = [](Plan plan, cudaStream_t stream) {
      plan.front().work.uploads[0].to = nullptr;
      return LaunchPlainly(plan, stream);
    };
    for (int i = 0; i < 200 && engine->health().ok(); ++i) absl::SleepFor(absl::Milliseconds(50));
    std::cerr << engine->health();
    std::_Exit(0);
  };
  EXPECT_EXIT(crash(), testing::ExitedWithCode(0), "UNAVAILABLE.*illegal memory access");
}

}  // namespace
}  // namespace canopy::test
