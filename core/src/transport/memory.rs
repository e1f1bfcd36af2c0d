//! A transport's access to users' buffers, which takes `unsafe`.

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut, Range};

use super::{Peer, RemoteKey, Transfer};

/// Moves bytes straight between the memories of two processes, for messages and for windows.
///
/// # Safety
///
/// The engine gives a buffer back to its owner when this same value says, through the [`Sink`](super::Sink)
/// of its [`poll`](super::Transport::poll), that it is done with it. So neither it, nor the kernel, a device
/// or a peer on its behalf, may touch a [`Region`] once
///
/// - its registration has been deregistered, or its move has been declined or reported as [`moved`](super::Sink::moved),
/// - its name has been concealed, if it was exposed, or else its peer has been reported [`lost`](super::Sink::lost), or
/// - this value has been dropped.
///
/// The source of a move is only read. A wrapper must keep these promises for the transport inside it.
pub unsafe trait RemoteMemory {
    /// Lets the peer [`get`](Self::get) from `source`. `None` where frames are the better way.
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey>;

    /// The remote key has been sent to the peer, so the transport may start on the move.
    fn announced(&mut self, peer: Peer, remote_key: RemoteKey) {
        let _ = (peer, remote_key);
    }

    /// Ends a registration, and with it the peer's access.
    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey);

    /// Starts to fill `target` from the beginning of what the peer registered, which is at least as long. The
    /// remote key came from the peer, so it must be checked. `false` declines, and the bytes come in frames.
    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool;

    /// Whether [`copy`](Self::copy) works with this peer, as it can between the processes of one host.
    fn can_copy(&mut self, peer: Peer) -> bool {
        let _ = peer;
        false
    }

    /// Copies between `local` and some spans of the peer's address space, which together are as long. It needs nothing
    /// of the peer, and is over when it returns. After `false`, any part of the bytes may have moved.
    ///
    /// # Safety
    ///
    /// The peer must have lent the spans for this.
    unsafe fn copy(&mut self, peer: Peer, direction: Direction, local: Region, remote: &[Span]) -> bool {
        let _ = (peer, direction, local, remote);
        false
    }

    /// Whether a peer that shares memory with this process has ended, or has left its job, so that it reads no loan any
    /// more. A peer that is only cut off may still be reading.
    fn has_departed(&mut self, peer: Peer) -> bool {
        let _ = peer;
        false
    }

    /// Whether to ask the peer to [`expose`](Self::expose) its memory: the two are, or may soon be, joined by RDMA.
    fn can_access(&mut self, peer: Peer) -> bool {
        let _ = peer;
        false
    }

    /// Lets the peer [`access`](Self::access) `memory` until `name` is [concealed](Self::conceal). A name always comes
    /// with the same memory, and may be exposed to many peers, each many times. `None` where frames are the only way.
    fn expose(&mut self, peer: Peer, name: u64, memory: Region) -> Option<RemoteKey> {
        let _ = (peer, name, memory);
        None
    }

    /// Ends all access to the memory that has this name, if there is any.
    fn conceal(&mut self, name: u64) {
        let _ = name;
    }

    /// Starts to move `local` to or from what the peer has exposed, from an offset on. That needs nothing of the peer's
    /// process, and has no order with frames or other moves. Once it has [moved](super::Sink::moved) whole, a write
    /// can be seen by all. The caller has checked that the bytes fit.
    fn access(
        &mut self,
        peer: Peer,
        direction: Direction,
        remote: (RemoteKey, u64),
        local: Region,
        transfer: Transfer,
    ) -> Started {
        let _ = (peer, direction, remote, local, transfer);
        Started::Never
    }
}

/// What happens to a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// It is read.
    Read,
    /// It is written.
    Write,
}

/// Bytes in the address space of a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// That of the first.
    pub address: u64,
    /// How many there are.
    pub len: usize,
}

