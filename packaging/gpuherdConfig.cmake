include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt)
# Only gpuherd::binding needs hwloc.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(HWLOC QUIET IMPORTED_TARGET hwloc)
endif()
include("${CMAKE_CURRENT_LIST_DIR}/gpuherdTargets.cmake")
