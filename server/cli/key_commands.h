// The subcommands of canopyd that manage keys and callers.
#pragma once

#include "absl/status/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's namespace.
class App;
}  // namespace CLI

namespace canopy::server {

// Adds init, keygen, rotate, retire and token, each with its own --data. The chosen one runs
// inside app.parse(), prints what it did, and leaves its outcome in `result`.
void AddKeyCommands(CLI::App& app, absl::Status& result);

}  // namespace canopy::server
