//! Rust values as buffers.
//!
//! A buffer is first moved to where it stays for the whole operation, and only then asked, once, for its
//! *anchor*: the raw address of its items. Until the end nothing but the anchor is used, so neither a move
//! nor a container that answers differently each time can mislead the engine.
//!
//! The engine writes whatever bytes arrive. So when it has let go of a buffer, and before anything else can read or
//! drop that, the buffer is *settled*: its `bool`s are made valid.

#[cfg(all(feature = "alloc", target_has_atomic = "ptr"))]
use alloc::sync::Arc;
#[cfg(feature = "alloc")]
use alloc::{boxed::Box, string::String, vec::Vec};
use core::ptr::NonNull;
use core::slice;

use super::sealed::Sealed;
use crate::datatype::{Buffer, BufferMut, Element, Layout, Receivable, Single, normalize_bools};

/// Items that lie one after the other: a value, an array, a slice or a container.
///
/// Implement it for a container of your own, and references to it, boxes of it and [`Owned`] are buffers.
/// Each operation asks only once, and holds the borrow until it ends. Neither these methods nor the
/// container's destructor may communicate or panic, since they may run while the engine is lent.
pub trait Elements: Send + Sync {
    /// What it holds.
    type Item: Element;

    /// The items.
    fn items(&self) -> &[Self::Item];

    /// The items, for writing.
    fn items_mut(&mut self) -> &mut [Self::Item];
}

impl<T: Single> Elements for T {
    type Item = T;

    #[inline]
    fn items(&self) -> &[T] {
        slice::from_ref(self)
    }

    #[inline]
    fn items_mut(&mut self) -> &mut [T] {
        slice::from_mut(self)
    }
}

macro_rules! slices {
    ($type:ty $(, $len:ident)?) => {
        impl<T: Element $(, const $len: usize)?> Elements for $type {
            type Item = T;

            #[inline]
            fn items(&self) -> &[T] {
                self
            }

            #[inline]
            fn items_mut(&mut self) -> &mut [T] {
                self
            }
        }
    };
}

slices!([T]);
slices!([T; N], N);
#[cfg(feature = "alloc")]
slices!(Vec<T>);
#[cfg(feature = "alloc")]
slices!(Box<[T]>);

/// A value, an array or a container that a request keeps in the engine's heap, and gives back.
///
/// It lets a request own its buffer without an allocator. Its alignment may be at most 16.
///
/// ```
/// use dunlin::{Owned, Rank, Tag};
///
/// let mpi = dunlin::init()?;
/// let me = mpi.self_comm();
/// let request = me.receive(Owned([0u8; 3]), Rank(0), Tag(0)).start()?;
/// me.send(b"abc", Rank(0), Tag(0)).run()?;
/// let (Owned(bytes), _) = request.wait()?;
/// assert_eq!(&bytes, b"abc");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Owned<D>(pub D);

/// What an operation holds while it runs: no buffer, one, a pair or an array of them.
pub trait Buffers: Sealed + Send {
    /// How a [`Persistent`](crate::Persistent) request shows it between runs: each buffer as a slice or a
    /// strided view.
    type View<'a>;

    /// Raw pointers to the items, valid while `self` is neither moved nor used.
    #[doc(hidden)]
    type Anchor;

    #[doc(hidden)]
    fn anchor(&mut self) -> Self::Anchor;

    /// # Safety
    ///
    /// For `'a` the anchor must be valid, and used for nothing else.
    #[doc(hidden)]
    unsafe fn view<'a>(anchor: &Self::Anchor) -> Self::View<'a>;

    /// Makes valid what may have been received. Only a buffer that cannot hold a received `bool` may do nothing.
    ///
    /// # Safety
    ///
    /// The anchor must be valid, and nothing else may be using it.
    #[doc(hidden)]
    #[inline]
    unsafe fn settle(anchor: &Self::Anchor) {
        let _ = anchor;
    }
}

