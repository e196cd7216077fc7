#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "absl/log/globals.h"
#include "tests/fuzz/target.h"

namespace canopy::fuzz {
namespace {

constexpr int kInputsPerTarget = 2000;

void Mutate(std::string& input, const std::string& other, std::mt19937_64& random) {
  // Most of a request's structure comes before its long values.
  const size_t reach = random() % 2 == 0 ? input.size() : std::min<size_t>(input.size(), 100);
  const size_t at = random() % (reach + 1);
  const size_t length = 1 + random() % 16;
  switch (random() % 6) {
    case 0:
      if (at < input.size()) input[at] = static_cast<char>(input[at] ^ (1 << random() % 8));
      break;
    case 1:
      input.replace(at, random() % 2, 1, static_cast<char>(random()));
      break;
    case 2:
      input.erase(at, length);
      break;
    case 3:
      input.resize(at);
      break;
    case 4:
      input.insert(at, other.substr(random() % other.size(), length));
      break;
    default:
      input += other;
  }
}

TEST(FuzzTest, MutatedInputsBreakNoPromise) {
  // Protobuf logs each string that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  for (const Target& target : AllTargets()) {
    SCOPED_TRACE(target.name);
    ASSERT_FALSE(target.seeds.empty());
    for (const std::string& seed : target.seeds) {
      EXPECT_TRUE(target.run(seed)) << seed.substr(0, 200);
    }
    std::mt19937_64 random(1);
    const auto any_seed = [&] { return target.seeds[random() % target.seeds.size()]; };
    int accepted = 0;
    for (int i = 0; i < kInputsPerTarget; ++i) {
      std::string input = any_seed();
      for (int edits = 1 + i % 3; edits > 0; --edits) Mutate(input, any_seed(), random);
      accepted += target.run(input) ? 1 : 0;
    }
    EXPECT_GT(accepted, 0) << "no input gets past the first check";
    EXPECT_LT(accepted, kInputsPerTarget);
  }
}

}  // namespace
}  // namespace canopy::fuzz
