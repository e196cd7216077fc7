#include "common/heap.h"

#include <gperftools/malloc_extension.h>
#include <sys/mman.h>

#include <algorithm>

#include "absl/base/no_destructor.h"

namespace canopy::common {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;

class HugePageSource final : public SysAllocator {
 public:
  void* Alloc(size_t size, size_t* actual_size, size_t alignment) override {
    void* memory = system_->Alloc(size, actual_size, std::max(alignment, kHugePageBytes));
    if (memory != nullptr) madvise(memory, *actual_size, MADV_HUGEPAGE);
    return memory;
  }

 private:
  SysAllocator* system_ = MallocExtension::instance()->GetSystemAllocator();
};

}  // namespace

void UseHugePages() {
  static absl::NoDestructor<HugePageSource> source;
  MallocExtension::instance()->SetSystemAllocator(source.get());
}

void TrimHeap(size_t kept_bytes) {
  MallocExtension& heap = *MallocExtension::instance();
  size_t free_bytes = 0;
  heap.GetNumericProperty("tcmalloc.pageheap_free_bytes", &free_bytes);
  if (free_bytes > kept_bytes) heap.ReleaseToSystem(free_bytes - kept_bytes);
}

}  // namespace canopy::common
