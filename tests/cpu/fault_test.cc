#include <gtest/gtest.h>

#include <iostream>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <tuple>

#include "absl/status/status_macros.h"
#include "loadtest/openssl_key.h"
#include "tests/cpu/spy.h"
#include "tests/support/decorators.h"
#include "tests/support/fault_campaign.h"
#include "tests/support/signing.h"

namespace canopy::test {
namespace {

using cpu::Call;
using cpu::Item;
using cpu::Kernel;

// The words of an item's results that are of the target's kind.
std::span<uint32_t> ValuesOf(Target target, const Call& call, const Item& item) {
  const slhdsa::ParameterSet& set = *call.set;
  const size_t node = set.n / 4;
  const std::span<uint32_t> out(item.out, node);
  switch (call.kernel) {
    case Kernel::kWotsLeaf:
      if (target == Target::kChainValue && item.kept != nullptr) {
        return {item.kept, node * set.len() * slhdsa::kW};
      }
      return target == Target::kLeaf ? out : out.first(0);
    case Kernel::kSecretChain:
    case Kernel::kFinishChain:
      return target == Target::kChainValue ? out : out.first(0);
    case Kernel::kForsSubtree:
      if (target != Target::kForsValue) return {};
      return item.kept != nullptr ? std::span(item.kept, node * (call.size + 1)) : out;
    case Kernel::kForsLeaf:
      return target == Target::kForsValue ? out : out.first(0);
    case Kernel::kTreeNode: {
      const bool in_xmss = item.address.type == static_cast<uint32_t>(slhdsa::AddressType::kTree);
      const bool is_root = item.address.chain_or_height == (in_xmss ? set.hp : set.a);
      return target == (is_root ? Target::kRoot : Target::kInnerNode) ? out : out.first(0);
    }
    case Kernel::kWotsPublicKey:
      return target == Target::kLeaf ? out : out.first(0);
    case Kernel::kForsPublicKey:
      return target == Target::kRoot ? out : out.first(0);
  }
  return {};
}

// Damages what the kernels write. The backend itself has no code for this.
class CpuInjector final : public FaultInjector {
 public:
  std::unique_ptr<engine::Backend> CreateBackend() override {
    return SpiedBackend(
        [this](const cpu::Kernels& kernels, const Call& call) { Run(kernels, call); });
  }

  absl::StatusOr<bool> RunWithFault(engine::Stream& stream, const engine::Batch& batch,
                                    Target target, uint64_t seed) override {
    // The last batch of this kind tells how many items there are to choose among.
    uint64_t& items = items_[{batch.operation, batch.set, batch.count * batch.passes, target}];
    std::mt19937_64 random(seed);
    fault_ = {.target = target, .item = random() % std::max<uint64_t>(items, 1), .bit = random()};
    const absl::Status ran = stream.Run(batch).status();
    const Fault fault = *std::exchange(fault_, std::nullopt);
    items = fault.seen;
    ABSL_RETURN_IF_ERROR(ran);
    return fault.struck;
  }

