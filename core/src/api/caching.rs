//! Names, hints and attributes of communicators.

use alloc::string::String;
use alloc::sync::Arc;
use core::any::{Any, TypeId};
use core::fmt;
use core::mem::ManuallyDrop;
use core::ops::Deref;

use super::Communicator;
use super::communicator::{ALIVE, lend};
use crate::{Result, Runtime};

/// A [`Communicator`] that something else frees: a [private duplicate](Communicator::private_duplicate), or one that
/// belongs to a C program.
pub struct BorrowedCommunicator<'c, R: Runtime>(ManuallyDrop<Communicator<'c, R>>);

impl<'c, R: Runtime> From<ManuallyDrop<Communicator<'c, R>>> for BorrowedCommunicator<'c, R> {
    fn from(comm: ManuallyDrop<Communicator<'c, R>>) -> Self {
        Self(comm)
    }
}

impl<'c, R: Runtime> Deref for BorrowedCommunicator<'c, R> {
    type Target = Communicator<'c, R>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<R: Runtime> fmt::Debug for BorrowedCommunicator<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Communicator::fmt(self, f)
    }
}

/// What these set belongs to the communicator and not to one handle, so every `mpi.world()` sees it. It stays on this
/// rank, and a duplicate starts without it. They need the feature `alloc`.
impl<R: Runtime> Communicator<'_, R> {
    /// Gives it the name under which reports of a hang show it. A name has at most 127 bytes.
    pub fn set_name(&self, name: &str) -> Result<()> {
        lend(self.runtime, |engine| engine.set_name(self.id, name.as_bytes()))
    }

    /// The name that it was given, if any.
    pub fn name(&self) -> Option<String> {
        lend(self.runtime, |engine| Some(String::from_utf8_lossy(engine.inspect().name(self.id)?).into()))
    }

    /// Sets one of the standard's hints, such as `mpi_assert_no_any_source`, to `"true"` or `"false"`. Any other key or
    /// value is an error.
    pub fn set_info(&self, key: &str, value: &str) -> Result<()> {
        lend(self.runtime, |engine| engine.set_info(self.id, key, value))
    }

    /// The value of a hint, or `None` if there is no hint with this key.
    pub fn info(&self, key: &str) -> Option<&'static str> {
        let mut hints = lend(self.runtime, |engine| engine.info(self.id));
        hints.find_map(|(its_key, value)| (its_key == key).then_some(value))
    }

    /// Keeps a value on it, in place of any earlier value of the same type.
    ///
    /// The type is the key, so a library that uses a private type has the attribute to itself. Attributes are dropped
    /// when the communicator is freed, the newest first.
    ///
    /// ```
    /// struct Tolerance(f64);
    ///
    /// let mpi = dunlin::init()?;
    /// mpi.world().set_attribute(Tolerance(1e-9));
    /// assert_eq!(mpi.world().attribute::<Tolerance>().unwrap().0, 1e-9);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_attribute<A: Any + Send + Sync>(&self, value: A) {
        self.replace_attribute(Some(Arc::new(value)));
    }

    /// Its attribute of type `A`, if it has one.
    pub fn attribute<A: Any + Send + Sync>(&self) -> Option<Arc<A>> {
        lend(self.runtime, |engine| engine.attribute(self.id))
    }

    /// Takes its attribute of type `A` away, if it has one.
    pub fn remove_attribute<A: Any + Send + Sync>(&self) -> Option<Arc<A>> {
        self.replace_attribute(None)
    }

    fn replace_attribute<A: Any + Send + Sync>(&self, new: Option<Arc<A>>) -> Option<Arc<A>> {
        lend(self.runtime, |engine| engine.replace_attribute(self.id, new)).expect(ALIVE)
    }

    pub(super) fn drop_attributes(&self) {
        while let Some(attribute) = lend(self.runtime, |engine| engine.pop_attribute(self.id)) {
            drop(attribute);
        }
    }

    /// A [duplicate](Self::duplicate) on which a library's messages cannot meet its caller's. It is kept on this
    /// communicator, and freed with it.
    ///
    /// `Owner` is any type of the library's own. The first call with it makes the duplicate, and so is a collective.
    /// Later calls find it without communicating.
    ///
    /// ```
    /// struct Halo;
    ///
    /// fn exchange(caller: &dunlin::Communicator) -> dunlin::Result<()> {
    ///     let own = caller.private_duplicate::<Halo>()?;
    ///     own.barrier().run().map(drop)
    /// }
    ///
    /// exchange(&dunlin::init()?.world())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// It cannot be used once this communicator is gone:
    ///
    /// ```compile_fail,E0505
    /// let mpi = dunlin::init().unwrap();
    /// let row = mpi.world().split(0, 0).unwrap();
    /// let own = row.private_duplicate::<()>().unwrap();
    /// drop(row);
    /// own.barrier().run();
    /// ```
    pub fn private_duplicate<Owner: 'static>(&self) -> Result<BorrowedCommunicator<'_, R>> {
        let owner = TypeId::of::<Owner>();
        if let Some(kept) = lend(self.runtime, |engine| engine.private_duplicate(self.id, owner)) {
            return Ok(ManuallyDrop::new(Communicator::adopt(self.runtime, kept)).into());
        }
        let made = ManuallyDrop::new(self.duplicate()?);
        lend(self.runtime, |engine| engine.keep_duplicate(self.id, owner, made.id)).expect(ALIVE);
        Ok(made.into())
    }
}
