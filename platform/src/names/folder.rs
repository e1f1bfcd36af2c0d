//! One user's folder of names, and the locks that say which of its files are held.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, AtFlags, Dir, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk, geteuid};

use super::record::{FILE_BYTES_MAX, FILE_SUFFIX};

/// Locked by whoever adds a file, or removes one that it does not hold.
const TURN: &str = "lock";
/// Where a file is written before it gets its name.
const DRAFT: &str = "draft";
/// A turn takes milliseconds, unless its process has been stopped. The wait is counted in tries, so that a
/// pause of the waiter's own is no part of it.
const TURN_TRIES: u32 = 10_000;
const TURN_RETRY: Duration = Duration::from_millis(1);
/// How many files one clean-up looks at.
const CLEAN_UP_MAX: usize = 256;

/// A device and an inode, since many paths can lead to one folder.
pub type FolderId = (u64, u64);

/// Everything goes through the descriptor that was checked, so the folder cannot be swapped for another.
pub struct Folder {
    pub id: FolderId,
    handle: File,
}

/// The sole right to change which files there are.
pub struct Turn<'a> {
    folder: &'a Folder,
    _lock: File,
}

pub fn path(parent: &Path) -> PathBuf {
    parent.join(format!("dunlin-names-{}", geteuid().as_raw()))
}

fn lock_failure(errno: Errno) -> io::Error {
    io::Error::other(format!("its file system refuses fcntl locks ({errno})"))
}

fn is_held(file: &File) -> io::Result<bool> {
    Ok(fcntl_getlk(file, &Flock::from(FlockType::ReadLock)).map_err(lock_failure)?.is_some())
}

impl Folder {
    pub fn create(parent: &Path) -> io::Result<Self> {
        match fs::mkdir(path(parent), Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        let folder = Self::open(parent)?;
        // This tells systemd-tmpfiles to leave old files here alone.
        let _ = fs::flock(&folder.handle, FlockOperation::NonBlockingLockShared);
        Ok(folder)
    }

    /// Opening it also makes an NFS client forget what it had cached of the folder's entries, if they changed.
    pub fn open(parent: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = File::from(fs::open(path(parent), flags, Mode::empty())?);
        let facts = handle.metadata()?;
        if facts.uid() != geteuid().as_raw() {
            return Err(io::Error::other(format!("it belongs to user {}", facts.uid())));
        }
        if facts.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!("its mode is {:o}, and must be 700", facts.mode() & 0o777)));
        }
        Ok(Self { id: (facts.dev(), facts.ino()), handle })
    }

    fn file(&self, name: &str, flags: OFlags) -> Result<File, Errno> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        fs::openat(&self.handle, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
    }

    fn remove(&self, name: &str) {
        // A file that stays is held by nobody, and so means nothing.
        let _ = fs::unlinkat(&self.handle, name, AtFlags::empty());
    }

    /// The contents of a file that another process holds. This process must not hold it.
    pub fn read_if_held(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let file = match self.file(name, OFlags::RDONLY) {
            Err(Errno::NOENT | Errno::STALE) => return Ok(None),
            opened => opened?,
        };
        let mut bytes = Vec::new();
        match (&file).take(FILE_BYTES_MAX).read_to_end(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => Ok(None),
            read => Ok((read.and_then(|_| is_held(&file))?).then_some(bytes)),
        }
    }

    pub fn take_turn(&self) -> io::Result<Turn<'_>> {
        let lock = self.file(TURN, OFlags::RDWR | OFlags::CREATE)?;
        for tries in 1.. {
            match fs::fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => break,
                Err(Errno::AGAIN | Errno::ACCESS | Errno::INTR) if tries < TURN_TRIES => {
                    std::thread::sleep(TURN_RETRY);
                }
                Err(Errno::AGAIN | Errno::ACCESS | Errno::INTR) => {
                    let seconds = (TURN_RETRY * tries).as_secs();
                    return Err(io::Error::other(format!(
                        "another process has kept it locked for {seconds} s"
                    )));
                }
                Err(errno) => return Err(lock_failure(errno)),
            }
        }
        // For NFS: the last turn may have ended after the folder was opened.
        self.file(".", OFlags::RDONLY)?;
        Ok(Turn { folder: self, _lock: lock })
    }

    /// Removes a file that this process holds. Nobody replaces one that is held, so it takes no turn.
    pub fn release(&self, name: &str, file: File) {
        let listed = fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW);
        // The user may have removed it, and another process published the name since.
        if listed.is_ok_and(|listed| fs::fstat(&file).is_ok_and(|held| held.st_ino == listed.st_ino)) {
            self.remove(name);
        }
    }
}

impl Turn<'_> {
    /// Puts a file in place, whole and already locked, for as long as the result is open.
    pub fn hold(&self, name: &str, contents: &[u8]) -> io::Result<File> {
        let Self { folder, .. } = self;
        folder.remove(DRAFT);
        let mut file = folder.file(DRAFT, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        file.write_all(contents)?;
        // Taking a lock also sends what was written to an NFS server.
        fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).map_err(lock_failure)?;
        fs::renameat(&folder.handle, DRAFT, &folder.handle, name)?;
        Ok(file)
    }

    /// Removes what dead processes have left. This process must hold no file here.
    pub fn remove_abandoned(&self) {
        let entries = Dir::read_from(&self.folder.handle).into_iter().flatten().map_while(Result::ok);
        for entry in entries.take(CLEAN_UP_MAX) {
            let Some(name) = entry.file_name().to_str().ok().filter(|name| name.ends_with(FILE_SUFFIX))
            else {
                continue;
            };
            if self.folder.file(name, OFlags::RDONLY).is_ok_and(|file| matches!(is_held(&file), Ok(false))) {
                self.folder.remove(name);
            }
        }
    }
}
