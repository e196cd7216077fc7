// AsymmetricSign and GetPublicKey of Google Cloud KMS, on the same path as Canopy's own methods.
#pragma once

#include <vector>

#include "server/rpc/call.h"
#include "server/service/signer.h"

namespace canopy::server {

std::vector<Method> CloudKmsMethods(const ServiceParts& parts);

}  // namespace canopy::server
