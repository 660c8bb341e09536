# The shared library recurra::c, which exports the C API and nothing else. For WebAssembly, the same
# sources make the module that js/recurra.js loads.

file(GLOB_RECURSE c_api_sources CONFIGURE_DEPENDS src/c_api/*.cpp)
if(NOT RECURRA_TRAINING)
  list(FILTER c_api_sources EXCLUDE REGEX "/src/c_api/training/")
endif()

if(EMSCRIPTEN)
  add_executable(recurra_c ${c_api_sources})
else()
  add_library(recurra_c SHARED ${c_api_sources})
  add_library(recurra::c ALIAS recurra_c)
  set_target_properties(recurra_c PROPERTIES
    EXPORT_NAME c VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
target_include_directories(recurra_c
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_compile_definitions(recurra_c
  PRIVATE RECURRA_BUILDING_C_API RECURRA_VERSION="${PROJECT_VERSION}")
target_compile_options(recurra_c PRIVATE ${RECURRA_FLAGS})
target_link_libraries(recurra_c PRIVATE recurra)
recurra_compile_in_units(recurra_c 13)

# Hidden visibility does not reach the standard library's templates, so the linker is told too.
if(EMSCRIPTEN)
  include(cmake/webassembly.cmake)
elseif(APPLE)
  target_link_options(recurra_c PRIVATE LINKER:-dead_strip)
  if(NOT RECURRA_LINKER_TAKES_NO_EXPORT_LIST)
    target_link_options(recurra_c PRIVATE
      LINKER:-exported_symbols_list,${PROJECT_SOURCE_DIR}/cmake/exports.txt)
  endif()
elseif(WIN32)
  # The compiler's runtime goes inside, so that the DLL needs only Windows.
  target_link_options(recurra_c PRIVATE -static LINKER:--gc-sections)
  set_target_properties(recurra_c PROPERTIES PREFIX "")
else()
  target_link_options(recurra_c PRIVATE
    LINKER:--gc-sections LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  if(NOT RECURRA_SANITIZE)
    target_link_options(recurra_c PRIVATE LINKER:--no-undefined)
  endif()
endif()
