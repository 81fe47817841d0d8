find_package(GTest REQUIRED)

# Tests spend their time in the library and in QEMU: optimizing them only slows the build.
set(CMAKE_CXX_FLAGS_RELEASE -O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
one_unit_a_folder(test_support ${support_sources})
target_link_libraries(test_support PUBLIC thimble_library GTest::gmock GTest::gtest)

# Each folder of *_test.cpp files is one program: tests/ops becomes build/test_ops.
file(GLOB test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE suites)
list(REMOVE_DUPLICATES suites)
foreach(suite IN LISTS suites)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  add_executable(test_${suite} ${sources})
  one_unit_a_folder(test_${suite} ${sources})
  target_link_libraries(test_${suite} PRIVATE test_support GTest::gtest_main)
  add_dependencies(test_${suite} thimble)
  add_test(NAME ${suite} COMMAND test_${suite} --gtest_brief=1
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

add_subdirectory(fuzz)