/// A buffer that can be sent.
#[diagnostic::on_unimplemented(note = "pass a reference, such as `&value` or `&array`")]
pub trait Source: Buffers {
    /// What it holds.
    type Item: Element;

    #[doc(hidden)]
    fn place(anchor: &Self::Anchor) -> Place<'_>;
}

/// A buffer that can be received into.
///
/// # Safety
///
/// Nothing else may reach its items while it exists. So a shared reference is not one, even to [`Elements`] of
/// your own:
///
/// ```compile_fail,E0200
/// # use dunlin_core::buffers::Elements;
/// struct Mine([u8; 1]);
/// # impl Elements for Mine {
/// #     type Item = u8;
/// #     fn items(&self) -> &[u8] { &self.0 }
/// #     fn items_mut(&mut self) -> &mut [u8] { &mut self.0 }
/// # }
/// impl dunlin_core::buffers::Target for &Mine {}
/// ```
///
/// Nor is text, which must stay UTF-8:
///
/// ```compile_fail,E0277
/// # use dunlin::{Rank, Tag};
/// # let mpi = dunlin::init().unwrap();
/// mpi.world().receive(String::from("sea").as_mut_str(), Rank(0), Tag(0));
/// ```
///
/// ```compile_fail,E0277
/// # use dunlin::{Rank, Tag};
/// # let mpi = dunlin::init().unwrap();
/// mpi.world().receive(String::from("sea"), Rank(0), Tag(0));
/// ```
#[diagnostic::on_unimplemented(note = "pass a mutable reference, such as `&mut value` or `&mut array`")]
pub unsafe trait Target: Source<Item: Receivable> {}

/// A buffer whose items lie one after the other, as a reduction needs.
pub trait Dense: Source {}

/// Where a buffer's items are.
pub struct Place<'a> {
    pub(super) base: *mut u8,
    pub(super) count: u64,
    pub(super) layout: &'a Layout<'static>,
}

impl Place<'_> {
    #[inline]
    pub(super) fn of<T: Element>(items: NonNull<[T]>) -> Self {
        Self { base: items.as_ptr().cast(), count: items.len() as u64, layout: T::LAYOUT }
    }

    /// # Safety
    ///
    /// The anchor must stay valid and in its place while the result is used.
    #[inline]
    pub(super) unsafe fn readable(self) -> Buffer {
        // SAFETY: a valid anchor stands for a borrow of the items, and holds their layout.
        unsafe { Buffer::new(self.base, self.count, self.layout) }.expect(FITS)
    }

    /// # Safety
    ///
    /// As for [`readable`](Self::readable), and the anchor must be a [`Target`]'s.
    #[inline]
    pub(super) unsafe fn writable(self) -> BufferMut {
        // SAFETY: a target's borrow is exclusive, and any bytes make valid items by the time that it is settled.
        unsafe { BufferMut::new(self.base, self.count, self.layout) }.expect(FITS)
    }
}

/// Lends a buffer of the typed interface as an engine takes it.
///
/// # Safety
///
/// What `action` gets must not be used after it has ended, even by a panic.
pub unsafe fn with_source<S: Source, O>(mut data: S, action: impl FnOnce(Buffer) -> O) -> O {
    let anchor = data.anchor();
    // SAFETY: both stay in this frame, unused, for as long as the caller has promised.
    action(unsafe { S::place(&anchor).readable() })
}

/// The same for a buffer that is written.
///
/// # Safety
///
/// As for [`with_source`].
pub unsafe fn with_target<T: Target, O>(mut into: T, action: impl FnOnce(BufferMut) -> O) -> O {
    struct Settling<T: Target>(T::Anchor);

    impl<T: Target> Drop for Settling<T> {
        fn drop(&mut self) {
            // SAFETY: the action has ended, and the buffer is dropped only after this.
            unsafe { T::settle(&self.0) }
        }
    }

    let anchor = Settling::<T>(into.anchor());
    // SAFETY: as in `with_source`, and it is a target.
    action(unsafe { T::place(&anchor.0).writable() })
}

