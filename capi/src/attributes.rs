//! Attributes and names, for any kind of object that implements [`Caching`].
//!
//! A callback may call MPI, even on the same object, so none runs under a lock.

use crate::prelude::*;
use crate::table::{Ref, Table};
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::Mutex;
use std::{mem, ptr};

/// A kind of handle whose objects have a [`Attributes`]. The bodies in this module then serve its calls.
pub trait Caching: Handle {
    /// Runs `action` on the object's cache, with no lock held.
    fn with_cache<R>(self, action: impl FnOnce(&Attributes<Self>) -> Result<R>) -> Result<R>;

    /// For a predefined key, the attribute if it is set. `None` for any other key.
    fn predefined(self, _keyval: c_int) -> Option<Option<*mut c_void>> {
        None
    }
}

type CopyFn<H> = unsafe extern "C" fn(H, c_int, *mut c_void, *mut c_void, *mut c_void, *mut c_int) -> c_int;
type DeleteFn<H> = unsafe extern "C" fn(H, c_int, *mut c_void, *mut c_void) -> c_int;

/// An address that belongs to the program. We only hand it back.
#[derive(Clone, Copy)]
struct Opaque(*mut c_void);

// SAFETY: nothing here dereferences the pointer.
unsafe impl Send for Opaque {}
// SAFETY: as above.
unsafe impl Sync for Opaque {}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
struct Keyval(c_int);

impl Handle for Keyval {
    const NULL: Self = Self(MPI_KEYVAL_INVALID);
    const CLASS: c_int = MPI_ERR_KEYVAL;
    const NOUN: &str = "keyval";

    fn from_bits(bits: usize) -> Self {
        Self(bits as c_int)
    }

    fn bits(self) -> usize {
        self.0.cast_unsigned() as usize
    }

    fn name(self) -> Option<&'static str> {
        Some(match self.0 {
            MPI_KEYVAL_INVALID => "MPI_KEYVAL_INVALID",
            MPI_TAG_UB => "MPI_TAG_UB",
            MPI_IO => "MPI_IO",
            MPI_HOST => "MPI_HOST",
            MPI_WTIME_IS_GLOBAL => "MPI_WTIME_IS_GLOBAL",
            MPI_APPNUM => "MPI_APPNUM",
            MPI_LASTUSEDCODE => "MPI_LASTUSEDCODE",
            MPI_UNIVERSE_SIZE => "MPI_UNIVERSE_SIZE",
            _ => return None,
        })
    }
}

struct Key {
    /// The [`Handle::NOUN`] of the `H` for which the callbacks are a `CopyFn<H>` and a `DeleteFn<H>`.
    kind: &'static str,
    copy: Opaque,
    delete: Opaque,
    extra_state: Opaque,
}

static KEYS: Table<Keyval, Key> = Table::new();

/// A key that is known to serve objects of kind `H`.
#[derive(Clone)]
struct KeyOf<H>(Ref<Keyval, Key>, PhantomData<H>);

impl<H: Handle> KeyOf<H> {
    fn new(key: Ref<Keyval, Key>) -> Result<Self> {
        let (keyval, kind, wanted) = (key.handle().0, key.kind, H::NOUN);
        ensure!(
            kind == wanted,
            MPI_ERR_KEYVAL,
            "the keyval {keyval:#x} is for a {kind}; create one for a {wanted}"
        );
        Ok(Self(key, PhantomData))
    }

    /// A freed key still reads and deletes the attributes that were set with it.
    fn even_if_freed(keyval: c_int) -> Result<Self> {
        Self::new(KEYS.get_even_if_freed(Keyval(keyval))?)
    }

    fn keyval(&self) -> c_int {
        self.0.handle().0
    }

    fn copy(&self, owner: H, value: Opaque) -> Result<Option<Opaque>> {
        let Key { copy, extra_state, .. } = *self.0;
        match copy.0.addr() {
            MPI_NULL_COPY_FN => Ok(None),
            MPI_DUP_FN => Ok(Some(value)),
            _ => {
                let (mut copied, mut flag) = (ptr::null_mut::<c_void>(), 0);
                // SAFETY: `create_keyval` took this address as a `CopyFn` of the kind that `new` checked.
                let code = unsafe {
                    let copy = mem::transmute::<*mut c_void, CopyFn<H>>(copy.0);
                    copy(owner, self.keyval(), extra_state.0, value.0, (&raw mut copied).cast(), &mut flag)
                };
                self.check("copy", code)?;
                Ok((flag != 0).then_some(Opaque(copied)))
            }
        }
    }

