// A GPU engine with its insides within reach, for the tuner and canopy-bench. No CUDA headers.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "engine/engine.h"
#include "gpu/gpu_backend.h"
#include "gpu/policy.h"
#include "gpu/stage.h"

namespace canopy::gpu {

class Device;

enum class Launching : uint8_t {
  kGraph,  // As in service.
  kPlain,  // A call for each kernel.
  kTimed,  // The same, with each kernel timed.
};

struct StageTimes {
  std::array<absl::Duration, kStages> stages;

  // From stage `first` to stage `last`.
  absl::Duration Sum(Stage first, Stage last) const;
};

// Change its settings only while the engine has no work, cache building included.
class Rig {
 public:
  static absl::StatusOr<std::unique_ptr<Rig>> Open(const Options& options,
                                                   engine::Options engine_options);
  ~Rig();

  engine::Engine& engine() { return *engine_; }
  const Card& card() const;
  const Policy& policy(const slhdsa::ParameterSet& set) const;
  void set_policy(const slhdsa::ParameterSet& set, const Policy& policy);
  void set_launching(Launching launching) { launching_ = launching; }

  // Whether the card's limits on threads, registers and shared memory leave each SM enough warps
  // of the policy's blocks to hide the latency of an instruction.
  absl::StatusOr<bool> Fits(const slhdsa::ParameterSet& set, const Policy& policy) const;

  // The least time of each stage over some runs of `work`, which calls engine() on this thread.
  absl::StatusOr<StageTimes> TimeStages(absl::FunctionRef<absl::Status()> work);

 private:
  class SwitchedLauncher;
  Rig() = default;

  Launching launching_ = Launching::kGraph;
  StageTimes times_{};
  Device* device_ = nullptr;  // The engine owns it.
  std::unique_ptr<engine::Engine> engine_;
};

}  // namespace canopy::gpu
