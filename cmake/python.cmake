# The extension module recurra._core and its type stub. Outside a wheel's build they are written
# into python/recurra, so that the checkout runs with PYTHONPATH=python.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_core PRIVATE src)
target_compile_definitions(_core PRIVATE RECURRA_VERSION="${PROJECT_VERSION}")
target_compile_options(_core PRIVATE ${RECURRA_FLAGS})
target_link_libraries(_core PRIVATE recurra Python::NumPy)
recurra_compile_in_units(_core 8)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

set(core_stub $<TARGET_FILE_DIR:_core>/_core.pyi)
add_custom_command(TARGET _core POST_BUILD VERBATIM
  COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen --quiet --include-private
    --pattern-file ${PROJECT_SOURCE_DIR}/cmake/stub_patterns.txt
    --import $<TARGET_FILE_DIR:_core> --module _core --output-file ${core_stub})

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION recurra)
  install(FILES ${core_stub} DESTINATION recurra)
else()
  set(RECURRA_MODULE_DIR ${PROJECT_SOURCE_DIR}/python/recurra CACHE PATH "Where _core is written")
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${RECURRA_MODULE_DIR})
endif()
