// Injects faults, one to a request, into an engine with default settings, and counts what gets out.
// What is the same for every backend is done here; the rest is a FaultInjector's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ostream>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend.h"

namespace canopy::test {

enum class Target : uint8_t {
  // A FaultInjector's. The first five are a single flipped bit, in either pass.
  kChainValue,
  kLeaf,
  kInnerNode,
  kRoot,
  kForsValue,
  kSkippedKernel,  // In one pass or in both.
  // The campaign's own, again single bits but for the count.
  kCacheBuild,  // A kLeaf, kInnerNode or kRoot in a kCache batch.
  kCachedTree,
  kJobRecord,
  kKeyMaterial,
  kOutput,
  kBatchCount,
  // A FaultInjector's: every hash in one lane is wrong, in every batch until the engine gives up.
  kBadLane,
};
inline constexpr size_t kTargets = static_cast<size_t>(Target::kBadLane) + 1;

class FaultInjector {
 public:
  virtual ~FaultInjector() = default;

  // A backend that this can strike. The one before it has been destroyed.
  virtual std::unique_ptr<engine::Backend> CreateBackend() = 0;
  // Runs a batch on one of that backend's own streams, with a fault that `seed` places. Returns
  // whether the fault happened; if not, the trial is not counted. No other batch is running.
  virtual absl::StatusOr<bool> RunWithFault(engine::Stream& stream, const engine::Batch& batch,
                                            Target target, uint64_t seed) = 0;
  // Flips one bit of the byte at `address`, in the backend's Memory.
  virtual void FlipBit(uint64_t address, uint32_t bit) = 0;
};

struct Campaign {
  int faults;
  int bad_lanes = 4;  // How many of the faults. Each costs a new engine.
  uint32_t passes = engine::kMaxPasses;
  std::vector<std::string_view> sets = {"SHA2-128f"};  // Each trial picks one of these.
};

struct Tally {
  int injected = 0;
  int detected = 0;    // The engine reported a fault. Others hit bits that nothing read.
  int wrong = 0;       // A signature was released that is not OpenSSL's.
  int unanswered = 0;  // The engine went out of service; a new one then took the request.
};

struct CampaignResult {
  std::array<Tally, kTargets> by_target;

  const Tally& operator[](Target target) const { return by_target[static_cast<size_t>(target)]; }
  Tally total() const;
};
std::ostream& operator<<(std::ostream& out, const CampaignResult& result);

CampaignResult RunCampaign(FaultInjector& injector, const Campaign& campaign);

// Fails the test unless every target was hit and noticed, nothing wrong was released, and only a
// bad lane took an engine out.
void ExpectNothingEscaped(const CampaignResult& result);

}  // namespace canopy::test
