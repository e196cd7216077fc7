// Works through a plan's figures on one backend.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend.h"
#include "loadtest/bench_plan.h"
#include "loadtest/bench_report.h"

namespace canopy::loadtest {

using BackendFactory = std::function<absl::StatusOr<std::unique_ptr<engine::Backend>>()>;

// Builds each cache once, for all the figures that use it.
absl::Status BenchEngine(const BackendFactory& create, const BenchPlan& plan, BenchReport& report);

absl::Status BenchOpenSsl(int threads, const BenchPlan& plan, BenchReport& report);

}  // namespace canopy::loadtest