pub(super) const FITS: &str = "what is in memory fits an address";

/// An anchor that stays valid and in its place until the request made from it has ended. A
/// [`Launch`](super::kind::Launch) gives what it takes from here to that one request, and to nothing else.
pub struct Lent<'a, B: Buffers>(pub(super) &'a B::Anchor);

impl<'a, B: Buffers> Lent<'a, B> {
    /// # Safety
    ///
    /// The caller keeps the promise above.
    #[inline]
    pub(super) unsafe fn new(anchor: &'a B::Anchor) -> Self {
        Self(anchor)
    }
}

impl<'a, A: Buffers, B: Buffers> Lent<'a, (A, B)> {
    #[inline]
    pub(super) fn split(self) -> (Lent<'a, A>, Lent<'a, B>) {
        (Lent(&self.0.0), Lent(&self.0.1))
    }
}

impl<S: Source> Lent<'_, S> {
    #[inline]
    pub(super) fn readable(&self) -> Buffer {
        // SAFETY: what this type stands for.
        unsafe { S::place(self.0).readable() }
    }
}

impl<T: Target> Lent<'_, T> {
    #[inline]
    pub(super) fn writable(&self) -> BufferMut {
        // SAFETY: what this type stands for.
        unsafe { T::place(self.0).writable() }
    }
}

macro_rules! contiguous {
    ($([$($bounds:tt)*] $type:ty, $item:ty, $($mut:ident)? |$this:ident| $items:expr;)*) => {$(
        impl<$($bounds)*> Sealed for $type {}

        impl<$($bounds)*> Buffers for $type {
            type View<'a> = &'a $($mut)? [$item];
            type Anchor = NonNull<[$item]>;

            #[inline]
            fn anchor(&mut self) -> Self::Anchor {
                let $this = self;
                NonNull::from($items)
            }

            #[inline]
            unsafe fn view<'a>(anchor: &Self::Anchor) -> Self::View<'a> {
                // SAFETY: the anchor came from a reference of this kind, and the caller vouches for 'a.
                unsafe { &$($mut)? *anchor.as_ptr() }
            }

            $(
                #[inline]
                unsafe fn settle(anchor: &Self::Anchor) {
                    // SAFETY: the anchor came from an exclusive reference, and the caller has it alone.
                    unsafe { normalize_bools(anchor.as_ptr() as *$mut [$item]) }
                }
            )?
        }

        impl<$($bounds)*> Source for $type {
            type Item = $item;

            #[inline]
            fn place(anchor: &Self::Anchor) -> Place<'_> {
                Place::of(*anchor)
            }
        }

        impl<$($bounds)*> Dense for $type {}
    )*};
}

