#include "server/heap.h"

#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <utility>

namespace canopy::server {
namespace {

// More than signing at full speed takes.
constexpr size_t kAllowedGrowth = size_t{512} << 20;

}  // namespace

void ConfigureHeap() {
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

void HeapTrimmer::Check(bool busy) {
  const bool was_busy = std::exchange(was_busy_, busy);
  if ((busy || was_busy) && ResidentBytes() > resident_at_start_ + kAllowedGrowth) malloc_trim(0);
}

size_t HeapTrimmer::ResidentBytes() {
  size_t mapped_pages = 0;
  size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

}  // namespace canopy::server
