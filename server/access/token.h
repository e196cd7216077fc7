// Bearer tokens.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "slhdsa/secret.h"

namespace canopy::server {

// A shorter one could be guessed, so none is accepted.
inline constexpr size_t kMinTokenLength = 16;

// "canopy_" and 256 random bits. The prefix lets a secret scanner find one.
absl::StatusOr<slhdsa::SecretBytes> NewToken();

// The token in an authorization header's value, if it has the form "Bearer TOKEN".
std::optional<std::string_view> BearerToken(std::string_view authorization);

}  // namespace canopy::server
