add_subdirectory(keys)
add_subdirectory(access)
