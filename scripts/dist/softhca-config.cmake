# SPDX-License-Identifier: MIT
# Defines softhca::softhca, the header-only runtime, and softhca::libibverbs, which adds its back
# end for other adapters. The installed tree may be moved.
include(CMakeFindDependencyMacro)
if(NOT TARGET fmt::fmt)
    find_dependency(fmt 9)
endif()
find_dependency(Threads)

if(NOT TARGET softhca::softhca)
    get_filename_component(_softhca_include "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
    add_library(softhca::softhca INTERFACE IMPORTED)
    set_target_properties(softhca::softhca PROPERTIES
        INTERFACE_INCLUDE_DIRECTORIES "${_softhca_include}"
        INTERFACE_COMPILE_FEATURES cxx_std_20
        INTERFACE_LINK_LIBRARIES "fmt::fmt;Threads::Threads")
    unset(_softhca_include)

    add_library(softhca::libibverbs INTERFACE IMPORTED)
    set_target_properties(softhca::libibverbs PROPERTIES
        INTERFACE_COMPILE_DEFINITIONS SOFTHCA_LIBIBVERBS
        INTERFACE_LINK_LIBRARIES "softhca::softhca;ibverbs;rdmacm")
endif()
