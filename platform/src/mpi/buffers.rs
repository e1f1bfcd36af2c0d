//! Buffers in shared memory, for a binding's `MPI_Alloc_mem`.

use super::Mpi;
use crate::Runtime;
use crate::arena::SharedBuffer;

/// Two buffers that start at a page are copied fastest.
const MIN_ALIGNMENT: usize = 4096;

impl Mpi {
    /// A buffer that the ranks of this host can copy to and from with no system call. `None` where that would gain
    /// nothing, or the arena has no room.
    #[doc(hidden)]
    pub fn allocate_shared(&self, len: usize, alignment: usize) -> Option<SharedBuffer> {
        // SAFETY: it touches no request.
        let allocate =
            || unsafe { self.with(|engine| engine.allocate_shared(len, alignment.max(MIN_ALIGNMENT))) };
        self.arenas.buffer(len, allocate)
    }

    /// Takes it back. It may be from a job that this process has left since.
    ///
    /// # Safety
    ///
    /// Nothing may use its bytes again.
    #[doc(hidden)]
    pub unsafe fn free_shared(&self, buffer: SharedBuffer) {
        // SAFETY: the caller's promise. The buffer keeps its segment mapped, so no other engine's arena is at its address.
        unsafe {
            buffer.discard();
            self.with(|engine| engine.free_shared(buffer.bytes().start()));
        }
    }
}
