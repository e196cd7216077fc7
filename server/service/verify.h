// The Verify and VerifyBatch methods.
#pragma once

#include "absl/status/status.h"
#include "canopy/v1/signer.pb.h"
#include "server/service/signer.h"

namespace canopy::server {

// Methods' handlers. A request that names no version is tried against the newest, then the one
// before, and so on: usually that costs one check, however many versions there are.
absl::Status Verify(const ServiceParts& parts, Call& call, const v1::VerifyRequest& request);
absl::Status VerifyBatch(const ServiceParts& parts, Call& call,
                         const v1::VerifyBatchRequest& request);

}  // namespace canopy::server
