cmake_minimum_required(VERSION 3.12)
project(uses_mpi C CXX)

find_package(MPI 5.0 REQUIRED COMPONENTS C CXX)
add_executable(from_c sum.c)
target_link_libraries(from_c MPI::MPI_C)
add_executable(from_cxx sum.cpp)
target_link_libraries(from_cxx MPI::MPI_CXX)

file(WRITE "${CMAKE_BINARY_DIR}/launcher" "${MPIEXEC_EXECUTABLE}")
