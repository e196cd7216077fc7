// The callers file, in YAML. docs/keys.md describes it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/access/caller.h"
#include "server/keys/sha256.h"

namespace canopy::server {

inline constexpr size_t kMaxCallersFileBytes = size_t{4} << 20;

struct CallerEntry {
  std::shared_ptr<const Caller> caller;
  std::vector<Sha256Digest> tokens;
  std::vector<std::string> certificate_names;  // From CertificateName().
};

// How the file and a certificate's names are compared. `type` is "URI", "DNS" or "CN".
std::string CertificateName(std::string_view type, std::string_view value);

// No two entries share a name, a token or a certificate name. An error gives the line and the
// cause; it never quotes what might be a token.
absl::StatusOr<std::vector<CallerEntry>> ParseCallers(std::string_view text);

struct NewCaller {
  std::string name;
  Sha256Digest token;
  std::vector<std::string> keys;
  std::vector<std::string> operations;
};

// Appends an entry and keeps the rest of the text, comments included. Makes the file if need be.
absl::Status AddCaller(const std::filesystem::path& path, const NewCaller& caller);

}  // namespace canopy::server
