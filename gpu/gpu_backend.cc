#include "gpu/gpu_backend.h"

namespace canopy::gpu {

absl::StatusOr<int> CountDevices() { return absl::UnimplementedError("this build has no kernels"); }

absl::StatusOr<std::unique_ptr<engine::Backend>> CreateBackend(const Options& /*options*/) {
  return CountDevices().status();
}

}  // namespace canopy::gpu
