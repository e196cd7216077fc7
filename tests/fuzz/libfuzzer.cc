// libFuzzer's way in. An input's first byte picks its target. scripts/fuzz builds and runs this.
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "absl/log/globals.h"
#include "absl/strings/str_cat.h"
#include "tests/fuzz/target.h"

namespace {

const std::vector<canopy::fuzz::Target>& Targets() {
  static const auto* const targets = new auto(canopy::fuzz::AllTargets());
  return *targets;
}

}  // namespace

// Writes the seeds into the corpus, if the last argument is that folder.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  for (size_t i = 0; i < Targets().size() && is_directory(corpus); ++i) {
    int number = 0;
    for (const std::string& seed : Targets()[i].seeds) {
      std::ofstream(corpus / absl::StrCat(Targets()[i].name, "-", ++number))
          << static_cast<char>(i) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0 || data[0] >= Targets().size()) return -1;
  Targets()[data[0]].run({reinterpret_cast<const char*>(data) + 1, size - 1});
  return 0;
}
