//! Attributes and names, for any kind of object that implements [`Caching`].
//!
//! A callback may call MPI, even on the same object, so none runs under a lock.

use crate::class::{self, Code};
use crate::handle::{Handle, Keyval, Kind};
use crate::table::{Ref, Table};
use crate::{Result, ensure, failure, lock};
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

/// A kind of handle whose objects have [`Attributes`].
pub trait Caching: Handle {
    /// Runs `action` on the object's cache, with no lock held.
    fn with_cache<R>(self, action: impl FnOnce(&Attributes<Self>) -> Result<R>) -> Result<R>;

    /// The name that the program has given to the object.
    fn given_name(self) -> Result<Option<Vec<u8>>> {
        self.with_cache(|attributes| Ok(lock(&attributes.name).clone()))
    }

    fn give_name(self, name: &[u8]) -> Result {
        self.with_cache(|attributes| {
            *lock(&attributes.name) = Some(name.into());
            Ok(())
        })
    }
}

/// What the program has set.
#[derive(Clone)]
pub enum Value {
    /// As C sets it. Fortran sees that number.
    Address(usize),
    /// As Fortran sets it. C sees its address.
    Integer(Arc<isize>),
}

impl Value {
    pub fn address(&self) -> usize {
        match self {
            Self::Address(address) => *address,
            Self::Integer(integer) => Arc::as_ptr(integer).expose_provenance(),
        }
    }

    pub fn integer(&self) -> isize {
        match self {
            Self::Address(address) => address.cast_signed(),
            Self::Integer(integer) => **integer,
        }
    }
}

/// What a callback gives, or the code that it failed with.
pub type Called<T> = std::result::Result<T, Code>;

/// It gets the bits of the object's handle.
type Callback<T> = Box<dyn Fn(usize, Keyval, Value) -> Called<T> + Send + Sync>;

struct Key {
    kind: Kind,
    copy: Callback<Option<Value>>,
    delete: Callback<()>,
}

static KEYS: Table<Keyval, Key> = Table::new();

/// A key that is known to serve objects of kind `H`.
#[derive(Clone)]
struct KeyOf<H>(Ref<Keyval, Key>, PhantomData<H>);

impl<H: Handle> KeyOf<H> {
    fn new(key: Ref<Keyval, Key>) -> Result<Self> {
        let (keyval, kind, wanted) = (key.handle().0, key.kind.noun(), H::KIND.noun());
        ensure!(
            key.kind == H::KIND,
            class::KEYVAL,
            "the keyval {keyval:#x} is for a {kind}; create one for a {wanted}"
        );
        Ok(Self(key, PhantomData))
    }

    /// A freed key still reads and deletes the attributes that were set with it.
    fn even_if_freed(keyval: Keyval) -> Result<Self> {
        Self::new(KEYS.get_even_if_freed(keyval)?)
    }

    fn keyval(&self) -> Keyval {
        self.0.handle()
    }

    fn copy(&self, owner: H, value: Value) -> Result<Option<Value>> {
        self.check("copy", (self.0.copy)(owner.bits(), self.keyval(), value))
    }

    fn delete(&self, owner: H, value: Value) -> Result {
        self.check("delete", (self.0.delete)(owner.bits(), self.keyval(), value))
    }

    fn check<T>(&self, callback: &'static str, called: Called<T>) -> Result<T> {
        let keyval = self.keyval().0;
        called.map_err(|code| {
            failure!(code, "the {callback} callback of keyval {keyval:#x} returned error {code}")
        })
    }
}

#[derive(Clone)]
struct Attribute<H> {
    key: KeyOf<H>,
    value: Value,
    /// Its delete callback is running. It can still be read, but not deleted a second time.
    leaving: bool,
}

/// Values by the turn in which they were set. A key has several only while a delete callback sets it anew.
struct Values<H> {
    by_turn: BTreeMap<u64, Attribute<H>>,
    turns_of_keys: BTreeSet<(Keyval, u64)>,
    last_turn: u64,
}

