# cmake -S examples/c -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(bellwire_examples C CXX)
add_compile_options(-Wall -Wextra -Werror)

find_package(Bellwire REQUIRED)
foreach(name get dispatch main_loop threads)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} Bellwire::bellwire)
endforeach()
add_executable(publish publish.c)
target_link_libraries(publish Bellwire::bellwire_static)

find_package(PkgConfig)
pkg_check_modules(OMNIORB IMPORTED_TARGET omniCOS4 omniDynamic4)
if(OMNIORB_FOUND)
  add_executable(channel channel.cc)
  target_link_libraries(channel Bellwire::bellwire PkgConfig::OMNIORB)
endif()
