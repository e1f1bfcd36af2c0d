//! Copies to and from the ranks' arenas, which all ranks have mapped, and so take no system call.

use core::ops::Range;
use core::ptr;

use dunlin_core::transport::{Direction, Region};

/// Copies between a part of `local`, and the same part of the buffer that starts at `offset` in a peer's arena. The
/// offset came from the peer, and `false` means that it is out of range.
pub fn copy_part(
    direction: Direction,
    local: Region,
    part: Range<usize>,
    arena: Region,
    offset: u64,
) -> bool {
    let remote = arena.part(usize::try_from(offset).unwrap_or(usize::MAX)..usize::MAX).part(part.clone());
    let local = local.part(part);
    if remote.len() != local.len() {
        return false;
    }
    let (from, to) = if direction == Direction::Read { (remote, local) } else { (local, remote) };
    // SAFETY: both are as long, and mapped. The caller has taken this part of a move, so the peer leaves it alone, and
    // `local` is lent for that direction.
    unsafe { ptr::copy(from.start(), to.start(), to.len()) };
    true
}
