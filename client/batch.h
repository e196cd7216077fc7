// Carries a batch of any length through the API: split, side by side, and resumed when broken.
#pragma once

#include <cstddef>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "client/client.h"
#include "client/replicas.h"

namespace canopy::client {

// What one request holds at most, well under the server's default limits. A larger item goes alone.
inline constexpr size_t kRequestItems = 1024;
inline constexpr size_t kRequestBytes = size_t{4} << 20;

// `result` runs once for each item, in any order and on several threads at once. Then `done` runs,
// after which the batch no longer uses its Replicas.
template <typename T>
struct BatchReceiver {
  absl::AnyInvocable<void(size_t index, absl::StatusOr<T>)> result;
  absl::AnyInvocable<void()> done;
};

void StartBatch(Replicas& replicas, std::vector<Payload> payloads, const SignOptions& options,
                BatchReceiver<Signature> receiver);
void StartBatch(Replicas& replicas, std::vector<SignedPayload> items, const VerifyOptions& options,
                BatchReceiver<Verdict> receiver);

}  // namespace canopy::client
