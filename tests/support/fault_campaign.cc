#include "tests/support/fault_campaign.h"

#include <gtest/gtest.h>

#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "engine/cache_plan.h"
#include "engine/health.h"
#include "tests/support/decorators.h"
#include "tests/support/must.h"
#include "tests/support/signing.h"

namespace canopy::test {
namespace {

using engine::Batch;
using engine::Operation;
using engine::Stream;

constexpr std::array<std::string_view, kTargets> kNames = {
    "chain value",    "leaf",        "inner node",  "root",       "FORS value",
    "skipped kernel", "cache build", "cached tree", "job record", "key material",
    "output",         "batch count", "bad lane"};

// Two layers of the sets with the smallest trees: both kinds of layer, and quick to rebuild.
constexpr size_t kCacheBytes = 2048;

// A key, and messages whose signatures OpenSSL has made.
struct Subject {
  KeyPtr key;
  std::array<slhdsa::Digest, 4> digests;
  std::array<ByteString, 4> signatures;
};

class Driver {
 public:
  Driver(FaultInjector& injector, const Campaign& campaign)
      : injector_(injector), campaign_(campaign) {
    StartEngine();
    for (const std::string_view name : campaign.sets) {
      if (subjects_.contains(name)) continue;
      Subject& subject = subjects_[name];
      subject.key = MakeKey(*engine_, Set(name), random_);
      for (size_t i = 0; i < subject.digests.size(); ++i) {
        const ByteString message = RandomBytes(random_, 32);
        subject.digests[i] = DigestOf(*subject.key, message);
        subject.signatures[i] = OpenSslSignature(*subject.key, message);
      }
    }
  }

  // Empty if the fault did not happen.
  std::optional<Tally> Try(Target target) {
    Subject& subject = subjects_.at(campaign_.sets[random_() % campaign_.sets.size()]);
    SignBatch batch;
    std::vector<ByteString> expected;
    for (int i = 0; i < (target == Target::kBatchCount || random_() % 8 == 0 ? 2 : 1); ++i) {
      const size_t pick = random_() % subject.digests.size();
      batch.Add(subject.key, subject.digests[pick]);
      expected.push_back(subject.signatures[pick]);
    }
    const int faults_before = recorder_.faults();
    Strike(target, subject);
    auto signatures = batch.Run(*engine_);
    const bool struck = Disarm();
    const Tally tally{.injected = 1,
                      .detected = recorder_.faults() > faults_before ? 1 : 0,
                      .wrong = signatures.ok() && *signatures != expected ? 1 : 0,
                      .unanswered = signatures.ok() ? 0 : 1};
    if (!signatures.ok()) {
      StartEngine();
      EXPECT_TRUE(Must(batch.Run(*engine_)) == expected);
    }
    Recover(target, subject);
    return struck ? std::optional(tally) : std::nullopt;
  }

 private:
  void StartEngine() {
    engine_.reset();
    const auto run = [this](Stream& stream, const Batch& batch) { return Run(stream, batch); };
    engine_ = Must(engine::Engine::Create(
        std::make_unique<HookedBackend>(injector_.CreateBackend(),
                                        HookedBackend::Hooks{.run = run}),
        {.passes = campaign_.passes, .cache_bytes_per_key = kCacheBytes, .observer = &recorder_}));
  }

  void BuildCache(const Subject& subject) {
    engine_->Warm(subject.key);
    Must(engine_->WaitForCache());
  }

  void Reload(Subject& subject) {
    subject.key = Load(*engine_, Must(slhdsa::PrivateKey::FromRaw(
                                     subject.key->set(), subject.key->private_key().Raw())));
  }

  // Does the damage now, or arms the hook to.
  void Strike(Target target, Subject& subject) {
    if (target == Target::kCacheBuild) {
      Reload(subject);
    } else {
      BuildCache(subject);
    }
    {
      const std::scoped_lock lock(mutex_);
      struck_ = target == Target::kKeyMaterial;
      if (!struck_) armed_ = target;
      seed_ = random_();
    }
    if (target == Target::kCacheBuild) BuildCache(subject);
    if (target == Target::kKeyMaterial) {
      const engine::KeyMaterial& material = subject.key->material(random_() % campaign_.passes);
      Flip(std::span(const_cast<engine::KeyMaterial*>(&material), 1), random_());
    }
  }

  bool Disarm() {
    const std::scoped_lock lock(mutex_);
    armed_.reset();
    return struck_;
  }

  // Leaves no damage for the next trial, and enough clean batches that faults do not seem chronic.
  void Recover(Target target, Subject& subject) {
    if (target == Target::kKeyMaterial) Reload(subject);
    Must(engine_->WaitForCache());
    for (int i = 0; i < 2 * engine::Health::kFaultCost && i < Debt(); ++i) {
      Must(engine_->GenerateKeys(Set("SHA2-128f"), 1));  // The quickest batch there is.
    }
    faults_paid_for_ = recorder_.faults();
  }
  int Debt() const { return (recorder_.faults() - faults_paid_for_) * engine::Health::kFaultCost; }

