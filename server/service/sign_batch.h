// The SignBatch method.
#pragma once

#include "absl/status/status.h"
#include "canopy/v1/signer.pb.h"
#include "server/service/signer.h"

namespace canopy::server {

// A Method's handler. The batch is cut into chunks, each one job and one reply. A few are under way
// at a time, and the next starts when the caller has read one, so a slow reader holds little.
absl::Status SignBatch(const ServiceParts& parts, Call& call, const v1::SignBatchRequest& request);

}  // namespace canopy::server
