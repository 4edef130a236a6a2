cmake_minimum_required(VERSION 3.20)
project(obliq_kernels LANGUAGES CXX)

option(OBLIQ_TESTS "Build kernel_tests" OFF)
option(OBLIQ_COVERAGE "Report each basic block to a fuzzer; see .ci/fuzz" OFF)
set(OBLIQ_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Both parties derive parameters in floating point, and must agree on them.
add_compile_options(-Wall -Wextra -Wno-psabi -ffp-contract=off)
if(OBLIQ_SANITIZE)
  add_compile_options(-fsanitize=${OBLIQ_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${OBLIQ_SANITIZE})
endif()

find_package(Threads REQUIRED)
include(seal.cmake)
find_path(SODIUM_INCLUDE_DIR sodium.h REQUIRED)
find_library(SODIUM_LIBRARY sodium REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS base/*.cpp simd/*.cpp transport/*.cpp primitives/*.cpp
     ot/*.cpp rlwe/*.cpp correlations/*.cpp protocols/*.cpp executor/*.cpp active/*.cpp)
list(FILTER sources EXCLUDE REGEX "simd/kernels.cpp$")
add_library(obliq STATIC ${sources})
target_include_directories(obliq PUBLIC .)
# Parsing these is nearly half of most files' time.
set(common_headers <algorithm> <any> <chrono> <cmath> <condition_variable> <coroutine> <deque>
    <functional> <map> <memory> <mutex> <numeric> <span> <string> <vector>)
target_precompile_headers(obliq PRIVATE ${common_headers})
target_include_directories(obliq SYSTEM PUBLIC ${SODIUM_INCLUDE_DIR})
if(TARGET SEAL::seal)
  set(seal SEAL::seal)
else()
  set(seal SEAL::seal_shared)
endif()
target_link_libraries(obliq PUBLIC ${seal} ${SODIUM_LIBRARY} Threads::Threads)

if(OBLIQ_COVERAGE)
  target_compile_options(obliq PRIVATE -fsanitize-coverage=trace-pc)
endif()

# Optional. Each release is known by a header that the other lacks.
find_path(EMP_OT_INCLUDE_DIR NAMES emp-ot/common/cggm.h emp-ot/ferret/ferret_cot.h)
if(EMP_OT_INCLUDE_DIR)
  message(STATUS "Found emp-ot: ${EMP_OT_INCLUDE_DIR}")
  find_path(EMP_TOOL_INCLUDE_DIR emp-tool/emp-tool.h REQUIRED)
  find_library(EMP_TOOL_LIBRARY emp-tool REQUIRED)
  find_package(OpenSSL REQUIRED)
  set(emp_release 0)
  if(EXISTS "${EMP_OT_INCLUDE_DIR}/emp-ot/common/cggm.h")
    set(emp_release 1)
  endif()
  # The flags are for this file alone, which runs only once the processor has been checked.
  set_source_files_properties(ot/emp_release${emp_release}.cpp PROPERTIES
    COMPILE_OPTIONS "-maes;-mpclmul;-msse4.2;-w"
    INCLUDE_DIRECTORIES "${EMP_OT_INCLUDE_DIR};${EMP_TOOL_INCLUDE_DIR}")
  set_source_files_properties(ot/emp_ferret.cpp ot/emp_release${emp_release}.cpp PROPERTIES
    SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS OBLIQ_EMP=${emp_release})
  target_link_libraries(obliq PUBLIC ${EMP_TOOL_LIBRARY} OpenSSL::Crypto)
endif()

# The same source for each instruction set; simd/dispatch.cpp picks one at run time.
set(portable_flags "")
set(avx2_flags -mavx2 -mbmi2 -maes -mpclmul)
set(avx2_vaes_flags ${avx2_flags} -mvaes -mvpclmulqdq)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx512_vaes_flags ${avx512_flags} -mvaes -mvpclmulqdq -mavx512ifma)
foreach(level portable avx2 avx2_vaes avx512 avx512_vaes)
  add_library(${level} OBJECT simd/kernels.cpp)
  target_include_directories(${level} PRIVATE .)
  target_compile_definitions(${level} PRIVATE OBLIQ_KERNELS=${level}_kernels)
  target_compile_options(${level} PRIVATE ${${level}_flags})
  target_sources(obliq PRIVATE $<TARGET_OBJECTS:${level}>)
endforeach()

find_package(Python COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG)
if(pybind11_FOUND)
  file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
  pybind11_add_module(_kernels NO_EXTRAS ${bindings})
  target_link_libraries(_kernels PRIVATE obliq ${CMAKE_DL_LIBS})
  # Another package may load its own SEAL or libsodium into the same process.
  target_link_options(_kernels PRIVATE -Wl,--exclude-libs,ALL)
endif()

if(OBLIQ_TESTS)
  find_package(doctest REQUIRED)
  file(GLOB tests CONFIGURE_DEPENDS ../tests/kernels/native/*.cpp)
  add_executable(kernel_tests ${tests})
  target_precompile_headers(kernel_tests PRIVATE ${common_headers} <future>)
  target_link_libraries(kernel_tests PRIVATE obliq doctest::doctest)
  file(GLOB limits CONFIGURE_DEPENDS ../benchmarks/*.cpp)
  if(limits)
    add_executable(kernel_limits ${limits})
    target_link_libraries(kernel_limits PRIVATE obliq)
  endif()
endif()
