# macOS on Apple silicon, from Linux, with Zig's clang, which brings the system's headers.
# `zig` must be on the PATH.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_CXX_COMPILER zig c++ -target aarch64-macos.13.3)
set(CMAKE_CXX_ARCHIVE_CREATE "zig ar qcs <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")
set(CMAKE_CXX_LINKER_DEPFILE_SUPPORTED OFF)
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
set(RECURRA_LINKER_TAKES_NO_EXPORT_LIST ON)
# The library is linked with the name that it is installed under, so no tool has to change it.
set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)
set(CMAKE_INSTALL_NAME_TOOL false)
