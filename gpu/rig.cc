#include "gpu/rig.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "gpu/cuda.h"
#include "gpu/device.h"
#include "gpu/launcher.h"

namespace canopy::gpu {

class Rig::SwitchedLauncher final : public Launcher {
 public:
  SwitchedLauncher(Rig& rig, std::unique_ptr<Launcher> graph)
      : rig_(rig), graph_(std::move(graph)) {}

  absl::Status Submit(const Plan& plan, cudaStream_t stream) override {
    if (rig_.launching_ == Launching::kGraph) return graph_->Submit(plan, stream);
    if (rig_.launching_ == Launching::kTimed) return SubmitTimed(plan, stream);
    for (const Launch& launch : plan) ABSL_RETURN_IF_ERROR(LaunchAlone(launch, stream));
    return absl::OkStatus();
  }

 private:
  absl::Status SubmitTimed(const Plan& plan, cudaStream_t stream) {
    while (marks_.size() <= plan.size()) {
      cudaEvent_t mark = nullptr;
      CUDA_RETURN_IF_ERROR(cudaEventCreate, &mark);
      marks_.emplace_back(mark);
    }
    CUDA_RETURN_IF_ERROR(cudaEventRecord, marks_[0].get(), stream);
    for (size_t i = 0; i < plan.size(); ++i) {
      ABSL_RETURN_IF_ERROR(LaunchAlone(plan[i], stream));
      CUDA_RETURN_IF_ERROR(cudaEventRecord, marks_[i + 1].get(), stream);
    }
    CUDA_RETURN_IF_ERROR(cudaStreamSynchronize, stream);
    for (size_t i = 0; i < plan.size(); ++i) {
      float milliseconds = 0;
      CUDA_RETURN_IF_ERROR(cudaEventElapsedTime, &milliseconds, marks_[i].get(),
                           marks_[i + 1].get());
      rig_.times_.stages[static_cast<size_t>(plan[i].stage)] += absl::Milliseconds(milliseconds);
    }
    return absl::OkStatus();
  }

  Rig& rig_;
  std::unique_ptr<Launcher> graph_;
  std::vector<Event> marks_;
};

absl::Duration StageTimes::Sum(Stage first, Stage last) const {
  return std::reduce(stages.begin() + static_cast<int>(first),
                     stages.begin() + static_cast<int>(last) + 1);
}

absl::StatusOr<std::unique_ptr<Rig>> Rig::Open(const Options& options,
                                               engine::Options engine_options) {
  std::unique_ptr<Rig> rig(new Rig);
  const auto launchers =
      [rig = rig.get()](const Plan& first,
                        engine::Priority priority) -> absl::StatusOr<std::unique_ptr<Launcher>> {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Launcher> graph, MakeGraphLauncher(first, priority));
    return std::make_unique<SwitchedLauncher>(*rig, std::move(graph));
  };
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Device> device, Device::Open(options, launchers));
  rig->device_ = device.get();
  engine_options.probe_interval = absl::Hours(24);  // A probe would count as the work's.
  ABSL_ASSIGN_OR_RETURN(rig->engine_, engine::Engine::Create(std::move(device), engine_options));
  return rig;
}

Rig::~Rig() = default;

const Card& Rig::card() const { return device_->card(); }
const Policy& Rig::policy(const slhdsa::ParameterSet& set) const { return device_->policy(set); }
void Rig::set_policy(const slhdsa::ParameterSet& set, const Policy& policy) {
  device_->set_policy(set, policy);
}

absl::StatusOr<bool> Rig::Fits(const slhdsa::ParameterSet& set, const Policy& policy) const {
  constexpr uint32_t kFewestThreads = 12 * kWarp;  // Three warps for each of an SM's schedulers.
  ABSL_RETURN_IF_ERROR(device_->Select());
  const Kernels kernels = KernelsFor(set);
  for (const auto& [kernel, block] :
       {std::pair(kernels.tree_chains[policy.tree_ptx], policy.tree_block),
        std::pair(kernels.fors_leaves[policy.fors_ptx], policy.fors_block),
        std::pair(kernels.reduce_trees, policy.node_block)}) {
    int blocks = 0;
    CUDA_RETURN_IF_ERROR(cudaOccupancyMaxActiveBlocksPerMultiprocessor, &blocks,
                         reinterpret_cast<const void*>(kernel), static_cast<int>(block), 0);
    if (blocks * block < kFewestThreads) return false;
  }
  return true;
}

absl::StatusOr<StageTimes> Rig::TimeStages(absl::FunctionRef<absl::Status()> work) {
  constexpr int kRuns = 3;
  StageTimes least;
  least.stages.fill(absl::InfiniteDuration());
  for (int run = 0; run < kRuns; ++run) {
    times_ = {};
    const Launching before = std::exchange(launching_, Launching::kTimed);
    const absl::Status status = work();
    launching_ = before;
    ABSL_RETURN_IF_ERROR(status);
    for (size_t i = 0; i < kStages; ++i)
      least.stages[i] = std::min(least.stages[i], times_.stages[i]);
  }
  return least;
}

}  // namespace canopy::gpu
