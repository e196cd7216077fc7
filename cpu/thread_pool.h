// The threads that do all of a CPU backend's hashing.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/backend.h"

namespace canopy::cpu {

// Thread-safe. Callers only wait, so no more cores are busy than the pool has threads.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();  // No Run() may be in progress.

  size_t threads() const { return threads_.size(); }

  // Calls work(0) to work(pieces - 1), and returns when all have. Urgent pieces go first; beyond
  // that, the calls in progress take turns piece by piece. A thread wipes its stack after each.
  void Run(engine::Priority priority, size_t pieces, absl::FunctionRef<void(size_t)> work);

 private:
  struct Job {
    absl::FunctionRef<void(size_t)> work;
    size_t pieces;
    size_t started = 0;
    size_t finished = 0;
    std::condition_variable done;
  };

  void Work();

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<Job*> urgent_;  // Jobs with a piece to start.
  std::deque<Job*> others_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace canopy::cpu
