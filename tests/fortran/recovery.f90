! The calls of ULFM under Open MPI's module names, in a job that keeps going. Ranks 1 and 2 die.
module newer
  use mpi_f08
  use mpi_f08_ext
  implicit none
contains
  subroutine lose_one(handle)
    integer, intent(inout) :: handle
    type(MPI_Comm) :: comm, rest
    type(MPI_Group) :: failed
    type(MPI_Request) :: request
    integer :: rank, flag, code, class, count
    logical :: is_revoked
    comm%MPI_VAL = handle
    call MPI_Comm_rank(comm, rank)
    flag = not(ishft(1, rank))
    call MPIX_Comm_iagree(comm, flag, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    if (flag /= not(7)) error stop 'iagree'
    if (rank == 1) call kill(getpid(), 9)
    call MPIX_Comm_agree(comm, flag, code)
    call MPI_Error_class(code, class)
    if (class /= MPIX_ERR_PROC_FAILED) error stop 'agree'
    call MPIX_Comm_get_failed(comm, failed)
    call MPI_Group_size(failed, count)
    if (count /= 1) error stop 'get_failed'
    call MPIX_Comm_ack_failed(comm, 3, count)
    call MPIX_Comm_is_revoked(comm, is_revoked)
    if (count /= 1 .or. is_revoked) error stop 'ack_failed'
    call MPIX_Comm_ishrink(comm, rest, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    handle = rest%MPI_VAL
  end subroutine
end module

program recovery
  use mpi
  use mpi_ext
  use newer, only: lose_one
  implicit none
  integer :: rest, rank, ranks, code, class, ierror

  call MPI_Init(ierror)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  if (rank == 1) call kill(getpid(), 9)
  call MPIX_Comm_revoke(MPI_COMM_WORLD, ierror)
  call MPI_Barrier(MPI_COMM_WORLD, code)
  call MPI_Error_class(code, class, ierror)
  if (class /= MPIX_ERR_REVOKED) error stop 'revoke'
  call MPIX_Comm_shrink(MPI_COMM_WORLD, rest, ierror)
  call lose_one(rest)
  call MPI_Comm_size(rest, ranks, ierror)
  call MPI_Finalize(ierror)
  print '(i0)', ranks
end program
