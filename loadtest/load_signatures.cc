#include "loadtest/load_signatures.h"

#include <openssl/evp.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "slhdsa/keys.h"

namespace canopy::loadtest {
namespace {

bool OpenSslAccepts(const client::PublicKey& key, slhdsa::Bytes message, slhdsa::Bytes signature) {
  const slhdsa::Bytes raw = slhdsa::AsBytes(key.raw);
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> pkey(
      EVP_PKEY_new_raw_public_key_ex(nullptr, key.parameter_set.c_str(), nullptr, raw.data(),
                                     raw.size()),
      EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  return pkey && context &&
         EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, pkey.get()) == 1 &&
         EVP_DigestVerify(context.get(), signature.data(), signature.size(), message.data(),
                          message.size()) == 1;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> SigningKeyNames(client::Client& client) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<client::PublicKey> keys, client.ListKeys());
  std::set<std::string> names;
  for (const client::PublicKey& key : keys) {
    if (key.can_sign) names.insert(key.key);
  }
  if (names.empty()) return absl::NotFoundError("the server lists no key that can sign");
  return std::vector<std::string>(names.begin(), names.end());
}

absl::StatusOr<std::vector<Sample>> SignForVerifying(client::Client& client,
                                                     const Workload& workload) {
  constexpr uint64_t kCount = 200;
  std::vector<Sample> samples;
  for (uint64_t number = 0; number < kCount; ++number) {
    const std::string& key = workload.keys.names()[workload.keys.Pick(number)];
    ABSL_ASSIGN_OR_RETURN(client::Signature signature,
                          client.Sign({workload.messages.Get(number)}, {.key = key}));
    if (signature.bytes.empty()) return absl::DataLossError("the server made an empty signature");
    samples.push_back({key, signature.version, number, std::move(signature.bytes)});
  }
  return samples;
}

absl::StatusOr<uint64_t> CountWrong(client::Client& client, const Messages& messages,
                                    std::span<const Sample> samples) {
  std::map<std::pair<std::string, uint32_t>, client::PublicKey> keys;
  uint64_t wrong = 0;
  for (const Sample& sample : samples) {
    const auto [key, is_new] = keys.try_emplace({sample.key, sample.version});
    if (is_new) {
      ABSL_ASSIGN_OR_RETURN(key->second, client.GetPublicKey(sample.key, sample.version));
    }
    const std::string message = messages.Get(sample.message);
    if (!OpenSslAccepts(key->second, slhdsa::AsBytes(message), slhdsa::AsBytes(sample.signature))) {
      ++wrong;
    }
  }
  return wrong;
}

}  // namespace canopy::loadtest
