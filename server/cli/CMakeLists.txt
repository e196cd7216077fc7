add_executable(canopyd
  key_commands.cc
  main.cc
  serve_command.cc
  serve_flags.cc
  tune_command.cc
)
target_link_libraries(canopyd PRIVATE
  canopy_cpu canopy_gpu canopy_server CLI11::CLI11 absl::log_initialize)
