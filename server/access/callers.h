// Recognises callers by the token file and the callers file, kept up to date.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/access/caller.h"
#include "server/reload/reloader.h"

namespace canopy::server {

// What came with a call.
struct Credentials {
  std::optional<std::string_view> authorization;  // The header's value: "Bearer TOKEN".
  // The names in a client certificate that TLS has verified.
  std::vector<std::string_view> uris;
  std::vector<std::string_view> dns_names;
  std::string_view common_name;
};

// The name of the caller who holds the token in the token file.
inline constexpr std::string_view kOwnerName = "owner";

class Callers : public Reloadable {
 public:
  // Either file may be absent, or come and go later, but one must exist at the start.
  struct Options {
    std::filesystem::path token_file;
    std::filesystem::path callers_file;
  };

  // A bad file is an error that names it and the cause.
  static absl::StatusOr<std::unique_ptr<Callers>> Open(Options options);

  // A token, if there is one, decides; otherwise the certificate does. UNAUTHENTICATED, with a
  // message fit for the caller. Thread-safe and cheap; it never waits for a reload.
  virtual absl::StatusOr<std::shared_ptr<const Caller>> Authenticate(
      const Credentials& credentials) const = 0;
};

}  // namespace canopy::server
