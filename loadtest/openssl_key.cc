#include "loadtest/openssl_key.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "slhdsa/openssl_ptr.h"

namespace canopy::loadtest {
namespace {

using slhdsa::Bytes;
using Context = slhdsa::OpenSslPtr<EVP_PKEY_CTX, EVP_PKEY_CTX_free>;

absl::Status Failure(std::string_view what) {
  ERR_clear_error();
  return absl::InternalError(absl::StrCat("OpenSSL could not ", what));
}

OSSL_PARAM Octets(const char* name, Bytes bytes) {
  // OpenSSL only reads it.
  return OSSL_PARAM_construct_octet_string(name, const_cast<uint8_t*>(bytes.data()), bytes.size());
}

Context NewContext(const slhdsa::ParameterSet& set) {
  return Context(EVP_PKEY_CTX_new_from_name(nullptr, std::string(set.name).c_str(), nullptr));
}

// `init` is EVP_PKEY_sign_message_init or its twin. Null on failure.
Context Begin(decltype(EVP_PKEY_sign_message_init) init, EVP_PKEY* key,
              const OpenSslKey::Input& input, std::optional<Bytes> opt_rand) {
  const slhdsa::OpenSslPtr<EVP_SIGNATURE, EVP_SIGNATURE_free> algorithm(
      EVP_SIGNATURE_fetch(nullptr, EVP_PKEY_get0_type_name(key), nullptr));
  int encode = input.encoded ? 0 : 1;
  std::vector parameters = {
      OSSL_PARAM_construct_int(OSSL_SIGNATURE_PARAM_MESSAGE_ENCODING, &encode)};
  if (!input.context.empty()) {
    parameters.push_back(Octets(OSSL_SIGNATURE_PARAM_CONTEXT_STRING, input.context));
  }
  if (opt_rand) parameters.push_back(Octets(OSSL_SIGNATURE_PARAM_TEST_ENTROPY, *opt_rand));
  parameters.push_back(OSSL_PARAM_construct_end());
  Context context(EVP_PKEY_CTX_new_from_pkey(nullptr, key, nullptr));
  if (!context || init(context.get(), algorithm.get(), parameters.data()) != 1) return nullptr;
  return context;
}

}  // namespace

OpenSslKey::OpenSslKey(const slhdsa::ParameterSet& set, EVP_PKEY* key)
    : set_(&set), key_(key, EVP_PKEY_free) {}

absl::StatusOr<OpenSslKey> OpenSslKey::Generate(const slhdsa::ParameterSet& set, Bytes seeds) {
  const Context context = NewContext(set);
  const std::array parameters = {Octets(OSSL_PKEY_PARAM_SLH_DSA_SEED, seeds),
                                 OSSL_PARAM_construct_end()};
  EVP_PKEY* key = nullptr;
  if (!context || EVP_PKEY_keygen_init(context.get()) != 1 ||
      (!seeds.empty() && EVP_PKEY_CTX_set_params(context.get(), parameters.data()) != 1) ||
      EVP_PKEY_generate(context.get(), &key) != 1) {
    return Failure("make a key");
  }
  return OpenSslKey(set, key);
}

absl::StatusOr<OpenSslKey> OpenSslKey::Import(const slhdsa::ParameterSet& set, const char* part,
                                              Bytes raw) {
  const Context context = NewContext(set);
  std::array parameters = {Octets(part, raw), OSSL_PARAM_construct_end()};
  EVP_PKEY* key = nullptr;
  if (!context || EVP_PKEY_fromdata_init(context.get()) != 1 ||
      EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_KEYPAIR, parameters.data()) != 1) {
    return Failure("import a key");
  }
  return OpenSslKey(set, key);
}

absl::StatusOr<OpenSslKey> OpenSslKey::From(const slhdsa::PrivateKey& key) {
  return Import(*key.public_key.set, OSSL_PKEY_PARAM_PRIV_KEY, key.Raw());
}

absl::StatusOr<OpenSslKey> OpenSslKey::From(const slhdsa::PublicKey& key) {
  return Import(*key.set, OSSL_PKEY_PARAM_PUB_KEY, key.Raw());
}

absl::StatusOr<slhdsa::PrivateKey> OpenSslKey::private_key() const {
  slhdsa::SecretBytes raw(size_t{4} * set_->n);
  if (EVP_PKEY_get_octet_string_param(key_.get(), OSSL_PKEY_PARAM_PRIV_KEY, raw.data(), raw.size(),
                                      nullptr) != 1) {
    return Failure("export a key");
  }
  return slhdsa::PrivateKey::FromRaw(*set_, raw);
}

absl::StatusOr<std::vector<uint8_t>> OpenSslKey::Sign(const Input& input,
                                                      std::optional<Bytes> opt_rand) const {
  const Context context = Begin(EVP_PKEY_sign_message_init, key_.get(), input, opt_rand);
  std::vector<uint8_t> signature(set_->signature_bytes());
  size_t size = signature.size();
  if (!context || EVP_PKEY_sign(context.get(), signature.data(), &size, input.message.data(),
                                input.message.size()) != 1) {
    return Failure("sign");
  }
  return signature;
}

bool OpenSslKey::Verify(const Input& input, Bytes signature) const {
  const Context context = Begin(EVP_PKEY_verify_message_init, key_.get(), input, std::nullopt);
  const bool valid = context && EVP_PKEY_verify(context.get(), signature.data(), signature.size(),
                                                input.message.data(), input.message.size()) == 1;
  ERR_clear_error();
  return valid;
}

}  // namespace canopy::loadtest
