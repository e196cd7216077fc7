#include "common/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace canopy::common {
namespace {

// Hidden, so that nothing reads what a killed process leaves behind.
constexpr std::string_view kUnfinishedPrefix = ".canopy-unfinished-";

absl::Status WriteAll(int fd, const std::filesystem::path& path, slhdsa::Bytes contents) {
  while (!contents.empty()) {
    const ssize_t written = write(fd, contents.data(), contents.size());
    if (written < 0) return FileError(path, "write");
    contents = contents.subspan(written);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status InFile(const std::filesystem::path& path, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(),
          absl::StrCat(absl::Utf8SafeCHexEscape(path.native()), ": ", status.message())};
}

absl::Status FileError(const std::filesystem::path& path, std::string_view verb) {
  const int error = errno;
  return InFile(path, absl::ErrnoToStatus(error, absl::StrCat("cannot ", verb)));
}

absl::StatusOr<slhdsa::SecretBytes> ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return FileError(path, "read");
  const absl::Cleanup close_file = [fd] { close(fd); };
  struct stat info{};
  if (fstat(fd, &info) != 0) return FileError(path, "read");
  if (!S_ISREG(info.st_mode)) return InFile(path, absl::InvalidArgumentError("not a regular file"));
  if (static_cast<size_t>(info.st_size) > max_bytes) {
    return InFile(path, absl::InvalidArgumentError(
                            absl::StrCat("larger than the limit of ", max_bytes, " bytes")));
  }
  slhdsa::SecretBytes contents(info.st_size);
  for (size_t size = 0; size < contents.size();) {
    const ssize_t got = read(fd, contents.data() + size, contents.size() - size);
    if (got < 0) return FileError(path, "read");
    size += got;
    if (got == 0) contents.resize(size);
  }
  return contents;
}

absl::StatusOr<slhdsa::SecretBytes> ReadSecretLine(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = 1024;
  ABSL_ASSIGN_OR_RETURN(const slhdsa::SecretBytes contents, ReadFile(path, kMaxBytes));
  const std::string_view text = absl::StripPrefix(slhdsa::AsText(contents), "\xEF\xBB\xBF");
  if (text.find('\0') != std::string_view::npos) {
    return InFile(path, absl::InvalidArgumentError("holds a zero byte; save it as UTF-8 text"));
  }
  const std::vector<std::string_view> lines =
      absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  if (lines.size() != 1) {
    return InFile(path, absl::InvalidArgumentError(lines.empty() ? "the file is empty"
                                                                 : "has more than one line"));
  }
  const std::string_view line = lines.front();
  return slhdsa::SecretBytes(line.begin(), line.end());
}

absl::Status WriteFile(const std::filesystem::path& path, slhdsa::Bytes contents,
                       const WriteOptions& options) {
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  std::string temporary = folder / absl::StrCat(kUnfinishedPrefix, "XXXXXX");
  const int fd = mkostemp(temporary.data(), O_CLOEXEC);
  if (fd < 0) return FileError(path, "create");
  {
    const absl::Cleanup discard = [&] {
      close(fd);
      unlink(temporary.c_str());
    };
    if (fchmod(fd, options.mode) != 0) return FileError(path, "create");
    ABSL_RETURN_IF_ERROR(WriteAll(fd, path, contents));
    if (options.sync && fsync(fd) != 0) return FileError(path, "write");
    // Unlike rename, link refuses to replace a file.
    const auto publish = options.replace ? rename : link;
    if (publish(temporary.c_str(), path.c_str()) != 0) return FileError(path, "create");
  }
  return options.sync_folder ? SyncFolder(folder) : absl::OkStatus();
}

absl::Status SyncFolder(const std::filesystem::path& folder) {
  const int fd = open(folder.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY);
  if (fd < 0) return FileError(folder, "open");
  const absl::Cleanup close_folder = [fd] { close(fd); };
  return fsync(fd) == 0 ? absl::OkStatus() : FileError(folder, "write");
}

void RemoveUnfinishedFiles(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().native().starts_with(kUnfinishedPrefix)) {
      unlink(entry->path().c_str());
    }
  }
}

}  // namespace canopy::common
