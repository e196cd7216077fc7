// Writing signatures without ever harming another file, or leaving part of one.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "client/cli/inputs.h"

namespace canopy::cli {

// An error if a signature would replace an input, anything but a regular file or, unless `force`,
// a file that cannot be an earlier SLH-DSA signature.
absl::Status CheckDestinations(std::span<const Input> inputs, bool force);

class SignatureWriter {
 public:
  // From here on, SIGINT, SIGTERM and SIGHUP end the process only between writes. Make one, before
  // the process has started any thread.
  SignatureWriter();

  // Thread-safe. The file appears whole or not at all.
  absl::Status Write(const std::string& path, std::string_view signature) const;

 private:
  mode_t mode_;
};

}  // namespace canopy::cli
