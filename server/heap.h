// Keeps glibc's allocator quick under steady load, and small after a burst.
#pragma once

#include <cstddef>

namespace canopy::server {

// Replies are reused from the heap, as fresh pages would cost more than filling them does. Large
// requests go straight back to the system. This applies to the whole process.
void ConfigureHeap();

// gRPC receives requests in small blocks, and glibc keeps those after they are freed.
class HeapTrimmer {
 public:
  // Call this every so often. While the process is far larger than when this object was made, it
  // gives free memory back. It costs an idle server nothing.
  void Check(bool busy);

 private:
  static size_t ResidentBytes();

  const size_t resident_at_start_ = ResidentBytes();
  bool was_busy_ = false;
};

}  // namespace canopy::server
