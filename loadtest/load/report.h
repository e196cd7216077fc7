// canopy-load's results, for a terminal, a program and a browser.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "loadtest/load/run.h"
#include "loadtest/load/workload.h"

namespace canopy::loadtest {

struct Report {
  const Workload& workload;
  std::vector<std::string> servers;
  uint32_t connections = 0;
  absl::Time started;
  std::vector<RunResult> runs;              // One, or a sweep's in the order made.
  std::optional<absl::Duration> p99_limit;  // Set for a sweep.
  std::optional<size_t> best;               // The fastest open-loop run within the limit.

  // The run that the report is about: a sweep's best, else the last.
  const RunResult& headline() const { return runs[best.value_or(runs.size() - 1)]; }
  uint64_t checked() const;
  uint64_t wrong() const;
};

// 1234567.8 is "1,234,568", and 0.12345 is "0.123".
std::string FormatNumber(double value);
// "closed loop, 64 in flight" or "open loop, 5,000/s offered".
std::string FormatPace(const Pace& pace);
// A line of figures, and one for each kind of failure.
std::string FormatRun(const RunResult& run);
// One sentence on a sweep's outcome.
std::string FormatSweep(const Report& report);

// docs/load-testing.md lists the fields.
std::string FormatJson(const Report& report);
// One page with no script, which loads nothing else.
std::string FormatHtml(const Report& report);

}  // namespace canopy::loadtest
