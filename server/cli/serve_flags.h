// Reads ServeOptions from flags, CANOPY_* variables and a config file, in that order of precedence.
#pragma once

#include "server/serve_options.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's namespace.
class App;
}  // namespace CLI

namespace canopy::server {

// Adds the `serve` subcommand, which borrows `options`.
CLI::App& AddServeCommand(CLI::App& app, ServeOptions& options);

// Call this after parsing has chosen `serve`. Like parsing, it throws a CLI::ParseError.
void ReadVariablesAndConfigFile(CLI::App& serve);

}  // namespace canopy::server