// What is owned must be 'static, so that its destructor cannot reach into a scope that is ending.
contiguous! {
    [D: Elements + ?Sized] &D, D::Item, |this| D::items(this);
    [D: Elements + ?Sized] &mut D, D::Item, mut |this| D::items_mut(this);
    [D: Elements + 'static] Owned<D>, D::Item, mut |this| D::items_mut(&mut this.0);
    [] &str, u8, |this| this.as_bytes();
}

// SAFETY: the borrow is exclusive, and the items come from `items_mut`.
unsafe impl<D: Elements<Item: Receivable> + ?Sized> Target for &mut D {}

// SAFETY: it owns the container, and the items come from `items_mut`.
unsafe impl<D: Elements<Item: Receivable> + 'static> Target for Owned<D> {}

#[cfg(feature = "alloc")]
contiguous! {
    [T: Element] Vec<T>, T, mut |this| this.as_mut_slice();
    [D: Elements + ?Sized + 'static] Box<D>, D::Item, mut |this| D::items_mut(this);
    [] &String, u8, |this| this.as_bytes();
    [] String, u8, |this| this.as_bytes();
    [] Box<str>, u8, |this| this.as_bytes();
}

#[cfg(all(feature = "alloc", target_has_atomic = "ptr"))]
contiguous! {
    [D: Elements + ?Sized + 'static] Arc<D>, D::Item, |this| D::items(this);
    [] Arc<str>, u8, |this| this.as_bytes();
}

// SAFETY: it owns its items.
#[cfg(feature = "alloc")]
unsafe impl<T: Receivable> Target for Vec<T> {}

// SAFETY: as for `Owned`.
#[cfg(feature = "alloc")]
unsafe impl<D: Elements<Item: Receivable> + ?Sized + 'static> Target for Box<D> {}

impl<B: Buffers> Sealed for Option<B> {}

impl<B: Buffers> Buffers for Option<B> {
    type View<'a> = Option<B::View<'a>>;
    type Anchor = Option<B::Anchor>;

    #[inline]
    fn anchor(&mut self) -> Self::Anchor {
        self.as_mut().map(B::anchor)
    }

    unsafe fn view<'a>(anchor: &Self::Anchor) -> Self::View<'a> {
        // SAFETY: the contracts are the same.
        anchor.as_ref().map(|anchor| unsafe { B::view(anchor) })
    }

    #[inline]
    unsafe fn settle(anchor: &Self::Anchor) {
        // SAFETY: the contracts are the same.
        anchor.iter().for_each(|anchor| unsafe { B::settle(anchor) });
    }
}

impl<S: Source> Source for Option<S> {
    type Item = S::Item;

    #[inline]
    fn place(anchor: &Self::Anchor) -> Place<'_> {
        let nothing = NonNull::slice_from_raw_parts(NonNull::<S::Item>::dangling(), 0);
        anchor.as_ref().map_or(Place::of(nothing), S::place)
    }
}

// SAFETY: its items are a target's, or none.
unsafe impl<T: Target> Target for Option<T> {}

impl<D: Dense> Dense for Option<D> {}

impl Sealed for () {}

impl Buffers for () {
    type View<'a> = ();
    type Anchor = ();

    fn anchor(&mut self) {}

    unsafe fn view<'a>((): &()) -> Self::View<'a> {}
}

impl<A: Buffers, B: Buffers> Sealed for (A, B) {}

impl<A: Buffers, B: Buffers> Buffers for (A, B) {
    type View<'a> = (A::View<'a>, B::View<'a>);
    type Anchor = (A::Anchor, B::Anchor);

    #[inline]
    fn anchor(&mut self) -> Self::Anchor {
        (self.0.anchor(), self.1.anchor())
    }

    unsafe fn view<'a>((first, second): &Self::Anchor) -> Self::View<'a> {
        // SAFETY: the contracts are the same.
        unsafe { (A::view(first), B::view(second)) }
    }

    #[inline]
    unsafe fn settle((first, second): &Self::Anchor) {
        // SAFETY: the contracts are the same.
        unsafe {
            A::settle(first);
            B::settle(second);
        }
    }
}

impl<S: Source, const N: usize> Sealed for [S; N] {}

impl<S: Source, const N: usize> Buffers for [S; N] {
    type View<'a> = [S::View<'a>; N];
    type Anchor = [S::Anchor; N];

    fn anchor(&mut self) -> Self::Anchor {
        self.each_mut().map(S::anchor)
    }

    unsafe fn view<'a>(anchors: &Self::Anchor) -> Self::View<'a> {
        // SAFETY: the contracts are the same.
        anchors.each_ref().map(|anchor| unsafe { S::view(anchor) })
    }

    #[inline]
    unsafe fn settle(anchors: &Self::Anchor) {
        // SAFETY: the contracts are the same.
        anchors.iter().for_each(|anchor| unsafe { S::settle(anchor) });
    }
}
