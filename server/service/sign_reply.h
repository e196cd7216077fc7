// Encodes replies around gaps that the engine fills, so that no signature is copied on its way out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "server/rpc/call.h"

namespace canopy::server {

inline constexpr size_t kMaxBatchReplyBytes = size_t{1} << 20;

struct SignReply {
  Buffer buffer;
  std::vector<std::span<uint8_t>> signatures;  // The gaps, in order.
};

// A SignResponse.
SignReply LayOutSignResponse(size_t signature_bytes, uint32_t version);
// A SignBatchResponse, with a gap for each result that is OK. No error is as long as a signature.
SignReply LayOutSignBatchResponse(std::span<const absl::Status> results, size_t signature_bytes,
                                  uint32_t version);
// How many results fit in kMaxBatchReplyBytes.
size_t ResultsPerReply(size_t signature_bytes);

}  // namespace canopy::server
