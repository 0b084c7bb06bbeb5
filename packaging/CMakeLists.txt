include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# gpuherd looks for its helpers in ../libexec/gpuherd, wherever the tree is moved to.
install(TARGETS gpuherd DESTINATION bin)
gpuherd_install_helpers(libexec/gpuherd)

foreach(library binding client common jobfile model topology)
  set_target_properties(gpuherd_${library} PROPERTIES EXPORT_NAME ${library})
  install(TARGETS gpuherd_${library} EXPORT gpuherdTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
# <gpuherd/gpuherd.hpp>, and all that it includes.
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/gpuherd)
install(FILES ../client/gpuherd.hpp DESTINATION ${headers})
foreach(header
    client/buffer client/client client/queue client/steps client/task
    common/arrays/intervals common/arrays/values model/jobs/kernel_call model/jobs/parameter_reads
    model/jobs/pins model/jobs/steps common/boxed common/limits common/id common/devices/device_index
    cluster/binding cluster/rank_plan jobfile/job_file
    common/arrays/dtype common/arrays/layout common/devices/api common/devices/device
    common/devices/pci_address common/error model/hosts model/ids model/jobs/argument model/jobs/built_in
    model/jobs/job model/jobs/job_details model/jobs/job_edit model/jobs/parameter
    model/jobs/kernel_source model/jobs/launch model/jobs/overview
    model/jobs/ranges model/jobs/report model/scheduling/sharing model/places common/posix/environment
    common/posix/process_limits common/topology/topology)
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES ../${header}.hpp DESTINATION ${headers}/${folder})
endforeach()
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gpuherd)
install(EXPORT gpuherdTargets NAMESPACE gpuherd:: DESTINATION ${package_folder})
write_basic_package_version_file(gpuherdConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES gpuherdConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/gpuherdConfigVersion.cmake
        DESTINATION ${package_folder})

install(FILES gpuherd.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES gpuherd.bash DESTINATION share/bash-completion/completions RENAME gpuherd)
install(FILES _gpuherd DESTINATION share/zsh/vendor-completions)
install(FILES gpuherd.service DESTINATION lib/systemd/user)
install(FILES gpuherd-arbiter.service DESTINATION lib/systemd/system)
install(FILES gpuherd.sysusers DESTINATION lib/sysusers.d RENAME gpuherd.conf)
install(DIRECTORY ../configs ../examples DESTINATION share/gpuherd
        PATTERN out EXCLUDE PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY ../docs DESTINATION share/doc/gpuherd)
install(FILES ../README.md ../CHANGELOG.md DESTINATION share/doc/gpuherd)
# What the manual links to.
foreach(folder ../../gpuherd/configs ../../gpuherd/examples
        ../../../include/gpuherd/client ../../../include/gpuherd/common ../../../include/gpuherd/model)
  get_filename_component(name ${folder} NAME)
  file(CREATE_LINK ${folder} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION share/doc/gpuherd)
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The gpuherd maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/postinst)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "pocl-opencl-icd | opencl-icd, git")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfmt-dev, libhwloc-dev")
set(CPACK_OUTPUT_CONFIG_FILE "${PROJECT_BINARY_DIR}/CPackConfig.cmake")
include(CPack)