impl<H: Handle> Values<H> {
    fn push(&mut self, key: KeyOf<H>, value: Value) {
        self.last_turn += 1;
        self.turns_of_keys.insert((key.keyval(), self.last_turn));
        self.by_turn.insert(self.last_turn, Attribute { key, value, leaving: false });
    }

    /// The turns of a key's attributes, the newest first.
    fn turns_of(&self, keyval: Keyval) -> impl Iterator<Item = u64> {
        self.turns_of_keys.range((keyval, 0)..=(keyval, u64::MAX)).rev().map(|&(_, turn)| turn)
    }

    /// The turn of the newest attribute, of one key or of any, that is not being deleted.
    fn newest(&self, keyval: Option<Keyval>) -> Option<u64> {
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
    name: Mutex<Option<Vec<u8>>>,
}

impl<H: Handle> Attributes<H> {
    /// Until it is given a name, a predefined object has its handle's and any other has an empty one.
    pub(crate) const fn new() -> Self {
        let attributes = Values { by_turn: BTreeMap::new(), turns_of_keys: BTreeSet::new(), last_turn: 0 };
        Self { attributes: Mutex::new(attributes), name: Mutex::new(None) }
    }

    /// Runs the copy callbacks, as duplicating `owner` does. If one fails, the copies made so far are
    /// deleted. `copy_owner` must already be a valid handle, since the delete callbacks see it.
    pub(crate) fn copy_to(&self, owner: H, copy: &Self, copy_owner: H) -> Result {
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

    fn get(&self, key: &KeyOf<H>) -> Option<Value> {
        let attributes = lock(&self.attributes);
        attributes.turns_of(key.keyval()).next().map(|turn| attributes.by_turn[&turn].value.clone())
    }

    fn set(&self, owner: H, key: KeyOf<H>, value: Value) -> Result {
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
    fn delete_last(&self, owner: H, keyval: Option<Keyval>) -> Result<bool> {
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

/// `copy` gives the value of a duplicate's attribute, if that is to have one.
pub fn create_keyval<H: Handle>(
    copy: impl Fn(H, Keyval, Value) -> Called<Option<Value>> + Send + Sync + 'static,
    delete: impl Fn(H, Keyval, Value) -> Called<()> + Send + Sync + 'static,
) -> Result<Keyval> {
    KEYS.insert(Key {
        kind: H::KIND,
        copy: Box::new(move |owner, keyval, value| copy(H::from_bits(owner), keyval, value)),
        delete: Box::new(move |owner, keyval, value| delete(H::from_bits(owner), keyval, value)),
    })
}

pub fn free_keyval<H: Handle>(keyval: Keyval) -> Result {
    let _key = KeyOf::<H>::even_if_freed(keyval)?;
    // A delete callback that frees its own key does so once for each attribute. While attributes keep
    // the key alive, that does no harm.
    let _ = KEYS.free(keyval);
    Ok(())
}

pub fn set(owner: impl Caching, keyval: Keyval, value: Value) -> Result {
    owner.with_cache(|attributes| attributes.set(owner, KeyOf::new(KEYS.get(keyval)?)?, value))
}

/// The predefined attributes are the binding's to give, since each language sees them in its own way.
pub fn get(owner: impl Caching, keyval: Keyval) -> Result<Option<Value>> {
    owner.with_cache(|attributes| Ok(attributes.get(&KeyOf::even_if_freed(keyval)?)))
}

pub fn delete<H: Caching>(owner: H, keyval: Keyval) -> Result {
    owner.with_cache(|attributes| {
        KeyOf::<H>::even_if_freed(keyval)?;
        attributes.delete_last(owner, Some(keyval)).map(drop)
    })
}

/// Drops trailing spaces, as the standard says.
pub fn set_name(owner: impl Caching, name: &[u8]) -> Result {
    let length = name.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
    owner.give_name(&name[..length])
}

/// The name that it was given or was born with, if any.
pub fn name<H: Caching>(owner: H) -> Result<Option<Vec<u8>>> {
    let given = if owner == H::NULL { None } else { owner.given_name()? };
    Ok(given.or(owner.name().map(Vec::from)))
}
