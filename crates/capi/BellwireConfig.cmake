# Gives the targets Bellwire::bellwire and Bellwire::bellwire_static.
if(TARGET Bellwire::bellwire)
  return()
endif()
get_filename_component(_bellwire_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(Bellwire::bellwire SHARED IMPORTED)
set_target_properties(Bellwire::bellwire PROPERTIES
  IMPORTED_LOCATION "${_bellwire_prefix}/lib/libbellwire.so.0"
  INTERFACE_INCLUDE_DIRECTORIES "${_bellwire_prefix}/include")

add_library(Bellwire::bellwire_static STATIC IMPORTED)
set_target_properties(Bellwire::bellwire_static PROPERTIES
  IMPORTED_LOCATION "${_bellwire_prefix}/lib/libbellwire.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_bellwire_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")