  void FlipBit(uint64_t address, uint32_t bit) override {
    *reinterpret_cast<uint8_t*>(address) ^= 1U << bit;  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  struct Fault {
    Target target;
    uint64_t item;
    uint64_t bit;  // Also picks the lane, or the kernel and pass.
    uint64_t seen = 0;
    bool struck = false;
  };

  void Run(const cpu::Kernels& kernels, const Call& call) {
    const bool skip = fault_ && Skips(*fault_, call);
    if (!skip) kernels.run(call);
    if (!fault_) return;
    Fault& fault = *fault_;
    const std::scoped_lock lock(mutex_);
    fault.struck |= skip;
    const uint32_t lanes = cpu::LaneCount(call.set->family, kernels.register_bytes);
    for (uint32_t i = 0; i < call.count; ++i) {
      std::span<uint32_t> values = ValuesOf(fault.target, call, call.items[i]);
      if (fault.target == Target::kBadLane && LaneOf(kernels, call, i) == fault.bit % lanes) {
        values = {call.items[i].out, call.set->n / 4};
      } else if (values.empty() || fault.seen++ != fault.item) {
        continue;
      }
      values[fault.bit / 32 % values.size()] ^= 1U << fault.bit % 32;
      fault.struck = true;
    }
  }

  static bool Skips(const Fault& fault, const Call& call) {
    const uint64_t spared_pass = fault.bit / 8 % 3;  // There is no pass 2.
    return fault.target == Target::kSkippedKernel &&
           fault.bit % 8 == static_cast<uint64_t>(call.kernel) && call.first_lane != spared_pass;
  }

  std::map<std::tuple<engine::Operation, const void*, uint32_t, Target>, uint64_t> items_;
  std::optional<Fault> fault_;
  std::mutex mutex_;
};

TEST(FaultCampaign, NothingEscapesByDefault) {
  Campaign campaign{.faults = 1000};
  campaign.sets.assign(14, "SHA2-128f");  // The cheapest.
  campaign.sets.insert(campaign.sets.end(), {"SHA2-192f", "SHAKE-128f"});
  CpuInjector injector;
  const CampaignResult result = RunCampaign(injector, campaign);
  std::cout << result;
  ExpectNothingEscaped(result);
  EXPECT_EQ(result.total().injected, 1000);
  EXPECT_EQ(result[Target::kBadLane].unanswered, campaign.bad_lanes);
}

TEST(FaultCampaign, WrongSignaturesEscapeFromOnePass) {
  CpuInjector injector;
  const CampaignResult result = RunCampaign(injector, {.faults = 120, .bad_lanes = 1, .passes = 1});
  std::cout << result;
  for (const Target target :
       {Target::kLeaf, Target::kInnerNode, Target::kRoot, Target::kForsValue}) {
    EXPECT_GT(result[target].wrong, 0);
  }
  // These checks do not depend on a second pass of the signature.
  for (const Target target : {Target::kCacheBuild, Target::kCachedTree, Target::kOutput}) {
    EXPECT_EQ(result[target].wrong, 0);
  }
}

// An engine whose next batch has a fault of the armed kind.
class OtherOperationsTest : public testing::Test {
 protected:
  void Arm(uint64_t trial) {
    armed_ = std::array{Target::kLeaf, Target::kInnerNode, Target::kRoot}[trial % 3];
  }
  void RunCleanBatches() {
    for (int i = 0; i < 8; ++i) Must(engine_->GenerateKeys(set_, 1));
  }
  absl::StatusOr<absl::Duration> Run(engine::Stream& stream, const engine::Batch& batch) {
    if (!armed_) return stream.Run(batch);
    const Target target = *std::exchange(armed_, std::nullopt);
    struck_ += Must(injector_.RunWithFault(stream, batch, target, random_())) ? 1 : 0;
    return absl::ZeroDuration();
  }

  const slhdsa::ParameterSet& set_ = Set("SHA2-128f");
  std::mt19937_64 random_{1};
  std::optional<Target> armed_;
  int struck_ = 0;
  CpuInjector injector_;
  Recorder recorder_;
  std::unique_ptr<engine::Engine> engine_ = Must(engine::Engine::Create(
      std::make_unique<HookedBackend>(
          injector_.CreateBackend(),
          HookedBackend::Hooks{.run = std::bind_front(&OtherOperationsTest::Run, this)}),
      {.cache_bytes = 0, .observer = &recorder_, .probe_interval = absl::Hours(1)}));
};

TEST_F(OtherOperationsTest, AFaultMakesNoWrongRootAndRefusesNoSoundKey) {
  for (uint64_t trial = 0; trial < 30; ++trial) {
    Arm(trial);
    slhdsa::PrivateKey key = std::move(Must(engine_->GenerateKeys(set_, 1)).front());
    const slhdsa::SecretBytes raw = key.Raw();
    const auto openssl = Must(loadtest::OpenSslKey::Generate(set_, std::span(raw).first(48)));
    EXPECT_TRUE(Must(openssl.private_key()).Raw() == raw);
    RunCleanBatches();
    Arm(trial);
    EXPECT_NO_THROW(Load(*engine_, std::move(key)));
    RunCleanBatches();
  }
  EXPECT_EQ(struck_, 60);
  EXPECT_EQ(recorder_.faults(), 60);
}

TEST_F(OtherOperationsTest, AFaultChangesNoVerdict) {
  const KeyPtr key = MakeKey(*engine_, set_, random_);
  const ByteString text = RandomBytes(random_, 32);
  const ByteString good = OpenSslSignature(*key, text);
  ByteString bad = good;
  bad.back() ^= 1;
  for (uint64_t trial = 0; trial < 60; ++trial) {
    Arm(trial);
    const bool valid = trial % 2 == 0;
    EXPECT_EQ(Must(Verify(*engine_, key->public_key(), Must(slhdsa::Message::Pure(text, {})),
                          valid ? good : bad)),
              valid);
    RunCleanBatches();
  }
  EXPECT_EQ(struck_, 60);
  EXPECT_EQ(recorder_.faults(), 30);
}

}  // namespace
}  // namespace canopy::test
