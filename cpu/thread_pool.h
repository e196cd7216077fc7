// The threads that do all of a CPU backend's hashing.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <initializer_list>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/backend.h"

namespace canopy::cpu {

// Thread-safe. Callers only wait, so no more cores are busy than the pool has threads.
class ThreadPool {
 public:
  // Calls work(0) to work(pieces - 1), in any order and on any threads. There is at least one.
  struct Stage {
    size_t pieces;
    absl::FunctionRef<void(size_t)> work;
  };

  explicit ThreadPool(int threads);
  ~ThreadPool();  // No Run() may be in progress.

  size_t threads() const { return threads_.size(); }

  // Runs the stages one after another, and returns once their threads have wiped their stacks.
  // Urgent calls overtake the others, and take turns among themselves piece by piece. The others
  // finish in the order that they came, so that they do not all leave the pool at once.
  void Run(engine::Priority priority, std::initializer_list<Stage> stages);

 private:
  struct Job {
    bool urgent;
    const Stage* stage;
    const Stage* end;
    std::atomic<size_t> next_piece = 0;
    int workers = 0;
    std::condition_variable done;
  };

  void Work();
  // Runs pieces until there are none left, or an urgent job wants the thread.
  void RunPieces(Job& job) const;
  // These need the lock.
  void Offer(Job& job, bool first_in_line);
  void Leave(Job& job);

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::list<Job*> urgent_;  // Jobs that may have a piece to start.
  std::list<Job*> others_;
  std::atomic<size_t> urgent_jobs_ = 0;  // The size of urgent_, to be read without the lock.
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace canopy::cpu
