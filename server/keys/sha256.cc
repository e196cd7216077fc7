#include "server/keys/sha256.h"

#include <openssl/evp.h>

#include "absl/strings/escaping.h"
#include "slhdsa/openssl_ptr.h"

namespace canopy::server {

absl::StatusOr<Sha256Digest> Sha256(std::span<const slhdsa::Bytes> parts) {
  // Fetched once: EVP_sha256() would look it up, under a lock, for each digest.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA2-256", nullptr);
  const slhdsa::OpenSslPtr<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  bool ok = context != nullptr && EVP_DigestInit_ex2(context.get(), algorithm, nullptr) == 1;
  for (const slhdsa::Bytes part : parts) {
    ok = ok && EVP_DigestUpdate(context.get(), part.data(), part.size()) == 1;
  }
  Sha256Digest digest{};
  if (ok && EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) == 1) return digest;
  return absl::InternalError("OpenSSL could not compute SHA-256");
}

std::string ToHex(const Sha256Digest& digest) {
  return absl::BytesToHexString(slhdsa::AsText(digest));
}

}  // namespace canopy::server
