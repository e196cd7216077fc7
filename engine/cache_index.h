// Where each key's cached trees are, and how busy the key is. Signers read it; one CacheBuilder
// fills it.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/backend.h"
#include "engine/cache_plan.h"
#include "engine/cache_stats.h"
#include "engine/task.h"

namespace canopy::engine {

// Thread-safe. Memory that leaves the index is retired, and freed only by FreeRetired(): so a batch
// in flight never loses its trees, and a signer never waits for a backend to free memory.
class CacheIndex {
  // The readers that began between two retirements, and the memory that the later one retired.
  struct Era {
    int readers = 0;
    std::vector<std::unique_ptr<Memory>> retired;
  };

 public:
  // Keeps the addresses that it writes valid for as long as it lives.
  class Reader {
   public:
    explicit Reader(CacheIndex& index);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();

    // Sets the cached path in each pass's jobs, and counts a use of each task's key.
    void WritePaths(std::span<const SignTask> tasks, std::span<const std::span<SignJob>> passes);

   private:
    CacheIndex& index_;
    Era* era_;
  };

  // One layer of a plan.
  struct Goal {
    uint64_t key_id;
    uint32_t depth;
    uint64_t trees;
  };
  // How far a goal has come.
  struct Progress {
    std::shared_ptr<const Key> key;
    uint64_t address;  // Zero if it has no memory yet.
    uint64_t built;
  };

  // `on_change` is told, with no lock held, of a new key or an eviction.
  explicit CacheIndex(std::function<void()> on_change) : on_change_(std::move(on_change)) {}

  // Counts one use of the key.
  void Touch(const std::shared_ptr<const Key>& key);
  // Retires all of the key's trees.
  void Evict(const Key& key);
  std::vector<CacheStats> stats() const;

  // The rest is for the builder's thread alone.

  // Whether any key has been used, or has gone, since the last Plan().
  bool Stale() const;
  // Multiplies past use by `decay`, plans anew, and retires what the plan leaves out.
  std::vector<Goal> Plan(CacheBudget budget, double decay);
  // Empty if the goal is met, or has lapsed because its key has gone or been evicted.
  std::optional<Progress> Find(const Goal& goal) const;
  void Attach(const Goal& goal, std::unique_ptr<Memory> memory);
  // Lets signers use the layer's first `built` trees.
  void Publish(const Goal& goal, uint64_t built);
  // Waits for the readers that might still use retired memory, and frees it.
  void FreeRetired();

 private:
  struct Layer {
    std::unique_ptr<Memory> memory;
    uint64_t address;
    uint64_t trees;
    uint64_t built = 0;
  };
  struct Entry {
    std::weak_ptr<const Key> key;
    const slhdsa::ParameterSet* set;
    double weight = 0;
    std::vector<Layer> layers;  // By depth. Only the last can be partial or unfinished.
  };

  // These need the lock.
  Entry& Use(const std::shared_ptr<const Key>& key, bool& is_new);
  void RetireFrom(Entry& entry, size_t depth);

  std::function<void()> on_change_;
  mutable std::mutex mutex_;
  std::condition_variable reader_left_;
  std::unordered_map<uint64_t, Entry> entries_;  // By Key::id().
  std::list<Era> eras_{1};                       // Oldest first.
  bool used_ = false;
};

}  // namespace canopy::engine
