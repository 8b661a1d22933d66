cmake_minimum_required(VERSION 3.16)
project(square C)

find_package(macrotile 0.1 REQUIRED)
add_executable(square square.c)
target_link_libraries(square macrotile::macrotile)