  template <typename T>
  static void Flip(std::span<T> values, uint64_t seed) {
    const std::span<std::byte> bytes = std::as_writable_bytes(values);
    bytes[seed / 8 % bytes.size()] ^= std::byte{1} << seed % 8;
  }

  absl::StatusOr<absl::Duration> Run(Stream& stream, const Batch& batch) {
    const std::scoped_lock lock(mutex_);
    const Operation wanted = armed_ == Target::kCacheBuild ? Operation::kCache : Operation::kSign;
    if (!armed_ || batch.operation != wanted) return stream.Run(batch);
    std::mt19937_64 random(seed_);
    // The top tree is built first, and alone. Half of the time, wait for the layer below it.
    if (armed_ == Target::kCacheBuild && random() % 2 == 0 &&
        stream.staging().tree_jobs[0][0].layer + 1 == batch.set->d) {
      return stream.Run(batch);
    }
    const Target target = *armed_;
    if (target != Target::kBadLane) armed_.reset();
    ABSL_ASSIGN_OR_RETURN(struck_, RunWithFault(stream, batch, target, random));
    return absl::ZeroDuration();
  }

  absl::StatusOr<bool> RunWithFault(Stream& stream, Batch batch, Target target,
                                    std::mt19937_64& random) {
    const engine::Staging& staging = stream.staging();
    const std::span jobs = staging.sign_jobs[random() % batch.passes];
    switch (target) {
      case Target::kCacheBuild:
        target = std::array{Target::kLeaf, Target::kInnerNode, Target::kRoot}[random() % 3];
        return injector_.RunWithFault(stream, batch, target, random());
      case Target::kCachedTree: {
        const engine::CachedPath& path = jobs.front().cached;
        if (path.layers == 0) Must(absl::InternalError("the campaign's set has no cache"));
        const uint64_t tree = path.trees[random() % path.layers];
        injector_.FlipBit(tree + random() % engine::CachedTreeBytes(*batch.set), random() % 8);
        break;
      }
      case Target::kJobRecord:
        Flip(jobs.first(batch.count), random());
        break;
      case Target::kBatchCount:
        batch.count += random() % 2 == 0 ? 1 : -1;
        break;
      case Target::kOutput:
        break;
      default:
        return injector_.RunWithFault(stream, batch, target, random());
    }
    ABSL_RETURN_IF_ERROR(stream.Run(batch).status());
    if (target == Target::kOutput && random() % 4 == 0) {
      Flip(staging.receipts.first(batch.count), random());
    } else if (target == Target::kOutput) {
      Flip(staging.data.first(batch.count * batch.set->signature_bytes()), random());
    }
    return true;
  }

  FaultInjector& injector_;
  const Campaign& campaign_;
  std::mt19937_64 random_{2023};
  std::map<std::string_view, Subject> subjects_;
  Recorder recorder_;
  int faults_paid_for_ = 0;

  std::mutex mutex_;  // Held through every batch, so that they run one at a time.
  std::optional<Target> armed_;
  uint64_t seed_ = 0;
  bool struck_ = false;

  std::unique_ptr<engine::Engine> engine_;
};

void Add(const Tally& more, Tally& sum) {
  sum.injected += more.injected;
  sum.detected += more.detected;
  sum.wrong += more.wrong;
  sum.unanswered += more.unanswered;
}

}  // namespace

Tally CampaignResult::total() const {
  Tally sum;
  for (const Tally& tally : by_target) Add(tally, sum);
  return sum;
}

std::ostream& operator<<(std::ostream& out, const CampaignResult& result) {
  out << "target          injected  detected  wrong  engine out\n";
  for (size_t i = 0; i <= kTargets; ++i) {
    const Tally tally = i < kTargets ? result.by_target[i] : result.total();
    out << absl::StrFormat("%-14s %9d %9d %6d %11d\n", i < kTargets ? kNames[i] : "all",
                           tally.injected, tally.detected, tally.wrong, tally.unanswered);
  }
  return out;
}

CampaignResult RunCampaign(FaultInjector& injector, const Campaign& campaign) {
  constexpr int kMaxMisses = 100;
  Driver driver(injector, campaign);
  CampaignResult result;
  for (int i = 0; i < campaign.faults; ++i) {
    const size_t target = i < campaign.bad_lanes ? kTargets - 1 : i % (kTargets - 1);
    std::optional<Tally> tally;
    for (int tries = 0; !tally && tries < kMaxMisses; ++tries) {
      tally = driver.Try(static_cast<Target>(target));
    }
    if (!tally) Must(absl::InternalError(absl::StrCat("no fault ever hit a ", kNames[target])));
    Add(tally.value_or(Tally{}), result.by_target[target]);
  }
  return result;
}

void ExpectNothingEscaped(const CampaignResult& result) {
  for (size_t i = 0; i < kTargets; ++i) {
    const Tally& tally = result.by_target[i];
    EXPECT_GT(tally.detected, 0) << kNames[i];
    EXPECT_EQ(tally.wrong, 0) << kNames[i];
    if (static_cast<Target>(i) != Target::kBadLane) {
      EXPECT_EQ(tally.unanswered, 0) << kNames[i];
    }
  }
}

}  // namespace canopy::test
