// The folder in which canopyd keeps keys and callers, and where canopy finds a local token.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "slhdsa/secret.h"

namespace canopy::common {

struct DataFolder {
  std::filesystem::path root;

  // NAME.pem is version 1 of a key and NAME.vN.pem version N; also .der.
  std::filesystem::path keys() const { return root / "keys"; }
  // The private keys of retired versions. The server never reads them.
  std::filesystem::path retired() const { return root / "retired"; }
  // A bearer token that is allowed everything.
  std::filesystem::path token() const { return root / "token"; }
  // The other callers.
  std::filesystem::path callers() const { return root / "callers.yaml"; }
  // What `canopyd tune` wrote.
  std::filesystem::path tuning_profile() const { return root / "tuning.json"; }
};

// $XDG_DATA_HOME/canopy, else ~/.local/share/canopy.
std::filesystem::path DefaultDataFolder();

// The bearer token in a file, without blank space around it. NOT_FOUND if there is no file.
absl::StatusOr<slhdsa::SecretBytes> ReadTokenFile(const std::filesystem::path& path);

}  // namespace canopy::common
