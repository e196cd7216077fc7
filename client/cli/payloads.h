// From a file to what gets signed: its contents in pure mode, or their digest in pre-hash mode.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "client/cli/inputs.h"
#include "client/cli/service.h"
#include "client/client.h"
#include "slhdsa/key_file.h"
#include "slhdsa/message.h"

namespace canopy::cli {

struct Mode {
  const slhdsa::PreHash* hash = nullptr;  // Null in pure mode.
  std::string context;
  size_t max_pure_bytes = client::kMaxItemBytes;
};

// The mode that the options ask for. Without --hash, --prehash means the hash that RFC 9909 pairs
// with the key's parameter set; the first form asks the server for that set.
absl::StatusOr<Mode> ChooseMode(const FileFlags& flags, const Service& service);
absl::StatusOr<Mode> ChooseMode(const FileFlags& flags, const slhdsa::KeyFile& key);

// Pre-hash mode takes constant memory. Adds to `bytes_read` as it goes.
absl::StatusOr<client::Payload> ReadPayload(const Input& input, const Mode& mode,
                                            std::atomic<uint64_t>& bytes_read);

// Stops once it has more bytes than any signature.
absl::StatusOr<std::string> ReadSignature(const std::string& path);

// A server's refusal of one file, with advice if the file is too large for pure mode.
absl::Status ExplainRefusal(const Input& input, const Mode& mode, const absl::Status& status);

}  // namespace canopy::cli
