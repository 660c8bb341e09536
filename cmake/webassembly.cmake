# Makes the JavaScript package, in the build's folder `recurra`. The module has none of Emscripten's
# JavaScript, so it also loads where that cannot, as in an AudioWorklet.

set(package ${PROJECT_BINARY_DIR}/recurra)
set(wrapper ${PROJECT_SOURCE_DIR}/js/recurra.js)

# It exports the functions that the wrapper calls, and the linker drops the rest.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${wrapper})
file(READ ${wrapper} wrapper_text)
string(REGEX MATCHALL "\\.recurra_[a-z_]+" exports "${wrapper_text}")
list(REMOVE_DUPLICATES exports)
list(TRANSFORM exports REPLACE "^\\." "_")
list(JOIN exports "," exports)

set_target_properties(recurra_c PROPERTIES
  OUTPUT_NAME recurra SUFFIX .wasm RUNTIME_OUTPUT_DIRECTORY ${package})
target_link_options(recurra_c PRIVATE
  --no-entry -sSTANDALONE_WASM -sFILESYSTEM=0 -sALLOW_MEMORY_GROWTH -sSTACK_SIZE=2MB
  -O1 LINKER:--stack-first,--strip-all,--lto-O2 -sEXPORTED_FUNCTIONS=_malloc,_free,${exports})

# At -O2 Emscripten would run Binaryen itself, with options that conda-forge's is too old for.
execute_process(COMMAND ${EMSCRIPTEN_ROOT_PATH}/em-config BINARYEN_ROOT
  OUTPUT_VARIABLE binaryen OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(features bulk-memory exception-handling multivalue nontrapping-float-to-int reference-types simd)
list(TRANSFORM features PREPEND --enable-)
add_custom_command(TARGET recurra_c POST_BUILD VERBATIM
  COMMAND ${binaryen}/bin/wasm-opt -Os --gufa -Os --merge-similar-functions --zero-filled-memory
    ${features} $<TARGET_FILE:recurra_c> -o $<TARGET_FILE:recurra_c>)

configure_file(${wrapper} ${package}/recurra.js COPYONLY)
configure_file(js/package.json ${package}/package.json @ONLY)
# The types are in the wrapper's comments. TypeScript, if it is there, checks and extracts them.
find_program(RECURRA_TSC tsc)
if(RECURRA_TSC)
  add_custom_command(OUTPUT ${package}/recurra.d.ts DEPENDS ${wrapper} VERBATIM
    COMMAND ${RECURRA_TSC} ${wrapper} --strict --allowJs --checkJs --target es2022 --module es2022
      --declaration --emitDeclarationOnly --outDir ${package})
  add_custom_target(recurra_types DEPENDS ${package}/recurra.d.ts)
  add_dependencies(recurra_c recurra_types)
endif()
