set(CPU cortex-m55)
include(${CMAKE_CURRENT_LIST_DIR}/arm-gcc.cmake)
