set(CPU cortex-m4)
include(${CMAKE_CURRENT_LIST_DIR}/../firmware/arm-gcc.cmake)
