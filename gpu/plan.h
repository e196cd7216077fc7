// Turns a batch and a policy into kernel launches. It makes no CUDA call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "engine/backend.h"
#include "gpu/kernels.h"
#include "gpu/policy.h"
#include "gpu/stage.h"
#include "gpu/work.h"

namespace canopy::gpu {

struct Launch {
  Stage stage;
  Kernel kernel;
  uint32_t blocks;
  uint32_t rows;  // The grid's height: one for each pass.
  uint32_t threads;
  Work work;

  bool operator==(const Launch&) const = default;
};

// In an order that one stream can run.
using Plan = absl::InlinedVector<Launch, 10>;

// The sizes of one stream's memory.
struct StreamSizes {
  size_t pass_bytes;  // On the device, for each pass.
  size_t job_bytes;   // Pinned, for each pass.
  size_t data_bytes;  // Pinned.
  uint32_t items;     // Receipts.
};

// Sizes that hold about 2 ms of work on a device with this many SMs.
StreamSizes SizeStreams(uint32_t multiprocessors);
uint32_t Capacity(const StreamSizes& sizes, engine::Operation operation,
                  const slhdsa::Shape& shape);

// Everything about a stream that its plans depend on.
struct PlanTarget {
  uint32_t multiprocessors;
  StreamSizes sizes;
  uint8_t* device_memory;
  engine::Staging staging;
};

// Reads the batch's job records in the staging memory, to see how much of it is cached.
Plan MakePlan(const PlanTarget& target, const Policy& policy, const engine::Batch& batch);

}  // namespace canopy::gpu