/// What became of a move given to [`RemoteMemory::access`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Started {
    /// Its end will be reported.
    Now,
    /// There is no room for it. A poll that makes some does work, and wakes a sleeper.
    Later,
    /// It is declined, and the bytes go in frames.
    Never,
}

/// Shows that the transport `T` itself implements [`RemoteMemory`].
///
/// So a wrapper cannot pass on the memory of a transport inside it without making the same promises:
///
/// ```compile_fail,E0308
/// use dunlin_core::transport::{MemoryOf, Peer, Sent, Sink, Transport};
///
/// struct Wrapper<T>(T);
///
/// impl<T: Transport> Transport for Wrapper<T> {
/// #   fn frame_limit(&self, peer: Peer) -> usize { self.0.frame_limit(peer) }
/// #   fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent { self.0.send(peer, len, fill) }
/// #   fn poll(&mut self, sink: &mut impl Sink) -> bool { self.0.poll(sink) }
///     fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
///         self.0.remote_memory()
///     }
/// }
/// ```
pub struct MemoryOf<'a, T: ?Sized>(&'a mut (dyn RemoteMemory + 'a), PhantomData<&'a mut T>);

impl<'a, T: RemoteMemory> MemoryOf<'a, T> {
    /// The memory of this transport.
    #[inline]
    pub fn new(transport: &'a mut T) -> Self {
        Self(transport, PhantomData)
    }
}

impl<'a, T: ?Sized> MemoryOf<'a, T> {
    pub(crate) fn into_inner(self) -> &'a mut (dyn RemoteMemory + 'a) {
        self.0
    }
}

impl<'a, T: ?Sized> Deref for MemoryOf<'a, T> {
    type Target = dyn RemoteMemory + 'a;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl<T: ?Sized> DerefMut for MemoryOf<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0
    }
}

/// Contiguous memory that outlives a bulk move. [`RemoteMemory`] says how long it may be touched.
///
/// Safe code cannot get one, not even an empty one, and so cannot start a move whose end the engine would take
/// for that of its own:
///
/// ```compile_fail,E0624
/// dunlin_core::datatype::Buffer::EMPTY.region();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Region {
    start: *mut u8,
    len: usize,
}

// SAFETY: a region is an address and a length. `new` makes its caller keep the memory valid and out of
// everyone else's hands, whichever thread drives the transport.
unsafe impl Send for Region {}

impl Region {
    /// Describes `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// The bytes must stay valid, for the access and the time that [`RemoteMemory`] states, and
    /// nothing else may write them (or read them, if the transport writes) meanwhile.
    #[inline]
    pub const unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The first byte.
    #[inline]
    pub const fn start(self) -> *mut u8 {
        self.start
    }

    /// Those of its bytes that are in the range.
    #[inline]
    #[must_use]
    pub fn part(self, range: Range<usize>) -> Self {
        let end = range.end.min(self.len);
        let start = range.start.min(end);
        Self { start: self.start.wrapping_add(start), len: end - start }
    }

    /// Where `part` starts, if it lies within these bytes.
    #[inline]
    pub fn offset_of(self, part: Self) -> Option<usize> {
        let offset = part.start.addr().checked_sub(self.start.addr())?;
        (part.len <= self.len.checked_sub(offset)?).then_some(offset)
    }

    /// The length in bytes.
    #[inline]
    pub const fn len(self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.len == 0
    }
}

macro_rules! prefetches {
    ($($(#[$doc:meta])* $name:ident: $instruction:literal)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(address: usize) {
            #[cfg(all(target_arch = "x86_64", not(miri)))]
            // SAFETY: a prefetch changes no memory and cannot fault.
            unsafe {
                core::arch::asm!($instruction, in(reg) address, options(nomem, nostack, preserves_flags));
            }
            let _ = address;
        }
    )*};
}

prefetches! {
    /// Asks for a cache line ahead of a read.
    prefetch_to_read: "prefetcht0 [{}]"
    /// Asks for a cache line ahead of a write.
    prefetch_to_write: "prefetchw [{}]"
}
