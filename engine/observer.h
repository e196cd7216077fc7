// How an engine reports its work, to metrics and logs.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "engine/backend.h"

namespace canopy::engine {

struct BatchReport {
  Operation operation;
  const slhdsa::ParameterSet* set;
  uint32_t count;
  absl::Duration launch;    // Submitting it.
  absl::Duration duration;  // From submission to completion.
};

// Hears of an engine's work, on the thread that did it. It must be thread-safe and quick.
class Observer {
 public:
  virtual ~Observer() = default;
  // Not called for the self-test or the idle probe.
  virtual void OnBatch(const BatchReport& report) = 0;
  // A result was withheld. `kind` is "mismatch", "cache", "stamp" or "checksum".
  virtual void OnFault(std::string_view kind) = 0;
  // The engine has gone out of service. Called at most once.
  virtual void OnFailure(const absl::Status& cause) = 0;
};

}  // namespace canopy::engine
