// One line of canopy-bench's results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/backend.h"
#include "loadtest/bench/timer.h"

namespace canopy::loadtest {

struct CacheFigures {
  uint32_t layers;  // The fewest complete layers of any key.
  size_t bytes;
  double build_seconds;  // In two passes, while lone signatures take up to a tenth of the time.
  // Of those lone signatures, and of the same with no cache and nothing being built.
  double building_p99_ms;
  double idle_p99_ms;
};

// Further figures that go with a line, by their names in JSON.
using Details = std::vector<std::pair<std::string, double>>;

struct Figure {
  std::string backend;  // "gpu", "cpu" or "openssl".
  std::string device;
  const slhdsa::ParameterSet* set;
  engine::Operation operation;
  uint32_t passes = 1;
  uint32_t keys = 1;
  uint32_t batch = 1;
  int callers;
  std::optional<CacheFigures> cache;
  Measurement measured;
  std::string_view without;      // The technique that was switched off, if any.
  std::optional<double> joules;  // For each item, of the whole card.
  Details details;

  // An engine's latency figure: one item at a time.
  bool lone() const { return batch == 1 && callers == 1 && backend != "openssl"; }
};

}  // namespace canopy::loadtest
