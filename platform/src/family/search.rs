//! Finds Dunlin's `mpirun`. Only running a file tells whose `mpirun` it is, so none is tried that another user
//! could have put there.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use rustix::fs::{Access, access};
use rustix::process::{getegid, geteuid};

const STICKY: u32 = 0o1000;
const GROUP_WRITES: u32 = 0o020;
const ALL_WRITE: u32 = 0o002;

/// `named` is the user's own choice.
pub fn mpirun(named: Option<&Path>) -> Result<PathBuf, String> {
    if let Some(program) = named {
        let wrong = || format!("DUNLIN_MPIRUN is {}, which is not Dunlin's mpirun", program.display());
        return is_ours(program).then(|| program.into()).ok_or_else(wrong);
    }
    let code = this_file().unwrap_or_default();
    let is_library = env::current_exe().is_ok_and(|program| program != code);
    let listed = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    // A relative entry is the working directory in disguise.
    let listed = || listed.iter().filter(|folder| folder.is_absolute()).cloned();
    let (trust, mut refused) = (Trust::of(&code), None);
    let trusted = own_bin(&code, is_library).into_iter().chain(listed()).map(|folder| (folder, false));
    // A site's software often has an account of its own, which the user vouches for with PATH.
    for (folder, is_vouched) in trusted.chain(listed().map(|folder| (folder, true))) {
        let program = folder.join("mpirun");
        let Some(real) = program.canonicalize().ok().filter(|real| is_program(real)) else { continue };
        match trust.weak_point(&program, is_vouched).or(trust.weak_point(&real, is_vouched)) {
            Some(path) => _ = refused.get_or_insert((program.clone(), path.to_owned())),
            None if is_ours(&real) => return Ok(real),
            None => {}
        }
    }
    let cause =
        refused.map_or("which is neither beside the library nor in PATH".into(), |(program, path)| {
            format!(
                "and {} was not tried, since another user can replace {}",
                program.display(),
                path.display()
            )
        });
    Err(format!("spawning needs Dunlin's mpirun, {cause}; name it in DUNLIN_MPIRUN"))
}

pub fn is_program(path: &Path) -> bool {
    access(path, Access::EXEC_OK).is_ok() && path.is_file()
}

/// The `bin` of the tree that `code` is installed in: a library in `lib` or one folder below, a program in `bin`.
fn own_bin(code: &Path, is_library: bool) -> Option<PathBuf> {
    let (names, depth) = if is_library { (&["lib", "lib64"][..], 2) } else { (&["bin"][..], 1) };
    let mut folders = code.ancestors().skip(1).take(depth);
    Some(folders.find(|folder| names.iter().any(|name| folder.ends_with(name)))?.with_file_name("bin"))
}

/// Those who can run code as this user anyway.
struct Trust {
    users: Vec<u32>,
    groups: Vec<u32>,
}

impl Trust {
    fn of(code: &Path) -> Self {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        let owner = |path: &Path| path.metadata().ok().map(|file| file.uid());
        // In a user namespace root's files have another number.
        let users = [Some(0), Some(user), owner(code), owner("/".as_ref())];
        let writers = code.ancestors().take(2).flat_map(fs::metadata);
        let writers = writers.filter(|file| file.mode() & (GROUP_WRITES | STICKY) == GROUP_WRITES);
        // A group with the user's own number is private, by the convention that goes with a umask of 002.
        let groups = writers.map(|file| file.gid()).chain([0]).chain((group == user).then_some(group));
        Self { users: users.into_iter().flatten().collect(), groups: groups.collect() }
    }

    /// The part of `path`, if any, that somebody else can replace.
    fn weak_point<'a>(&self, path: &'a Path, is_vouched: bool) -> Option<&'a Path> {
        let is_open = |file: &Metadata| !file.is_symlink() && file.mode() & ALL_WRITE != 0;
        // Below a folder such as /tmp, a stranger may have been the first to take the name.
        let is_vouched = is_vouched && !path.ancestors().flat_map(fs::metadata).any(|file| is_open(&file));
        let is_safe = |file: Metadata| {
            let is_shared = file.mode() & GROUP_WRITES != 0 && !self.groups.contains(&file.gid());
            let is_guarded = file.is_symlink() || file.is_dir() && file.mode() & STICKY != 0;
            is_vouched || self.users.contains(&file.uid()) && (is_guarded || !is_shared && !is_open(&file))
        };
        path.ancestors().find(|part| !part.symlink_metadata().is_ok_and(is_safe))
    }
}

/// Other MPIs have programs of the same name.
fn is_ours(program: &Path) -> bool {
    is_program(program) && version(program).is_ok_and(|text| text.starts_with("mpirun (Dunlin)"))
}

fn version(program: &Path) -> io::Result<String> {
    let mut command = Command::new(program);
    let mut child =
        command.arg("--version").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let text = child.stdout.take().map_or(Ok(String::new()), io::read_to_string);
    // It has no status in a program that ignores SIGCHLD.
    let _ = child.wait();
    text
}

/// The library or program that this code is part of.
fn this_file() -> Option<PathBuf> {
    let (address, maps) = ((this_file as *const ()).addr(), fs::read("/proc/self/maps").ok()?);
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then_some(line[line.find('/')?..].into())
    })
}

#[test]
fn only_the_codes_own_tree_is_looked_in() {
    let bin = |code: &str, is_library| own_bin(code.as_ref(), is_library);
    assert_eq!(bin("/opt/d/lib/libmpi_abi.so.1", true), Some("/opt/d/bin".into()));
    assert_eq!(bin("/usr/lib/x86_64-linux-gnu/libmpi_abi.so.1", true), Some("/usr/bin".into()));
    assert_eq!(bin("/home/a/.cargo/bin/manager", false), Some("/home/a/.cargo/bin".into()));
    assert_eq!([bin("/tmp/mine/libmpi_abi.so.1", true), bin("/tmp/lib/manager", false)], [None, None]);
}
