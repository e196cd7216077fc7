#include "server/access/token.h"

#include <openssl/rand.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace canopy::server {

absl::StatusOr<slhdsa::SecretBytes> NewToken() {
  slhdsa::SecretBytes random(64);
  if (RAND_priv_bytes(random.data(), static_cast<int>(random.size())) != 1) {
    return absl::InternalError("OpenSSL has no random bytes");
  }
  constexpr std::string_view kPrefix = "canopy_";
  slhdsa::SecretBytes token(kPrefix.begin(), kPrefix.end());
  // Four bits to a letter, a to p: no table is indexed by a secret.
  for (const uint8_t byte : random) token.push_back('a' + byte % 16);
  return token;
}

std::optional<std::string_view> BearerToken(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return std::nullopt;
  return absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
}

}  // namespace canopy::server
