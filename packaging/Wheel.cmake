# What pip installs. The programs lie in bin/ and libexec/ of the environment, as in any other
# installation, so `gpuherd` starts without Python.
set(helpers ${SKBUILD_DATA_DIR}/libexec/gpuherd)
install(TARGETS _native DESTINATION gpuherd)
install(FILES ${PROJECT_BINARY_DIR}/bin/python/gpuherd/_version.py DESTINATION gpuherd)
install(TARGETS gpuherd DESTINATION ${SKBUILD_SCRIPTS_DIR})

if(NOT GPUHERD_SELF_CONTAINED)
  gpuherd_install_helpers(${helpers})
  return()
endif()

gpuherd_install_helpers(${helpers} RUNTIME_DEPENDENCY_SET libraries)
install(RUNTIME_DEPENDENCY_SET libraries DESTINATION ${helpers}/lib
  PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|util|gcc_s))\\.so")
# A wheel has no links, so each library stays only under the name that programs ask for.
install(CODE "
  file(GLOB libraries \"${helpers}/lib/*\")
  foreach(library IN LISTS libraries)
    if(IS_SYMLINK \${library})
      file(REAL_PATH \${library} target)
      file(RENAME \${target} \${library})
    endif()
  endforeach()")
# The command and the module read tables, and lie apart from the helpers.
install(FILES ${CSV_LIBRARY} DESTINATION gpuherd RENAME libcsv.so.3)
install(FILES ${CSV_LIBRARY} DESTINATION ${helpers}/lib RENAME libcsv.so.3)
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(gpuherd PROPERTIES INSTALL_RPATH "$ORIGIN/../libexec/gpuherd/lib")
file(GLOB nanobind_licence ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${nanobind_licence} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/nanobind)
install(DIRECTORY ${GPUHERD_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
