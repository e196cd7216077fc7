#include "server/access/tls_files.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <ctime>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/files.h"
#include "server/reload/file_watch.h"
#include "slhdsa/openssl_ptr.h"

namespace canopy::server {
namespace {

namespace fs = std::filesystem;
using Certificate = slhdsa::OpenSslPtr<X509, X509_free>;
using PrivateKey = slhdsa::OpenSslPtr<EVP_PKEY, EVP_PKEY_free>;

constexpr size_t kMaxFileBytes = size_t{4} << 20;

absl::Status Invalid(const fs::path& path, const auto&... parts) {
  return common::InFile(path, absl::InvalidArgumentError(absl::StrCat(parts...)));
}

std::string_view OpenSslCause() {
  return absl::NullSafeStringView(ERR_reason_error_string(ERR_peek_last_error()));
}

// Stands in for OpenSSL's prompt on the terminal, and notes that it was called.
int RefusePassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* asked) {
  *static_cast<bool*>(asked) = true;
  return -1;
}

absl::StatusOr<std::vector<Certificate>> ReadCertificates(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const auto contents, common::ReadFile(path, kMaxFileBytes));
  const slhdsa::Bio bio = slhdsa::ReadingBio(contents);
  std::vector<Certificate> certificates;
  bool encrypted = false;
  ERR_clear_error();
  while (bio != nullptr) {
    X509* next = PEM_read_bio_X509_AUX(bio.get(), nullptr, RefusePassphrase, &encrypted);
    if (next == nullptr) break;
    certificates.emplace_back(next);
  }
  if (bio != nullptr && ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return Invalid(path, "a damaged PEM certificate: ", OpenSslCause());
  }
  if (certificates.empty()) return Invalid(path, "no certificate in PEM form");
  return certificates;
}

absl::StatusOr<PrivateKey> ReadKey(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const auto contents, common::ReadFile(path, kMaxFileBytes));
  const slhdsa::Bio bio = slhdsa::ReadingBio(contents);
  bool encrypted = false;
  PrivateKey key(bio == nullptr
                     ? nullptr
                     : PEM_read_bio_PrivateKey(bio.get(), nullptr, RefusePassphrase, &encrypted));
  if (key != nullptr) return key;
  return Invalid(path, encrypted ? "the TLS key is encrypted; `openssl pkey` decrypts it"
                                 : "no private key in PEM form");
}

absl::Time ToTime(const ASN1_TIME* time) {
  std::tm parts{};
  if (ASN1_TIME_to_tm(time, &parts) != 1) return absl::UnixEpoch();
  return absl::FromTM(parts, absl::UTCTimeZone());
}

absl::Status CheckDates(const fs::path& path, const X509* leaf) {
  const absl::Time start = ToTime(X509_get0_notBefore(leaf));
  const absl::Time end = ToTime(X509_get0_notAfter(leaf));
  const auto print = [](absl::Time time) { return absl::FormatTime(time, absl::UTCTimeZone()); };
  if (absl::Now() > end) return Invalid(path, "the certificate expired at ", print(end));
  // The issuer's clock may be a little ahead.
  if (absl::Now() + absl::Minutes(1) >= start) return absl::OkStatus();
  return common::InFile(path, absl::UnavailableError(absl::StrCat(
                                  "the certificate is not valid until ", print(start))));
}

// Does what gRPC will do with them, as it would accept them and then fail every handshake.
absl::Status CheckUsable(const TlsOptions& options, const std::vector<Certificate>& chain,
                         EVP_PKEY* key) {
  if (X509_check_private_key(chain.front().get(), key) != 1) {
    return Invalid(options.key, "the key does not match the first certificate in ",
                   options.certificate.native());
  }
  const slhdsa::OpenSslPtr<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_server_method()));
  bool ok = context != nullptr && SSL_CTX_use_certificate(context.get(), chain[0].get()) == 1;
  for (size_t i = 1; i < chain.size(); ++i) {
    ok = ok && SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  }
  return ok ? absl::OkStatus() : Invalid(options.certificate, "unfit for TLS: ", OpenSslCause());
}

