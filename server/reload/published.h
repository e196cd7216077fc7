// A value that one thread replaces while others read it.
#pragma once

#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace canopy::server {

template <typename T>
class Published {
 public:
  std::shared_ptr<const T> Get() const {
    const absl::ReaderMutexLock lock(mutex_);
    return value_;
  }

  // The old value is destroyed outside the lock, so readers never wait for that.
  void Set(std::shared_ptr<const T> value) {
    const absl::MutexLock lock(mutex_);
    std::swap(value_, value);
  }

 private:
  mutable absl::Mutex mutex_;
  std::shared_ptr<const T> value_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace canopy::server
