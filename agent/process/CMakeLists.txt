add_subdirectory(keeper)