absl::StatusOr<std::string> ToPem(const std::vector<Certificate>& certificates) {
  const slhdsa::Bio bio = slhdsa::WritingBio();
  for (const Certificate& certificate : certificates) {
    if (bio == nullptr || PEM_write_bio_X509(bio.get(), certificate.get()) != 1) {
      return absl::InternalError("OpenSSL could not encode a certificate");
    }
  }
  return std::string(slhdsa::AsText(slhdsa::Written(bio)));
}

absl::StatusOr<slhdsa::SecretBytes> ToPem(const PrivateKey& key) {
  const slhdsa::Bio bio = slhdsa::WritingBio();
  if (bio == nullptr ||
      PEM_write_bio_PrivateKey(bio.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return absl::InternalError("OpenSSL could not encode the TLS key");
  }
  const slhdsa::Bytes pem = slhdsa::Written(bio);
  return slhdsa::SecretBytes(pem.begin(), pem.end());
}

absl::StatusOr<TlsMaterial> Load(const TlsOptions& options) {
  const absl::Cleanup clear_errors = [] { ERR_clear_error(); };
  ABSL_ASSIGN_OR_RETURN(const auto chain, ReadCertificates(options.certificate));
  ABSL_ASSIGN_OR_RETURN(const PrivateKey key, ReadKey(options.key));
  ABSL_RETURN_IF_ERROR(CheckUsable(options, chain, key.get()));
  ABSL_RETURN_IF_ERROR(CheckDates(options.certificate, chain.front().get()));
  TlsMaterial material{.expiry = absl::InfiniteFuture()};
  for (const Certificate& certificate : chain) {
    material.expiry = std::min(material.expiry, ToTime(X509_get0_notAfter(certificate.get())));
  }
  ABSL_ASSIGN_OR_RETURN(material.certificate_chain, ToPem(chain));
  ABSL_ASSIGN_OR_RETURN(material.private_key, ToPem(key));
  if (!options.client_ca.empty()) {
    ABSL_ASSIGN_OR_RETURN(const auto authorities, ReadCertificates(options.client_ca));
    ABSL_ASSIGN_OR_RETURN(material.client_ca, ToPem(authorities));
  }
  return material;
}

class TlsFiles final : public Reloadable {
 public:
  explicit TlsFiles(TlsOptions options) : options_(std::move(options)) {}

  std::string_view kind() const override { return "tls"; }
  bool Stale() override { return watch_.Changed(); }

  ReloadOutcome Reload() override {
    watch_ = {};
    for (const fs::path& path : {options_.certificate, options_.key, options_.client_ca}) {
      watch_.Add(path);
    }
    const absl::StatusOr<std::string> change = Install();
    if (change.ok()) return {.change = *change};
    watch_.RetryIfPassing(change.status());
    return {.errors = {change.status()}};
  }

 private:
  absl::StatusOr<std::string> Install() {
    ABSL_ASSIGN_OR_RETURN(const TlsMaterial material, Load(options_));
    // The certificate determines the key.
    std::pair installed(material.certificate_chain, material.client_ca);
    if (installed == installed_) return "";
    ABSL_RETURN_IF_ERROR(common::InFile(options_.certificate, options_.install(material)));
    installed_ = std::move(installed);
    return absl::StrCat("new files; the certificate expires at ",
                        absl::FormatTime(material.expiry, absl::UTCTimeZone()));
  }

  const TlsOptions options_;
  std::pair<std::string, std::string> installed_;
  FileWatch watch_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Reloadable>> WatchTlsFiles(TlsOptions options) {
  auto files = std::make_unique<TlsFiles>(std::move(options));
  const ReloadOutcome outcome = files->Reload();
  if (!outcome.errors.empty()) return outcome.errors.front();
  return files;
}

}  // namespace canopy::server
