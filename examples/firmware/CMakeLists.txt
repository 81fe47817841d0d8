# Bare-metal firmware that reads digits with two models, for QEMU's Cortex-M55 board:
#
#   cmake -S examples/firmware -B build/firmware --toolchain cortex-m55.cmake
#   cmake --build build/firmware --target run
#
# If Thimble is not in PATH, add -DCMAKE_PREFIX_PATH=where/it/is/installed.
cmake_minimum_required(VERSION 3.21)
project(Digits C)

find_package(Thimble REQUIRED)

set(DIGITS ${CMAKE_CURRENT_SOURCE_DIR}/../digits CACHE PATH "The trained models and their data")
foreach(model cnn gru)
  thimble_add_model(${model}
    MODEL ${DIGITS}/${model}.pt2
    TARGET cortex-m55
    CALIBRATION ${DIGITS}/calibration.npy
    OPTIONS --self-test)
endforeach()

add_executable(digits main.c startup.c)
target_link_libraries(digits PRIVATE cnn gru)
target_link_options(digits PRIVATE -T ${CMAKE_CURRENT_SOURCE_DIR}/board.ld -Wl,--gc-sections
                                   -nostartfiles --specs=nano.specs --specs=rdimon.specs)
# Generated code needs no C++ library.
set_target_properties(digits PROPERTIES LINKER_LANGUAGE C)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")

add_custom_target(run
  COMMAND qemu-system-arm -machine mps3-an547 -nographic -semihosting -kernel $<TARGET_FILE:digits>
  DEPENDS digits)
