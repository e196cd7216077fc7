#include "gpu/launcher.h"

#include <algorithm>
#include <vector>

namespace canopy::gpu {
namespace {

// The parameters point at `argument`, which must outlive them.
cudaKernelNodeParams NodeParameters(const Launch& launch, void*& argument) {
  argument = const_cast<Work*>(&launch.work);
  return {.func = reinterpret_cast<void*>(launch.kernel),
          .gridDim = dim3(launch.blocks, launch.rows),
          .blockDim = dim3(launch.threads),
          .kernelParams = &argument};
}

Copy SignaturesCopy(const Work& work) {
  return {work.data, work.memory + work.buffers.signatures,
          static_cast<uint32_t>(work.count * work.shape.signature_bytes())};
}

// Urgent batches go before all others. Within a class, a batch's many short stages go before the
// two long ones of later batches, or each would wait behind those, and all the
// streams would end together and leave the card idle.
absl::StatusOr<int> KernelPriority(Stage stage, engine::Priority priority) {
  int least = 0;
  int greatest = 0;  // The lower number.
  CUDA_RETURN_IF_ERROR(cudaDeviceGetStreamPriorityRange, &least, &greatest);
  const bool is_long =
      stage == Stage::kTreeChains || stage == Stage::kForsLeaves || stage == Stage::kVerify;
  const int rank = (priority == engine::Priority::kUrgent ? 2 : 0) + (is_long ? 0 : 1);
  return std::max(greatest, least - rank);
}

class GraphLauncher final : public Launcher {
 public:
  absl::Status Instantiate(const Plan& plan, engine::Priority priority) {
    cudaGraph_t graph = nullptr;
    CUDA_RETURN_IF_ERROR(cudaGraphCreate, &graph, 0);
    graph_.reset(graph);
    cudaGraphNode_t tree_branch = nullptr;
    for (const Launch& launch : plan) {
      std::vector<cudaGraphNode_t> after;
      if (!nodes_.empty()) {
        after.push_back(launch.stage == Stage::kForsLeaves ? nodes_.front() : nodes_.back());
      }
      if (launch.stage == Stage::kWots) after.push_back(tree_branch);
      ABSL_RETURN_IF_ERROR(AddNode(launch, after, priority));
      if (launch.stage == Stage::kTreeNodes) tree_branch = nodes_.back();
    }
    cudaGraphExec_t instance = nullptr;
    CUDA_RETURN_IF_ERROR(cudaGraphInstantiateWithFlags, &instance, graph,
                         cudaGraphInstantiateFlagUseNodePriority);
    instance_.reset(instance);
    current_ = plan;
    return absl::OkStatus();
  }

  absl::Status Submit(const Plan& plan, cudaStream_t stream) override {
    for (size_t i = 0; i < plan.size(); ++i) {
      if (plan[i] == current_[i]) continue;
      ABSL_RETURN_IF_ERROR(UpdateNode(nodes_[i], plan[i]));
      current_[i] = plan[i];
    }
    return CudaStatus(cudaGraphLaunch(instance_.get(), stream), "cudaGraphLaunch");
  }

 private:
  absl::Status AddNode(const Launch& launch, std::span<const cudaGraphNode_t> after,
                       engine::Priority priority) {
    cudaGraphNode_t& node = nodes_.emplace_back();
    if (launch.stage == Stage::kCopySignatures) {
      const Copy copy = SignaturesCopy(launch.work);
      CUDA_RETURN_IF_ERROR(cudaGraphAddMemcpyNode1D, &node, graph_.get(), after.data(),
                           after.size(), copy.to, copy.from, copy.bytes, cudaMemcpyHostToDevice);
      return absl::OkStatus();
    }
    void* argument = nullptr;
    const cudaKernelNodeParams parameters = NodeParameters(launch, argument);
    CUDA_RETURN_IF_ERROR(cudaGraphAddKernelNode, &node, graph_.get(), after.data(), after.size(),
                         &parameters);
    cudaKernelNodeAttrValue value{};
    ABSL_ASSIGN_OR_RETURN(value.priority, KernelPriority(launch.stage, priority));
    CUDA_RETURN_IF_ERROR(cudaGraphKernelNodeSetAttribute, node, cudaLaunchAttributePriority,
                         &value);
    return absl::OkStatus();
  }

  absl::Status UpdateNode(cudaGraphNode_t node, const Launch& launch) {
    if (launch.stage == Stage::kCopySignatures) {
      const Copy copy = SignaturesCopy(launch.work);
      CUDA_RETURN_IF_ERROR(cudaGraphExecMemcpyNodeSetParams1D, instance_.get(), node, copy.to,
                           copy.from, copy.bytes, cudaMemcpyHostToDevice);
      return absl::OkStatus();
    }
    void* argument = nullptr;
    const cudaKernelNodeParams parameters = NodeParameters(launch, argument);
    CUDA_RETURN_IF_ERROR(cudaGraphExecKernelNodeSetParams, instance_.get(), node, &parameters);
    return absl::OkStatus();
  }

  Graph graph_;  // An update names a node of the graph, so that must stay.
  GraphExec instance_;
  std::vector<cudaGraphNode_t> nodes_;
  Plan current_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Launcher>> MakeGraphLauncher(const Plan& first,
                                                            engine::Priority priority) {
  auto launcher = std::make_unique<GraphLauncher>();
  ABSL_RETURN_IF_ERROR(launcher->Instantiate(first, priority));
  return launcher;
}

absl::Status LaunchPlainly(std::span<const Launch> launches, cudaStream_t stream) {
  for (const Launch& launch : launches) {
    if (launch.stage == Stage::kCopySignatures) {
      const Copy copy = SignaturesCopy(launch.work);
      CUDA_RETURN_IF_ERROR(cudaMemcpyAsync, copy.to, copy.from, copy.bytes, cudaMemcpyHostToDevice,
                           stream);
      continue;
    }
    void* argument = nullptr;
    const cudaKernelNodeParams kernel = NodeParameters(launch, argument);
    CUDA_RETURN_IF_ERROR(cudaLaunchKernel, kernel.func, kernel.gridDim, kernel.blockDim,
                         kernel.kernelParams, 0, stream);
  }
  return absl::OkStatus();
}

}  // namespace canopy::gpu
