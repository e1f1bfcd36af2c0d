//! Info objects. Every call here works before `MPI_Init` and after `MPI_Finalize`.

use crate::environment::system_name;
use crate::prelude::*;
use crate::table::Table;
use indexmap::IndexMap;
use std::env;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, Mutex};

/// Keys and values, in the order in which the keys were first set, except that the last takes the place of one that
/// is deleted. Neither need be UTF-8.
#[derive(Clone, Default)]
pub struct Info(IndexMap<Vec<u8>, Vec<u8>, BuildHasherDefault<DefaultHasher>>);

static INFOS: Table<MPI_Info, Mutex<Info>> = Table::new();

static ENV: LazyLock<Mutex<Info>> = LazyLock::new(|| Mutex::new(environment(Vec::new())));

impl Info {
    /// A copy of the hints that a call was given. `MPI_INFO_NULL` has none.
    pub fn hints(handle: MPI_Info) -> Result<Self> {
        if handle == MPI_INFO_NULL { Ok(Self::default()) } else { with(handle, |info| Ok(info.clone())) }
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.0.get(key.as_ref()).map(Vec::as_slice)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(key, value)| (&key[..], &value[..]))
    }

    /// The value, if it is set and is text, without the spaces around it.
    pub fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.get(key)?).ok().map(str::trim)
    }

    /// Cuts a value short at `MPI_MAX_INFO_VAL`.
    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref(), value.as_ref());
        let value = value[..value.len().min(MPI_MAX_INFO_VAL as usize)].to_vec();
        self.0.insert(key.to_vec(), value);
    }

    /// Hands the object to the program.
    pub fn give(self, handle: Out<MPI_Info>) -> Result {
        handle.set_with(|| INFOS.insert(Mutex::new(self)))
    }
}

/// Adds to `MPI_INFO_ENV` what is known only once MPI is initialised.
pub fn describe_job(size: c_int, thread_level: c_int) {
    let level = match thread_level {
        MPI_THREAD_SINGLE => "MPI_THREAD_SINGLE",
        MPI_THREAD_FUNNELED => "MPI_THREAD_FUNNELED",
        MPI_THREAD_SERIALIZED => "MPI_THREAD_SERIALIZED",
        _ => "MPI_THREAD_MULTIPLE",
    };
    let mut info = lock(&ENV);
    info.set("maxprocs", size.to_string());
    info.set("thread_level", level);
    let handler = crate::errhandler::Handler::initial().share().name().unwrap_or_default();
    info.set("mpi_initial_errhandler", handler.to_lowercase());
}

/// What the process knows of itself. With no arguments given, it takes its own.
fn environment(mut arguments: Vec<Vec<u8>>) -> Info {
    if arguments.is_empty() {
        arguments = env::args_os().map(OsStringExt::into_vec).collect();
    }
    let mut info = Info::default();
    if let [command, rest @ ..] = &arguments[..] {
        info.set("command", command);
        if !rest.is_empty() {
            info.set("argv", rest.join(&b' '));
        }
    }
    info.set("host", system_name(|names| &names.nodename));
    info.set("arch", system_name(|names| &names.machine));
    if let Ok(folder) = env::current_dir() {
        info.set("wdir", folder.into_os_string().into_vec());
    }
    info.set("mpi_initial_errhandler", "mpi_errors_are_fatal");
    info
}

pub fn with<R>(handle: MPI_Info, action: impl FnOnce(&mut Info) -> Result<R>) -> Result<R> {
    if handle == MPI_INFO_ENV { action(&mut lock(&ENV)) } else { action(&mut lock(&*INFOS.get(handle)?)) }
}

/// A key is shorter than `MPI_MAX_INFO_KEY`, so that a buffer of that size holds it with its terminator.
fn checked_key(key: &In<c_char>) -> Result<&[u8]> {
    ensure!(!key.as_ptr().is_null(), MPI_ERR_INFO_KEY, "the key is a null pointer; pass a string");
    let (length, most) = (key.bytes()?.len(), MPI_MAX_INFO_KEY as usize - 1);
    ensure!(
        (1..=most).contains(&length),
        MPI_ERR_INFO_KEY,
        "the key has {length} characters; use 1 to {most}"
    );
    key.bytes()
}

