// An engine on the CPU backend, with hooks.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "cpu/cpu_backend.h"
#include "engine/engine.h"
#include "tests/support/decorators.h"
#include "tests/support/must.h"
#include "tests/support/signing.h"

namespace canopy::test {

// Waits far longer than it should need to.
inline bool Eventually(const std::function<bool()>& condition) {
  const absl::Time end = absl::Now() + absl::Seconds(60);
  while (!condition() && absl::Now() < end) absl::SleepFor(absl::Milliseconds(2));
  return condition();
}

// The engine is the test's own variable, so that it stops before what its hooks refer to goes.
class EngineFixture : public testing::Test {
 protected:
  static std::unique_ptr<engine::Backend> Cpu() { return Must(cpu::CreateBackend({.threads = 2})); }
  static std::unique_ptr<engine::Backend> Hooked(HookedBackend::Hooks hooks) {
    return std::make_unique<HookedBackend>(Cpu(), std::move(hooks));
  }
  // There is no cache unless `options` sizes one.
  std::unique_ptr<engine::Engine> Start(std::unique_ptr<engine::Backend> backend,
                                        engine::Options options = {}) {
    options.cache_bytes = options.cache_bytes.value_or(0);
    options.self_test = false;
    options.observer = &recorder_;
    return Must(engine::Engine::Create(std::move(backend), options));
  }
  KeyPtr NewKey(engine::Engine& engine) { return MakeKey(engine, set_, random_); }
  void ExpectSignsRight(engine::Engine& engine, const KeyPtr& key) {
    const ByteString text = RandomBytes(random_, 32);
    EXPECT_TRUE(Must(Sign(engine, key, DigestOf(*key, text))) == OpenSslSignature(*key, text));
  }

  const slhdsa::ParameterSet& set_ = Set("SHA2-128f");
  std::mt19937_64 random_{4};
  Recorder recorder_;
};

}  // namespace canopy::test
