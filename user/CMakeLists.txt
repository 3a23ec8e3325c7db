# SPDX-License-Identifier: MIT
# The runtime, for FetchContent (SOURCE_SUBDIR user) and add_subdirectory. The project itself is
# built with make, and takes its version from here.
cmake_minimum_required(VERSION 3.18)
project(softhca VERSION 0.1.0 LANGUAGES CXX)

if(NOT TARGET fmt::fmt)
    find_package(fmt 9 REQUIRED)
endif()
find_package(Threads REQUIRED)

add_library(softhca INTERFACE)
add_library(softhca::softhca ALIAS softhca)
target_include_directories(softhca SYSTEM INTERFACE
    "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/../uapi")
target_compile_features(softhca INTERFACE cxx_std_20)
target_link_libraries(softhca INTERFACE fmt::fmt Threads::Threads)

# The libraries are named, not looked for, so that only those who use this target need them.
add_library(softhca_libibverbs INTERFACE)
add_library(softhca::libibverbs ALIAS softhca_libibverbs)
target_compile_definitions(softhca_libibverbs INTERFACE SOFTHCA_LIBIBVERBS)
target_link_libraries(softhca_libibverbs INTERFACE softhca ibverbs rdmacm)
