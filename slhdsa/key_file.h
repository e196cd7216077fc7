// Keys as files: PKCS#8 and SubjectPublicKeyInfo (RFC 9909), in PEM or DER.
#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "slhdsa/keys.h"
#include "slhdsa/message.h"

namespace canopy::slhdsa {

// Room for a chain of SLH-DSA certificates.
inline constexpr size_t kMaxKeyFileBytes = size_t{1} << 20;

struct KeyFile {
  std::variant<PrivateKey, PublicKey> key;
  // Under a HashSLH-DSA OID, the only pre-hash that the key may be used with. Otherwise null.
  const PreHash* prehash = nullptr;

  const PublicKey& public_key() const;
};

struct KeyFileOptions {
  Bytes passphrase;                 // For an encrypted PKCS#8.
  bool accept_certificate = false;  // Take an X.509 certificate's public key, unverified.
};

// INVALID_ARGUMENT with the real cause, and none of the contents, if they are not an SLH-DSA key.
absl::StatusOr<KeyFile> ParseKeyFile(Bytes contents, const KeyFileOptions& options = {});

// The one pre-hash that RFC 9909 pairs with this set.
const PreHash& OidPreHash(const ParameterSet& set);

// `prehash` is null or &OidPreHash(set). A passphrase encrypts the file.
absl::StatusOr<SecretBytes> EncodePrivateKeyPem(const PrivateKey& key,
                                                const PreHash* prehash = nullptr,
                                                Bytes passphrase = {});
absl::StatusOr<std::string> EncodePublicKeyPem(const PublicKey& key,
                                               const PreHash* prehash = nullptr);
absl::StatusOr<std::vector<uint8_t>> EncodePublicKeyDer(const PublicKey& key,
                                                        const PreHash* prehash = nullptr);

}  // namespace canopy::slhdsa
