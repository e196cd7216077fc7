// Puts a plan's kernels on a CUDA stream.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/backend.h"
#include "gpu/cuda.h"
#include "gpu/plan.h"

namespace canopy::gpu {

// Each stream has one for each operation.
class Launcher {
 public:
  virtual ~Launcher() = default;
  // Does not wait for the kernels. The plan before must have finished.
  virtual absl::Status Submit(const Plan& plan, cudaStream_t stream) = 0;
};

// `first` has the stages that all the launcher's plans will have.
using LauncherFactory = std::function<absl::StatusOr<std::unique_ptr<Launcher>>(
    const Plan& first, engine::Priority priority)>;

// Instantiates one graph, and from then on only updates the nodes whose launches have changed.
absl::StatusOr<std::unique_ptr<Launcher>> MakeGraphLauncher(const Plan& first,
                                                            engine::Priority priority);

// A call for each launch, for timing the graph against and each kernel alone.
absl::Status LaunchPlainly(std::span<const Launch> launches, cudaStream_t stream);

}  // namespace canopy::gpu
