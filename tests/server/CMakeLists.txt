add_subdirectory(keys)
