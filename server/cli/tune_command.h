// `canopyd tune`: measures this machine's GPU and writes the profile that `serve` loads.
#pragma once

#include "absl/status/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's namespace.
class App;
}  // namespace CLI

namespace canopy::server {

// If chosen, it runs inside app.parse() and leaves its outcome in `result`.
void AddTuneCommand(CLI::App& app, absl::Status& result);

}  // namespace canopy::server
