! The module mpi of MPI-5.0, as Dunlin provides it. mpifort compiles it once for each compiler.
! It is generated from fortran/modules and the tables in capi/abi.
! SPDX-License-Identifier: MIT OR Apache-2.0

! What both modules have, so that a program can use them together.
module dunlin_shared
  use, intrinsic :: iso_c_binding, only: c_int
  implicit none
  private :: c_int
@CONSTANTS@

  type, bind(C) :: MPI_Status
    integer(c_int) :: MPI_SOURCE, MPI_TAG, MPI_ERROR
    integer(c_int), private :: internal(5)
  end type
@TYPES@

  character(len=1) :: MPI_ARGV_NULL(1), MPI_ARGVS_NULL(1, 1)
  common /dunlin_texts/ MPI_ARGV_NULL, MPI_ARGVS_NULL

! The library reads the descriptors of only these compilers.
#if defined(__GFORTRAN__) || defined(__flang_major__)
  interface MPI_Sizeof
    subroutine MPI_Sizeof_f08ts(x, size, ierror)
      type(*) :: x(..)
      integer, intent(out) :: size
      integer, optional, intent(out) :: ierror
    end subroutine
  end interface
#endif
end module

module mpi
  use, intrinsic :: iso_c_binding, only: c_ptr
  use dunlin_shared
  implicit none
  private :: c_ptr
@HANDLES@
  logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .false.
  logical, parameter :: MPI_ASYNC_PROTECTS_NONBLOCKING = .false.

  integer :: MPI_STATUS_IGNORE(MPI_STATUS_SIZE), MPI_STATUSES_IGNORE(MPI_STATUS_SIZE, 1)
@SPECIAL@

  external :: MPI_NULL_COPY_FN, MPI_DUP_FN, MPI_NULL_DELETE_FN, MPI_CONVERSION_FN_NULL
  external :: MPI_COMM_NULL_COPY_FN, MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN
  external :: MPI_TYPE_NULL_COPY_FN, MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN
  external :: MPI_WIN_NULL_COPY_FN, MPI_WIN_DUP_FN, MPI_WIN_NULL_DELETE_FN

  interface
    subroutine MPI_F_sync_reg(buf)
      type(*) :: buf(*)
!GCC$ ATTRIBUTES NO_ARG_CHECK :: buf
!DIR$ IGNORE_TKR buf
    end subroutine
  end interface
@INTERFACES@
end module

! Open MPI has the names for fault tolerance in a module of their own.
module mpi_ext
  use mpi, only: MPIX_ERR_PROC_FAILED, MPIX_ERR_PROC_FAILED_PENDING, MPIX_ERR_REVOKED, &
    MPIX_Comm_revoke, MPIX_Comm_is_revoked, MPIX_Comm_get_failed, MPIX_Comm_ack_failed, MPIX_Comm_agree, &
    MPIX_Comm_iagree, MPIX_Comm_shrink, MPIX_Comm_ishrink, MPIX_Comm_failure_ack, MPIX_Comm_failure_get_acked
end module
