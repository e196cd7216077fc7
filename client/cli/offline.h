// Verifying with no server, on the CPU engine.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/client.h"
#include "engine/engine.h"
#include "slhdsa/key_file.h"

namespace canopy::cli {

class OfflineVerifier {
 public:
  // `path` holds a key or a certificate, in PEM or DER. Nothing checks the certificate's issuer.
  static absl::StatusOr<OfflineVerifier> Open(const std::string& path);

  const slhdsa::KeyFile& key() const { return key_; }
  // Thread-safe. Answers as client::Client::VerifyBatch does, with no version.
  client::Results<client::Verdict> Verify(const std::vector<client::SignedPayload>& items) const;

 private:
  OfflineVerifier(slhdsa::KeyFile key, std::unique_ptr<engine::Engine> engine);

  slhdsa::KeyFile key_;
  std::unique_ptr<engine::Engine> engine_;
};

}  // namespace canopy::cli
