//! Checks of C's pointers, buffers and handles.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use dunlin_core::datatype::BufferMut;
use dunlin_core::raw::{CommId, RequestId};
use dunlin_core::{Argument, Error};

use crate::failure::{Failure, Result};

pub const UNDEFINED: c_int = -32766;

/// A pointer through which C takes a result.
pub type Out<'a, T> = &'a mut MaybeUninit<T>;

pub fn checked<T>(pointer: *mut T, name: &'static str) -> Result<NonNull<T>> {
    NonNull::new(pointer).filter(|pointer| pointer.is_aligned()).ok_or(Failure::Pointer(name))
}

/// # Safety
///
/// Unless it is null or misaligned, the pointer must be to a `T` that nothing writes during `'a`.
pub unsafe fn input<'a, T>(pointer: *const T, name: &'static str) -> Result<&'a T> {
    // SAFETY: the caller's promise, and the check.
    checked(pointer.cast_mut(), name).map(|pointer| unsafe { pointer.as_ref() })
}

/// # Safety
///
/// Unless it is null or misaligned, the pointer must be to a `T` that nothing else uses during `'a`.
pub unsafe fn in_out<'a, T>(pointer: *mut T, name: &'static str) -> Result<&'a mut T> {
    // SAFETY: the caller's promise, and the check.
    checked(pointer, name).map(|mut pointer| unsafe { pointer.as_mut() })
}

/// # Safety
///
/// As for [`in_out`], but it need not be initialised.
pub unsafe fn output<'a, T>(pointer: *mut T, name: &'static str) -> Result<Out<'a, T>> {
    // SAFETY: the caller's promise.
    unsafe { in_out(pointer.cast(), name) }
}

/// # Safety
///
/// As for [`output`].
pub unsafe fn optional<'a, T>(pointer: *mut T, name: &'static str) -> Result<Option<Out<'a, T>>> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { output(pointer, name) }).transpose()
}

/// Bytes that C has named. They are not null, and do not wrap around the address space.
#[derive(Clone, Copy, PartialEq)]
pub struct Bytes {
    pub start: *mut u8,
    pub len: usize,
}

impl Bytes {
    pub const NONE: Self = Self { start: NonNull::dangling().as_ptr(), len: 0 };

    pub fn new(start: *const c_void, len: usize, name: &'static str) -> Result<Self> {
        Self::array(start, 1, len, name)
    }

    pub fn array(start: *const c_void, count: usize, each: usize, name: &'static str) -> Result<Self> {
        let fits = |&len: &usize| isize::try_from(len).is_ok() && start.addr().checked_add(len).is_some();
        match count.checked_mul(each).filter(fits) {
            None => {
                Err(Failure::argument("a buffer is larger than the address space; is its size negative?"))
            }
            Some(0) => Ok(Self::NONE),
            Some(_) if start.is_null() => Err(Failure::Pointer(name)),
            Some(len) => Ok(Self { start: start.cast_mut().cast(), len }),
        }
    }

    pub fn expect_apart(self, other: Self) -> Result {
        let ends_before = |one: Self, other: Self| one.start.addr() + one.len <= other.start.addr();
        let are_apart = ends_before(self, other) || ends_before(other, self);
        are_apart.then_some(()).ok_or(Failure::argument("the two buffers overlap"))
    }

    /// Itself, or `None` if it is `place`, the part of `other` that stands for it in a collective in place.
    pub fn unless_in_place(self, place: Self, other: Self) -> Result<Option<Self>> {
        if self == place && self.len > 0 { Ok(None) } else { self.expect_apart(other).map(|()| Some(self)) }
    }

    /// # Safety
    ///
    /// The bytes must be the engine's until the operation ends: to read, or if it is a target, to write.
    pub unsafe fn lend(self) -> BufferMut {
        // SAFETY: the caller's promise.
        unsafe { BufferMut::bytes(self.start, self.len) }
    }
}

/// An id with its kind in the bits above it, so that one kind is not taken for the other.
macro_rules! handles {
    ($($name:ident($id:ident) = $kind:literal, $argument:ident;)*) => {$(
        #[derive(Clone, Copy, PartialEq)]
        #[repr(transparent)]
        pub struct $name(u32);

        impl $name {
            pub const NULL: Self = Self(0);

            pub const fn of(id: $id) -> Self {
                Self($kind | id.bits())
            }

            pub fn id(self) -> Result<$id> {
                let id = self.0.checked_sub($kind).filter(|bits| bits >> 27 == 0).and_then($id::from_bits);
                id.ok_or(Error::Stale(Argument::$argument).into())
            }
        }
    )*};
}

handles! {
    Comm(CommId) = 0x1000_0000, Communicator;
    Request(RequestId) = 0x2000_0000, Request;
}

// The header has these two.
const _: () = assert!(Comm::of(CommId::WORLD).0 == 0x1080_0000 && Comm::of(CommId::SELF).0 == 0x1080_0001);
