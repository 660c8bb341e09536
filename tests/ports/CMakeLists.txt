# run_cases, as a C program that finds the installed package.

cmake_minimum_required(VERSION 3.22)
project(run_cases LANGUAGES C)

find_package(recurra REQUIRED)

add_executable(run_cases run_cases.c)
set_target_properties(run_cases PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(run_cases PRIVATE -O1 -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(run_cases PRIVATE recurra::c Threads::Threads)
