#include "cpu/thread_pool.h"

#include <array>
#include <cstring>

#include "cpu/kernels.h"

namespace canopy::cpu {
namespace {

[[gnu::noinline]] void WipeStack() {
  std::array<char, kKernelStackBytes> stack;
  explicit_bzero(stack.data(), stack.size());
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wanted_.notify_all();
}

void ThreadPool::Run(engine::Priority priority, size_t pieces,
                     absl::FunctionRef<void(size_t)> work) {
  if (pieces == 0) return;
  Job job{.work = work, .pieces = pieces};
  std::unique_lock lock(mutex_);
  (priority == engine::Priority::kUrgent ? urgent_ : others_).push_back(&job);
  lock.unlock();
  if (pieces == 1) {
    wanted_.notify_one();
  } else {
    wanted_.notify_all();
  }
  lock.lock();
  job.done.wait(lock, [&] { return job.finished == pieces; });
}

void ThreadPool::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    wanted_.wait(lock, [&] { return stopping_ || !urgent_.empty() || !others_.empty(); });
    if (stopping_) return;
    std::deque<Job*>& queue = urgent_.empty() ? others_ : urgent_;
    Job& job = *queue.front();
    queue.pop_front();
    const size_t piece = job.started++;
    if (job.started < job.pieces) queue.push_back(&job);
    lock.unlock();
    job.work(piece);
    WipeStack();
    lock.lock();
    if (++job.finished == job.pieces) job.done.notify_one();
  }
}

}  // namespace canopy::cpu
