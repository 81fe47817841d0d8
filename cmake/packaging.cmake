# Installation, the Debian package and the Python package.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

option(THIMBLE_PYTHON "Build the Python package; needs nanobind in the Python that is found" OFF)
if(THIMBLE_PYTHON)
  add_subdirectory(python)
endif()

set(program_destination ${CMAKE_INSTALL_BINDIR})
set(config_destination ${CMAKE_INSTALL_DATADIR}/cmake/Thimble)
configure_package_config_file(cmake/ThimbleConfig.cmake.in ThimbleConfig.cmake
  INSTALL_DESTINATION ${config_destination} PATH_VARS CMAKE_INSTALL_BINDIR)
# The package is a program, so a 32-bit cross build may use it.
write_basic_package_version_file(ThimbleConfigVersion.cmake
  COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)

if(SKBUILD)
  # pip puts these in the environment's bin/ and share/.
  set(program_destination ${SKBUILD_SCRIPTS_DIR})
  set(config_destination ${SKBUILD_DATA_DIR}/${config_destination})
else()
  install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/thimble RENAME copyright)
  install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/thimble)
endif()
install(TARGETS thimble RUNTIME DESTINATION ${program_destination})
install(FILES ${PROJECT_BINARY_DIR}/ThimbleConfig.cmake
              ${PROJECT_BINARY_DIR}/ThimbleConfigVersion.cmake cmake/ThimbleAddModel.cmake
        DESTINATION ${config_destination})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME thimble)
set(CPACK_PACKAGE_CONTACT "The Thimble project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiles neural networks into integer code for Arm Cortex-M")
set(CPACK_PACKAGE_DESCRIPTION
    "Turns a PyTorch, TFLite or ONNX model into freestanding source files, and runs them in QEMU.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
    "g++, gcc-arm-none-eabi, libnewlib-arm-none-eabi, libstdc++-arm-none-eabi-dev, qemu-system-arm")
include(CPack)
