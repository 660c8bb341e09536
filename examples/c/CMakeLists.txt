cmake_minimum_required(VERSION 3.22)
project(detect_speech LANGUAGES C)

find_package(recurra REQUIRED)

add_executable(detect_speech detect_speech.c)
target_link_libraries(detect_speech PRIVATE recurra::c)
