// The memory allocator of programs that move many calls. Linking this replaces glibc's with
// tcmalloc: gRPC frees most blocks on another thread than made them, and a large request is
// cheaper to put in used pages than in fresh ones.
#pragma once

#include <cstddef>

namespace canopy::common {

// The heap grows in huge pages from now on, where the system has them. Call it once.
void UseHugePages();

// Gives the heap's free memory back to the system, all but `kept_bytes`. Thread-safe and cheap.
void TrimHeap(size_t kept_bytes);

}  // namespace canopy::common
