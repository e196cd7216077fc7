// Works through a plan's figures on one backend.
#pragma once

#include "absl/status/status.h"
#include "cpu/cpu_backend.h"
#include "gpu/gpu_backend.h"
#include "loadtest/bench/plan.h"
#include "loadtest/bench/report.h"

namespace canopy::loadtest {

// These build each cache once, for all the figures that use it.
absl::Status BenchCpu(const cpu::Options& options, const BenchPlan& plan, BenchReport& report);
absl::Status BenchGpu(const gpu::Options& options, const BenchPlan& plan, BenchReport& report);

absl::Status BenchOpenSsl(int threads, const BenchPlan& plan, BenchReport& report);

}  // namespace canopy::loadtest
