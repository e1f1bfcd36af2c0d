project('uses_mpi', 'c', 'cpp')

executable('from_c', 'sum.c', dependencies: dependency('mpi', language: 'c'))
executable('from_cxx', 'sum.cpp', dependencies: dependency('mpi', language: 'cpp'))
