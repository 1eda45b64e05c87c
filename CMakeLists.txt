cmake_minimum_required(VERSION 3.18)
project(forestcoll LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(native forestcoll_cli/solve/native)
nanobind_add_module(_native NOMINSIZE
  ${native}/bindings.cpp ${native}/cuts.cpp ${native}/growth.cpp ${native}/layers.cpp)
install(TARGETS _native LIBRARY DESTINATION forestcoll_cli/solve)
