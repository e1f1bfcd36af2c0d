//! What MPICH's library exports beyond the standard. A program that names any of it must load, whether or not it calls it.

#![allow(non_snake_case)]

use crate::prelude::*;
use objects::failure::Scope;
use objects::raise;

/// What `MPI_COMM_DUP_FN` and its kin stand for.
#[unsafe(no_mangle)]
extern "C" fn MPIR_Dup_fn(
    _: c_int,
    _: c_int,
    _: usize,
    old: usize,
    new: &mut usize,
    flag: &mut c_int,
) -> c_int {
    (*new, *flag) = (old, 1);
    MPI_SUCCESS
}

/// Exports each name, and its profiling twin, as a function with these parameters and this body.
macro_rules! export {
    ($($name:ident)* => |$call:ident| $parameters:tt $body:block) => {$(
        const _: () = {
            #[allow(unused, non_upper_case_globals)]
            const $call: &str = stringify!($name);
            #[unsafe(no_mangle)]
            extern "C" fn $name $parameters -> c_int $body
            #[unsafe(export_name = concat!("P", stringify!($name)))]
            extern "C" fn twin $parameters -> c_int $body
        };
    )*};
}

// No buffer may be in a GPU's memory.
export!(MPIX_Query_cuda_support MPIX_Query_hip_support MPIX_Query_ze_support => |call| () { 0 });
// Nor is there a communicator of threads.
export!(MPIX_GPU_query_support MPIX_Comm_test_threadcomm => |call| (_: c_int, flag: Option<&mut c_int>) {
    flag.map_or(MPI_ERR_ARG, |flag| {
        *flag = 0;
        MPI_SUCCESS
    })
});

#[cold]
#[inline(never)]
fn unsupported(call: &str) -> c_int {
    let failure = failure!(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "Dunlin does not have this extension of MPICH; `mpirun -own-mpi` leaves the program on its own MPI"
    );
    raise::failed(failure, call, Scope::Comm(MPI_COMM_NULL))
}

export! {
    MPIX_Allreduce_enqueue MPIX_Allreduce_enqueue_c MPIX_Irecv_enqueue MPIX_Irecv_enqueue_c MPIX_Isend_enqueue
    MPIX_Isend_enqueue_c MPIX_Recv_enqueue MPIX_Recv_enqueue_c MPIX_Send_enqueue MPIX_Send_enqueue_c MPIX_Wait_enqueue
    MPIX_Waitall_enqueue
    MPIX_Comm_get_stream MPIX_Start_progress_thread MPIX_Stop_progress_thread MPIX_Stream_comm_create
    MPIX_Stream_comm_create_multiplex MPIX_Stream_create MPIX_Stream_free MPIX_Stream_irecv MPIX_Stream_irecv_c
    MPIX_Stream_isend MPIX_Stream_isend_c MPIX_Stream_progress MPIX_Stream_recv MPIX_Stream_recv_c MPIX_Stream_send
    MPIX_Stream_send_c
    MPIX_Threadcomm_finish MPIX_Threadcomm_free MPIX_Threadcomm_init MPIX_Threadcomm_start
    MPIX_Async_get_state MPIX_Async_spawn MPIX_Async_start MPIX_Grequest_class_allocate MPIX_Grequest_class_create
    MPIX_Grequest_start
    MPIX_Comm_create_errhandler_x MPIX_File_create_errhandler_x MPIX_Session_create_errhandler_x
    MPIX_Win_create_errhandler_x MPIX_Op_create_x
    MPIX_Info_set_hex MPIX_Type_iov MPIX_Type_iov_len
    => |call| () { unsupported(call) }
}
