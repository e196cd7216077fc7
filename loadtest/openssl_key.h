// OpenSSL's SLH-DSA, which shares no code with ours: what results are checked and timed against.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "slhdsa/keys.h"

struct evp_pkey_st;

namespace canopy::loadtest {

// Immutable, cheap to copy, and thread-safe.
class OpenSslKey {
 public:
  struct Input {
    slhdsa::Bytes message;
    slhdsa::Bytes context;
    // `message` is FIPS 205's M' already, and there is no context. This is the way to pre-hash.
    bool encoded = false;
  };

  // `seeds` is SK.seed, SK.prf, then PK.seed; or empty, for random ones.
  static absl::StatusOr<OpenSslKey> Generate(const slhdsa::ParameterSet& set,
                                             slhdsa::Bytes seeds = {});
  static absl::StatusOr<OpenSslKey> From(const slhdsa::PrivateKey& key);
  static absl::StatusOr<OpenSslKey> From(const slhdsa::PublicKey& key);

  absl::StatusOr<slhdsa::PrivateKey> private_key() const;

  // With no `opt_rand`, the signature is hedged with fresh bytes.
  absl::StatusOr<std::vector<uint8_t>> Sign(
      const Input& input, std::optional<slhdsa::Bytes> opt_rand = std::nullopt) const;
  // False too if OpenSSL refuses the input.
  bool Verify(const Input& input, slhdsa::Bytes signature) const;

 private:
  OpenSslKey(const slhdsa::ParameterSet& set, evp_pkey_st* key);
  static absl::StatusOr<OpenSslKey> Import(const slhdsa::ParameterSet& set, const char* part,
                                           slhdsa::Bytes raw);

  const slhdsa::ParameterSet* set_;
  std::shared_ptr<evp_pkey_st> key_;
};

}  // namespace canopy::loadtest
