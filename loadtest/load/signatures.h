// What canopy-load does with keys and signatures outside its timed runs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/client.h"
#include "loadtest/load/workload.h"

namespace canopy::loadtest {

// The names of the keys that this caller can see, and that can sign.
absl::StatusOr<std::vector<std::string>> SigningKeyNames(client::Client& client);

// Has the server sign a few dozen of the workload's messages, in its mix of keys.
absl::StatusOr<std::vector<Sample>> SignForVerifying(client::Client& client,
                                                     const Workload& workload);

// How many of the samples OpenSSL refuses, under the public keys that the server gives.
absl::StatusOr<uint64_t> CountWrong(client::Client& client, const Messages& messages,
                                    std::span<const Sample> samples);

}  // namespace canopy::loadtest