    fn delete(&self, owner: H, value: Opaque) -> Result {
        let Key { delete, extra_state, .. } = *self.0;
        if delete.0.addr() == MPI_NULL_DELETE_FN {
            return Ok(());
        }
        // SAFETY: `create_keyval` took this address as a `DeleteFn` of the kind that `new` checked.
        let code = unsafe {
            mem::transmute::<*mut c_void, DeleteFn<H>>(delete.0)(owner, self.keyval(), value.0, extra_state.0)
        };
        self.check("delete", code)
    }

    fn check(&self, callback: &'static str, code: c_int) -> Result {
        let keyval = self.keyval();
        ensure!(
            code == MPI_SUCCESS,
            code,
            "the {callback} callback of keyval {keyval:#x} returned error {code}"
        );
        Ok(())
    }
}

#[derive(Clone)]
struct Attribute<H> {
    key: KeyOf<H>,
    value: Opaque,
    /// Its delete callback is running. It can still be read, but not deleted a second time.
    leaving: bool,
}

/// Values by the turn in which they were set. A key has several only while a delete callback sets it anew.
struct Values<H> {
    by_turn: BTreeMap<u64, Attribute<H>>,
    turns_of_keys: BTreeSet<(c_int, u64)>,
    last_turn: u64,
}

impl<H: Handle> Values<H> {
    fn push(&mut self, key: KeyOf<H>, value: Opaque) {
        self.last_turn += 1;
        self.turns_of_keys.insert((key.keyval(), self.last_turn));
        self.by_turn.insert(self.last_turn, Attribute { key, value, leaving: false });
    }

    /// The turns of a key's attributes, the newest first.
    fn turns_of(&self, keyval: c_int) -> impl Iterator<Item = u64> {
        self.turns_of_keys.range((keyval, 0)..=(keyval, u64::MAX)).rev().map(|&(_, turn)| turn)
    }

    /// The turn of the newest attribute, of one key or of any, that is not being deleted.
    fn newest(&self, keyval: Option<c_int>) -> Option<u64> {
        let stays = |turn: &u64| !self.by_turn[turn].leaving;
        match keyval {
            Some(keyval) => self.turns_of(keyval).find(stays),
            None => self.by_turn.keys().rev().copied().find(stays),
        }
    }
}

/// An object's attributes and name. Call [`clear`](Self::clear) when the program frees the object.
pub struct Attributes<H> {
    attributes: Mutex<Values<H>>,
    name: Mutex<Option<Box<[u8]>>>,
}

impl<H: Handle> Attributes<H> {
    /// Until it is given a name, a predefined object has its handle's and any other has an empty one.
    pub const fn new() -> Self {
        let attributes = Values { by_turn: BTreeMap::new(), turns_of_keys: BTreeSet::new(), last_turn: 0 };
        Self { attributes: Mutex::new(attributes), name: Mutex::new(None) }
    }

    /// The name that it has been given.
    pub fn name(&self) -> Option<Box<[u8]>> {
        lock(&self.name).clone()
    }

