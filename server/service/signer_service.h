// canopy.v1.SignerService.
#pragma once

#include <vector>

#include "server/rpc/call.h"
#include "server/service/signer.h"

namespace canopy::server {

// They borrow `parts`.
std::vector<Method> SignerMethods(const ServiceParts& parts);

}  // namespace canopy::server
