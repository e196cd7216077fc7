// Reading and writing whole files. Every error names its file.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "slhdsa/keys.h"
#include "slhdsa/secret.h"

namespace canopy::common {

// `status` with "PATH: " before its message. Control characters in the path are escaped.
absl::Status InFile(const std::filesystem::path& path, const absl::Status& status);
// The current errno, as "PATH: cannot VERB: CAUSE".
absl::Status FileError(const std::filesystem::path& path, std::string_view verb);

// Reads a small file that may hold a secret, leaving no other copy in memory. NOT_FOUND if it is
// absent; INVALID_ARGUMENT if it is over `max_bytes` or not a regular file, so it never blocks.
absl::StatusOr<slhdsa::SecretBytes> ReadFile(const std::filesystem::path& path, size_t max_bytes);

// Reads a passphrase or token: one line, without its line ending or a byte-order mark.
// INVALID_ARGUMENT if it is empty or more lines follow.
absl::StatusOr<slhdsa::SecretBytes> ReadSecretLine(const std::filesystem::path& path);

struct WriteOptions {
  bool replace = false;  // Otherwise a file that exists gives ALREADY_EXISTS, and stays.
  mode_t mode = 0600;
  bool sync = true;         // Without it, the promise below does not cover a power cut.
  bool sync_folder = true;  // Who turns this off calls SyncFolder after the last file.
};

// Whenever the process or the machine stops, `path` is either as it was or complete.
absl::Status WriteFile(const std::filesystem::path& path, slhdsa::Bytes contents,
                       const WriteOptions& options = {});
absl::Status SyncFolder(const std::filesystem::path& folder);
// Removes what killed WriteFile calls left. Nobody may be writing to the folder.
void RemoveUnfinishedFiles(const std::filesystem::path& folder);

}  // namespace canopy::common
