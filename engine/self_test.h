// Known-answer tests of a backend.
#pragma once

#include "absl/status/status.h"
#include "engine/runner.h"

namespace canopy::engine {

// Makes a key, signs and verifies with each of the six kinds of hash.
absl::Status RunSelfTest(Runner& runner);

// Makes one small key. If that fails or is wrong, the engine goes out of service.
void Probe(Runner& runner);

}  // namespace canopy::engine
