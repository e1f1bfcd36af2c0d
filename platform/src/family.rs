//! A process's ties to its parents and its children.

mod own_launcher;
mod search;

use std::sync::{Mutex, MutexGuard, PoisonError};

use self::own_launcher::OwnLauncher;
pub use self::search::is_program;
use crate::Settings;
use crate::raw::CommId;

pub(crate) struct Family {
    pub parent: Mutex<Option<CommId>>,
    pub own_launcher: OwnLauncher,
}

impl Family {
    pub fn new(settings: &Settings) -> Self {
        Self { parent: Mutex::new(None), own_launcher: OwnLauncher::new(settings.mpirun.clone()) }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
