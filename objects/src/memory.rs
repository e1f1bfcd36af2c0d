//! Memory that the program asks MPI for.

use crate::info::Hints;
use crate::{Result, bail, class, ensure, job, lock};
use dunlin::{KeptRegistered, Registered, SharedBuffer};
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::Mutex;

enum Block {
    /// In the rank's arena, where the other ranks of its host can reach it.
    Shared(KeptRegistered, SharedBuffer),
    Private(#[expect(dead_code, reason = "dropping it frees the memory")] Registered<MaybeUninit<u8>>),
}

/// The blocks by address, so that freeing any other is an error and not a crash.
static ALLOCATIONS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

/// What the hints want memory to be aligned to.
pub(crate) fn alignment(hints: &Hints) -> Result<usize> {
    let Some(text) = hints.text("mpi_minimum_memory_alignment") else { return Ok(1) };
    match text.parse::<usize>() {
        Ok(alignment) if alignment.is_power_of_two() => Ok(alignment),
        _ => bail!(class::INFO_VALUE, "mpi_minimum_memory_alignment is {text:?}; use a power of two"),
    }
}

pub fn allocate(size: usize, hints: &Hints) -> Result<*mut u8> {
    let alignment = alignment(hints)?;
    let (start, block) =
        if let Some(buffer) = job::running().and_then(|mpi| mpi.allocate_shared(size, alignment)) {
            // SAFETY: the buffer is new, and `free` drops the two in order.
            let registered = unsafe { KeptRegistered::new(buffer.bytes()) };
            (buffer.bytes().start(), Block::Shared(registered, buffer))
        } else {
            let Ok(mut memory) = Registered::<u8>::uninit(size, alignment) else {
                bail!(class::NO_MEM, "the system has no room for {size} bytes; ask for less");
            };
            (memory.as_mut_ptr().cast(), Block::Private(memory))
        };
    lock(&ALLOCATIONS).insert(start.addr(), block);
    Ok(start)
}

pub fn free(address: usize) -> Result {
    let block = lock(&ALLOCATIONS).remove(&address);
    ensure!(
        address == 0 || block.is_some(),
        class::BASE,
        "{address:#x} did not come from MPI_Alloc_mem, or is already freed; free each block once"
    );
    if let (Some(Block::Shared(registered, buffer)), Some(mpi)) = (block, job::running()) {
        drop(registered);
        // SAFETY: the program has given the block up.
        unsafe { mpi.free_shared(buffer) };
    }
    Ok(())
}
