#pragma once

#include <gtest/gtest.h>

#include "gpu/gpu_backend.h"

namespace canopy::test {

// Its tests skip where there is no GPU, and say why.
class NeedsGpu : public testing::Test {
 protected:
  void SetUp() override {
    const absl::Status usable = gpu::CountDevices().status();
    if (!usable.ok()) GTEST_SKIP() << "needs a GPU: " << usable.message();
  }
};

}  // namespace canopy::test