/// Sets the flag, and runs `found` on the value if there is one.
fn look_up(
    handle: MPI_Info,
    key: In<c_char>,
    flag: Out<c_int>,
    found: impl FnOnce(&[u8]) -> Result,
) -> Result {
    with(handle, |info| {
        let value = info.get(checked_key(&key)?);
        flag.set(value.is_some().into())?;
        value.map_or(Ok(()), found)
    })
}

pub fn create(handle: Out<MPI_Info>) -> Result {
    Info::default().give(handle)
}

pub fn create_env(argc: c_int, argv: Out<*mut c_char>, handle: Out<MPI_Info>) -> Result {
    // SAFETY: `argv` is null, or holds `argc` strings as the argument of `main` does.
    let pointers = unsafe { argv.slice(argv.optional().map_or(0, |_| argc)) }?;
    // SAFETY: as above.
    let arguments =
        pointers.iter().map(|&pointer| unsafe { In::new(pointer, &"argv") }.bytes().map(Vec::from));
    environment(arguments.collect::<Result<_>>()?).give(handle)
}

pub fn dup(handle: MPI_Info, copy: Out<MPI_Info>) -> Result {
    with(handle, |info| Ok(info.clone()))?.give(copy)
}

pub fn free(handle: Out<MPI_Info>) -> Result {
    INFOS.free_and_null(handle)
}

pub fn set(handle: MPI_Info, key: In<c_char>, value: In<c_char>) -> Result {
    with(handle, |info| {
        let key = checked_key(&key)?;
        ensure!(!value.as_ptr().is_null(), MPI_ERR_INFO_VALUE, "the value is a null pointer; pass a string");
        let length = value.bytes()?.len();
        ensure!(
            length <= MPI_MAX_INFO_VAL as usize,
            MPI_ERR_INFO_VALUE,
            "the value has {length} characters; use at most {MPI_MAX_INFO_VAL}"
        );
        info.set(key, value.bytes()?);
        Ok(())
    })
}

pub fn delete(handle: MPI_Info, key: In<c_char>) -> Result {
    with(handle, |info| {
        let key = checked_key(&key)?;
        if info.0.swap_remove(key).is_none() {
            bail!(MPI_ERR_INFO_NOKEY, "the key \"{}\" is not set; look it up first", key.escape_ascii());
        }
        Ok(())
    })
}

pub fn get(handle: MPI_Info, key: In<c_char>, length: c_int, value: Out<c_char>, flag: Out<c_int>) -> Result {
    ensure!(length >= 0, MPI_ERR_ARG, "`valuelen` is {length}; it must not be negative");
    // SAFETY: the standard has the caller provide `valuelen` bytes and one for the terminator.
    look_up(handle, key, flag, |found| unsafe { value.set_string(found, length.saturating_add(1)) }.map(drop))
}

pub fn get_string(
    handle: MPI_Info,
    key: In<c_char>,
    size: Out<c_int>,
    value: Out<c_char>,
    flag: Out<c_int>,
) -> Result {
    let capacity = size.get()?;
    ensure!(capacity >= 0, MPI_ERR_ARG, "`buflen` is {capacity}; it must not be negative");
    look_up(handle, key, flag, |found| {
        // SAFETY: the standard has the caller provide `buflen` bytes.
        unsafe { value.set_string(found, capacity) }?;
        size.set(found.len() as c_int + 1)
    })
}

pub fn get_valuelen(handle: MPI_Info, key: In<c_char>, length: Out<c_int>, flag: Out<c_int>) -> Result {
    look_up(handle, key, flag, |found| length.set(found.len() as c_int))
}

pub fn get_nkeys(handle: MPI_Info, keys: Out<c_int>) -> Result {
    with(handle, |info| keys.set_count(info.0.len() as i64))
}

pub fn get_nthkey(handle: MPI_Info, n: c_int, key: Out<c_char>) -> Result {
    with(handle, |info| {
        let keys = info.0.len();
        let Some((found, _)) = usize::try_from(n).ok().and_then(|n| info.0.get_index(n)) else {
            bail!(MPI_ERR_ARG, "there is no key number {n}; the object has {keys}, numbered from 0");
        };
        // SAFETY: the standard has the caller provide `MPI_MAX_INFO_KEY` bytes.
        unsafe { key.set_string(found, MPI_MAX_INFO_KEY) }.map(drop)
    })
}
