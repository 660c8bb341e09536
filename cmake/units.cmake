# Compiles the files of a folder a few at a time, as one unit. Most of a small file's time goes to
# the headers, and to the templates that its neighbours instantiate too. Names in the anonymous
# namespaces of one folder must therefore differ.

option(RECURRA_UNITY "Compile neighbouring files as one unit" ON)

# What these folders do is done once for a model, not on each call or for each new shape. At -O1
# they compile in a quarter less time.
set(RECURRA_LOADING "^src_(onnx.*|passes|passes_(fusion|loops.*|quantization|streaming)|training_weights)$")

# More `files_per_unit` make the whole build faster, and a change to one file slower.
function(recurra_compile_in_units target files_per_unit)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${RECURRA_UNITY} UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
  get_target_property(sources ${target} SOURCES)
  list(TRANSFORM sources REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
  list(REMOVE_DUPLICATES folders)
  foreach(folder ${folders})
    file(GLOB files ${folder}/*.cpp)
    list(LENGTH files count)
    math(EXPR units "(${count} + ${files_per_unit} - 1) / ${files_per_unit}")
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${name} name)
    set(position 0)
    foreach(file ${files})
      math(EXPR unit "${position} * ${units} / ${count}")
      math(EXPR position "${position} + 1")
      set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${name}_${unit})
      if(name MATCHES ${RECURRA_LOADING} AND CMAKE_BUILD_TYPE STREQUAL "Release"
         AND RECURRA_TRAINING)
        set_source_files_properties(
          ${PROJECT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${name}_${unit}_cxx.cxx
          PROPERTIES COMPILE_OPTIONS -O1)
      endif()
    endforeach()
  endforeach()
endfunction()
