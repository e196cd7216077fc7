// From the paths on the command line to the files to sign or verify.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace canopy::cli {

inline constexpr std::string_view kStandardStream = "-";
inline constexpr std::string_view kSignatureSuffix = ".sig";

struct FileInfo {
  std::pair<uint64_t, uint64_t> identity;  // Device and inode.
  uint64_t size;                           // Zero unless it is a regular file.
  bool regular;
  bool folder;
};

// Follows links. "-" is standard input. Empty, with errno set, if there is no such file.
std::optional<FileInfo> Inspect(const std::string& path);

struct Input {
  std::string path;
  std::string signature_path;
  FileInfo info;
};

// A folder stands for the regular files under it, in order of name, less their own FILE.sig. A path
// given twice counts once. `signature`, unless empty, is the signature's path for the only file.
absl::StatusOr<std::vector<Input>> ListInputs(const std::vector<std::string>& paths,
                                              const std::string& signature);

// Removes each input that is another's signature.
void DropSignatures(std::vector<Input>& inputs);

}  // namespace canopy::cli
