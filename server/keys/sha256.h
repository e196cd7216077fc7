// SHA-256, to recognise files and tokens and for the audit log.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "slhdsa/keys.h"

namespace canopy::server {

using Sha256Digest = std::array<uint8_t, 32>;

// Of `parts`, joined. Thread-safe.
absl::StatusOr<Sha256Digest> Sha256(std::span<const slhdsa::Bytes> parts);
inline absl::StatusOr<Sha256Digest> Sha256(slhdsa::Bytes bytes) { return Sha256({&bytes, 1}); }

std::string ToHex(const Sha256Digest& digest);

}  // namespace canopy::server
