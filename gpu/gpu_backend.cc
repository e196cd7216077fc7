#include "gpu/gpu_backend.h"

#include "gpu/cuda.h"
#include "gpu/device.h"

namespace canopy::gpu {

absl::StatusOr<int> CountDevices() {
  int driver = 0;
  CUDA_RETURN_IF_ERROR(cudaDriverGetVersion, &driver);
  if (driver == 0) return absl::FailedPreconditionError("no NVIDIA driver is installed");
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    return absl::FailedPreconditionError(cudaGetErrorString(error));
  }
  return count;
}

absl::StatusOr<std::unique_ptr<engine::Backend>> CreateBackend(const Options& options) {
  return Device::Open(options);
}

}  // namespace canopy::gpu
