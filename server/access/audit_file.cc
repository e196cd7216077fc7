#include "server/access/audit_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "absl/status/status_macros.h"
#include "common/files.h"

namespace canopy::server {
namespace {

bool EndsInsideLine(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  char last = '\n';
  file.seekg(-1, std::ios::end).get(last);
  return last != '\n';
}

}  // namespace

AuditFile::~AuditFile() {
  if (fd_ >= 0) close(fd_);
}

absl::Status AuditFile::Open() {
  struct stat now{};
  if (fd_ >= 0 && stat(path_.c_str(), &now) == 0 && now.st_dev == opened_.st_dev &&
      now.st_ino == opened_.st_ino) {
    return absl::OkStatus();
  }
  // O_NONBLOCK makes a pipe with no reader an error here. Writes do block.
  const int fd = open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);
  if (fd < 0) return common::FileError(path_, "open");
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
  if (fcntl(fd_, F_SETFL, O_APPEND) != 0 || fstat(fd_, &opened_) != 0) {
    return common::FileError(path_, "open");
  }
  torn_ = S_ISREG(opened_.st_mode) && EndsInsideLine(path_);
  // A new file's name must outlast a power cut too. Its folder need not be readable.
  if (sync_) common::SyncFolder(std::filesystem::absolute(path_).parent_path()).IgnoreError();
  return absl::OkStatus();
}

absl::Status AuditFile::WriteAll(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd_, text.data(), text.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return common::FileError(path_, "write");
    torn_ = text[written - 1] != '\n';
    text.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status AuditFile::Append(std::string_view lines) {
  ABSL_RETURN_IF_ERROR(Open());
  // Someone may have made room by emptying the file.
  if (torn_ && S_ISREG(opened_.st_mode)) torn_ = EndsInsideLine(path_);
  if (torn_) {
    ABSL_RETURN_IF_ERROR(WriteAll("\n"));
  }
  ABSL_RETURN_IF_ERROR(WriteAll(lines));
  if (sync_ && S_ISREG(opened_.st_mode) && fdatasync(fd_) != 0) {
    return common::FileError(path_, "write");
  }
  return absl::OkStatus();
}

}  // namespace canopy::server
