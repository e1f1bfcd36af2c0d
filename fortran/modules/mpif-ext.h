! Open MPI has the names for fault tolerance here. Dunlin has them in
! mpif.h, which must be included too.
! SPDX-License-Identifier: MIT OR Apache-2.0
