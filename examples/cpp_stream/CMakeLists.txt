cmake_minimum_required(VERSION 3.22)
project(stream_wav LANGUAGES CXX)

find_package(recurra REQUIRED)

add_executable(stream_wav stream_wav.cpp)
target_link_libraries(stream_wav PRIVATE recurra::recurra)
