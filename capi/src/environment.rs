//! The clock, the host and its memory.

use crate::info::Info;
use crate::prelude::*;
use dunlin::Registered;
use std::collections::BTreeMap;
use std::mem::{self, MaybeUninit};
use std::sync::Mutex;

/// The blocks from `MPI_Alloc_mem` by address, so that freeing any other is an error and not a crash.
static ALLOCATIONS: Mutex<BTreeMap<usize, Registered<MaybeUninit<u8>>>> = Mutex::new(BTreeMap::new());

fn seconds(ask: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both functions only write `time`, and Linux always has this clock.
    unsafe { ask(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub fn wtime() -> f64 {
    seconds(libc::clock_gettime)
}

pub fn wtick() -> f64 {
    seconds(libc::clock_getres)
}

/// One of the names that `uname` gives.
pub fn system_name(pick: fn(&libc::utsname) -> &[c_char]) -> Vec<u8> {
    // SAFETY: a `utsname` is arrays of characters, so zeros are valid, and `uname` only writes it.
    let names = unsafe {
        let mut names = mem::zeroed();
        libc::uname(&mut names);
        names
    };
    pick(&names).iter().map(|character| character.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect()
}

pub fn processor_name(name: Out<c_char>, length: Out<c_int>) -> Result {
    // SAFETY: the standard has the caller provide `MPI_MAX_PROCESSOR_NAME` bytes.
    length.set(unsafe { name.set_string(&system_name(|names| &names.nodename), MPI_MAX_PROCESSOR_NAME) }?)
}

/// # Safety
/// `base` must be null or the address of a pointer.
pub unsafe fn alloc_mem(size: MPI_Aint, hints: MPI_Info, base: *mut c_void) -> Result {
    // SAFETY: the caller's promise.
    let base = unsafe { Out::new(base.cast::<*mut c_void>(), &"baseptr") }.checked()?;
    ensure!(size >= 0, MPI_ERR_ARG, "the size is {size}; it must not be negative");
    let alignment = match Info::hints(hints)?.text("mpi_minimum_memory_alignment") {
        None => 1,
        Some(text) => match text.parse::<usize>() {
            Ok(alignment) if alignment.is_power_of_two() => alignment,
            _ => bail!(MPI_ERR_INFO_VALUE, "mpi_minimum_memory_alignment is {text:?}; use a power of two"),
        },
    };
    let Ok(mut memory) = Registered::<u8>::uninit(size.cast_unsigned(), alignment) else {
        bail!(MPI_ERR_NO_MEM, "the system has no room for {size} bytes; ask for less");
    };
    let start = memory.as_mut_ptr();
    lock(&ALLOCATIONS).insert(start.addr(), memory);
    base.set(start.cast());
    Ok(())
}

pub fn free_mem(base: *mut c_void) -> Result {
    let block = lock(&ALLOCATIONS).remove(&base.addr());
    ensure!(
        base.is_null() || block.is_some(),
        MPI_ERR_BASE,
        "{base:p} did not come from MPI_Alloc_mem, or is already freed; free each block once"
    );
    Ok(())
}

/// The standard gives this call a meaning only in a profiler that replaces it.
pub fn pcontrol(_level: c_int) -> Result {
    Ok(())
}
