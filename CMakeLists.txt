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

nanobind_add_module(_engine NOMINSIZE forestcoll_cli/simulate/native/bindings.cpp)
set_target_properties(_engine PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY simulate)
# A fused multiply-add would round otherwise than the reference implementation does.
target_compile_options(_engine PRIVATE $<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-ffp-contract=off>)
install(TARGETS _engine LIBRARY DESTINATION forestcoll_cli/simulate)

foreach(package targets verify)
  file(GLOB sources forestcoll_cli/${package}/native/*.cpp)
  nanobind_add_module(_${package} NOMINSIZE ${sources})
  set_target_properties(_${package} PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
  install(TARGETS _${package} LIBRARY DESTINATION forestcoll_cli/${package})
endforeach()
