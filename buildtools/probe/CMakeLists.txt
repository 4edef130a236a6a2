# Configures only if the system has the library that WANTED names.
cmake_minimum_required(VERSION 3.24)
project(probe CXX)

if(WANTED STREQUAL "seal")
  include(../../kernels/seal.cmake)
else()
  find_path(SODIUM_INCLUDE_DIR sodium/crypto_core_ristretto255.h REQUIRED)
  find_library(SODIUM_LIBRARY sodium REQUIRED)
endif()
