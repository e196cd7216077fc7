#include "common/data_folder.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "common/files.h"

namespace canopy::common {

std::filesystem::path DefaultDataFolder() {
  // The XDG specification has a relative path ignored.
  const char* data_home = secure_getenv("XDG_DATA_HOME");
  if (data_home != nullptr && *data_home == '/') return std::filesystem::path(data_home) / "canopy";
  const char* home = secure_getenv("HOME");
  return std::filesystem::path(home != nullptr ? home : "") / ".local/share/canopy";
}

absl::StatusOr<slhdsa::SecretBytes> ReadTokenFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const slhdsa::SecretBytes line, ReadSecretLine(path));
  const std::string_view token = absl::StripAsciiWhitespace(slhdsa::AsText(line));
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return InFile(path, absl::InvalidArgumentError("a token is one word of printable ASCII"));
  }
  return slhdsa::SecretBytes(token.begin(), token.end());
}

}  // namespace canopy::common
