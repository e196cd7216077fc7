add_library(canopy_batch STATIC
  batch_queue.cc
  batcher.cc
  fair_share.cc
  thread_pool.cc
)
target_link_libraries(canopy_batch PUBLIC
  absl::flat_hash_map absl::node_hash_map absl::status_macros absl::synchronization Threads::Threads)