    /// Runs the copy callbacks, as duplicating `owner` does. If one fails, the copies made so far are
    /// deleted. `copy_owner` must already be a valid handle, since the delete callbacks see it.
    pub fn copy_to(&self, owner: H, copy: &Self, copy_owner: H) -> Result {
        let keys: Vec<_> =
            lock(&self.attributes).by_turn.values().map(|attribute| attribute.key.clone()).collect();
        for key in keys {
            // An earlier callback may have deleted it.
            let Some(value) = self.get(&key) else { continue };
            match key.copy(owner, value) {
                Ok(Some(value)) => lock(&copy.attributes).push(key, value),
                Ok(None) => {}
                Err(failure) => {
                    // The first failure is the one to report.
                    let _ = copy.clear(copy_owner);
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    /// Deletes the attributes, newest first. It stops at a callback that fails, and keeps the rest.
    pub fn clear(&self, owner: H) -> Result {
        while self.delete_last(owner, None)? {}
        Ok(())
    }

    fn get(&self, key: &KeyOf<H>) -> Option<Opaque> {
        let attributes = lock(&self.attributes);
        attributes.turns_of(key.keyval()).next().map(|turn| attributes.by_turn[&turn].value)
    }

    fn set(&self, owner: H, key: KeyOf<H>, value: Opaque) -> Result {
        let keyval = key.keyval();
        loop {
            let mut attributes = lock(&self.attributes);
            if attributes.newest(Some(keyval)).is_none() {
                attributes.push(key, value);
                return Ok(());
            }
            drop(attributes);
            self.delete_last(owner, Some(keyval))?;
        }
    }

    /// Deletes the newest attribute, of one key or of any, and tells whether there was one.
    fn delete_last(&self, owner: H, keyval: Option<c_int>) -> Result<bool> {
        let mut attributes = lock(&self.attributes);
        let Some(turn) = attributes.newest(keyval) else { return Ok(false) };
        attributes.by_turn.entry(turn).and_modify(|found| found.leaving = true);
        let Attribute { key, value, .. } = attributes.by_turn[&turn].clone();
        drop(attributes);

        let outcome = key.delete(owner, value);

        let mut attributes = lock(&self.attributes);
        if outcome.is_ok() {
            attributes.by_turn.remove(&turn);
            attributes.turns_of_keys.remove(&(key.keyval(), turn));
        } else {
            attributes.by_turn.entry(turn).and_modify(|found| found.leaving = false);
        }
        outcome.map(|()| true)
    }
}

pub fn create_keyval<H: Handle>(
    copy: Option<CopyFn<H>>,
    delete: Option<DeleteFn<H>>,
    keyval: Out<c_int>,
    extra_state: *mut c_void,
) -> Result {
    let key = Key {
        kind: H::NOUN,
        copy: Opaque(copy.map_or(ptr::null_mut(), |copy| copy as *mut c_void)),
        delete: Opaque(delete.map_or(ptr::null_mut(), |delete| delete as *mut c_void)),
        extra_state: Opaque(extra_state),
    };
    keyval.set_with(|| Ok(KEYS.insert(key)?.0))
}

pub fn free_keyval<H: Handle>(keyval: Out<c_int>) -> Result {
    let handle = Keyval(keyval.get()?);
    let _key = KeyOf::<H>::even_if_freed(handle.0)?;
    // A delete callback that frees its own key does so once for each attribute. While attributes keep
    // the key alive, that does no harm.
    let _ = KEYS.free(handle);
    keyval.set(MPI_KEYVAL_INVALID)
}

pub fn set_attr<H: Caching>(owner: H, keyval: c_int, value: *mut c_void) -> Result {
    owner
        .with_cache(|attributes| attributes.set(owner, KeyOf::new(KEYS.get(Keyval(keyval))?)?, Opaque(value)))
}

/// # Safety
/// `value` must be null or the address of a pointer.
pub unsafe fn get_attr<H: Caching>(owner: H, keyval: c_int, value: *mut c_void, flag: Out<c_int>) -> Result {
    // SAFETY: the caller's promise.
    let value = unsafe { Out::new(value.cast::<*mut c_void>(), &"attribute_val") }.checked()?;
    let found = owner.with_cache(|attributes| match owner.predefined(keyval) {
        Some(found) => Ok(found),
        None => Ok(attributes.get(&KeyOf::even_if_freed(keyval)?).map(|found| found.0)),
    })?;
    if let Some(found) = found {
        value.set(found);
    }
    flag.set(found.is_some().into())
}

pub fn delete_attr<H: Caching>(owner: H, keyval: c_int) -> Result {
    owner.with_cache(|attributes| {
        KeyOf::<H>::even_if_freed(keyval)?;
        attributes.delete_last(owner, Some(keyval)).map(drop)
    })
}

/// Cuts a long name short and drops trailing spaces, as the standard says.
pub fn set_name<H: Caching>(owner: H, name: In<c_char>) -> Result {
    owner.with_cache(|attributes| {
        let name = name.bytes()?;
        let name = &name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)];
        let length = name.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
        *lock(&attributes.name) = Some(name[..length].into());
        Ok(())
    })
}

pub fn get_name<H: Caching>(owner: H, name: Out<c_char>, length: Out<c_int>) -> Result {
    let given = if owner == H::NULL { None } else { owner.with_cache(|attributes| Ok(attributes.name()))? };
    let text = given.as_deref().unwrap_or(owner.name().unwrap_or_default().as_bytes());
    // SAFETY: the standard has the caller provide `MPI_MAX_OBJECT_NAME` bytes.
    length.set(unsafe { name.set_string(text, MPI_MAX_OBJECT_NAME) }?)
}
