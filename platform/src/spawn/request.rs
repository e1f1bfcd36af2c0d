//! PMI-1's spawn command, and what Dunlin's `mpirun` adds to it.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{env, io};

use dunlin_pmi::{Escaped, Line, unescape};

use super::Program;
use crate::family::{is_program, lock};
use crate::rendezvous::Launcher;

/// Under which the children find their parent's port.
pub const PARENT_KEY: &str = "dunlin-parent";
/// Hydra has buffers of a fixed size, and ends the job when one is too small.
const HYDRA_WORD_BYTES_MAX: usize = 900;
const HYDRA_WORDS_MAX: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Values are escaped, and the children are on [`Trial`].
    Dunlin,
    /// MPICH's launcher, which ends the job when a child fails, and says nothing when one exits.
    Hydra,
}

impl Dialect {
    /// How to have this launcher start the programs, if it can be trusted to.
    pub fn of(launcher: &mut Launcher, programs: &[Program]) -> Option<Self> {
        let is_plain = |word: &OsStr| {
            let is_special = |c: char| c.is_control() || c == '\\';
            (1..=HYDRA_WORD_BYTES_MAX).contains(&word.len())
                && word.to_str().is_some_and(|text| !text.contains(is_special))
        };
        let suits_hydra = |program: &Program| {
            // To Hydra, `localhost` is its own host and not the root's.
            program
                .hosts
                .as_ref()
                .is_none_or(|hosts| !hosts.to_string_lossy().to_ascii_lowercase().contains("localhost"))
                && program.hints.iter().all(|(_, value)| value == "mpi_errors_are_fatal")
                && program.words().all(|word| is_plain(word))
                && locate(program)
                    .is_some_and(|(file, directory)| is_plain(file.as_ref()) && is_plain(directory.as_ref()))
        };
        if launcher.is_dunlin() {
            return Some(Self::Dunlin);
        }
        let is_short = programs.iter().flat_map(Program::words).count() <= HYDRA_WORDS_MAX;
        (launcher.space().starts_with("kvs_") && is_short && programs.iter().all(suits_hydra))
            .then_some(Self::Hydra)
    }
}

/// A program's file and its working directory, if this host has both.
fn locate(program: &Program) -> Option<(PathBuf, PathBuf)> {
    let here = env::current_dir().ok()?;
    let directory = program.directory.as_ref().map_or_else(|| here.clone(), |directory| here.join(directory));
    let usual = env::var_os("PATH").filter(|_| !program.name.as_bytes().contains(&b'/'));
    let listed = program.path.iter().chain(&usual).flat_map(env::split_paths);
    let folders = listed.map(|folder| here.join(folder)).chain([directory.clone(), here.clone()]);
    let file = folders.map(|folder| folder.join(&program.name)).find(|file| is_program(file))?;
    directory.is_dir().then_some((file, directory))
}

fn block(dialect: Dialect, programs: &[Program], index: usize, port: &str) -> String {
    let (mut program, mut text) = (programs[index].clone(), String::from("mcmd=spawn\n"));
    let mut add = |key: &str, value: &dyn AsRef<OsStr>| {
        let _ = match dialect {
            Dialect::Dunlin => writeln!(text, "{key}={}", Escaped(value.as_ref().as_bytes())),
            Dialect::Hydra => writeln!(text, "{key}={}", value.as_ref().display()),
        };
    };
    if dialect == Dialect::Dunlin {
        add("dunlin", &"1");
        add("sizes", &Vec::from_iter(program.counts.iter().map(u32::to_string)).join(","));
        add("node", &OsStr::from_bytes(rustix::system::uname().nodename().to_bytes()));
        env::current_dir().iter().for_each(|directory| add("directory", directory));
    } else if let Some((file, directory)) = locate(&program) {
        (program.name, program.directory, program.path) = (file.into(), Some(directory.into()), None);
    }
    add("nprocs", &program.most().to_string());
    add("execname", &program.name);
    add("totspawns", &programs.len().to_string());
    add("spawnssofar", &(index + 1).to_string());
    (1..).zip(&program.arguments).for_each(|(number, argument)| add(&format!("arg{number}"), argument));
    add("argcnt", &program.arguments.len().to_string());
    add("preput_num", &"1");
    add("preput_key_0", &PARENT_KEY);
    add("preput_val_0", &port);
    let hints = [("host", program.hosts), ("wdir", program.directory), ("path", program.path)];
    let hints = hints.into_iter().filter_map(|(key, value)| Some((key, value?)));
    let hints = Vec::from_iter(hints.chain(program.hints));
    add("info_num", &hints.len().to_string());
    for (number, (key, value)) in hints.iter().enumerate() {
        add(&format!("info_key_{number}"), key);
        add(&format!("info_val_{number}"), value);
    }
    text + "endcmd\n"
}

/// Asks for the programs. Only Dunlin's launcher gives a trial.
pub fn send(
    launcher: Arc<Mutex<Launcher>>,
    dialect: Dialect,
    programs: &[Program],
    port: &str,
) -> Result<Option<Trial>, String> {
    let programs = programs.iter().cloned().map(Program::with_hostfiles).collect::<Result<Vec<_>, _>>()?;
    let number = {
        let mut launcher = lock(&launcher);
        let sent =
            (0..programs.len()).try_for_each(|index| launcher.send(&block(dialect, &programs, index, port)));
        checked(sent.and_then(|()| launcher.any_reply()))?.number("trial").ok()
    };
    Ok(number.map(|number| Trial { launcher, number, is_kept: false }))
}

fn checked(reply: io::Result<Line>) -> Result<Line, String> {
    let reply = reply.map_err(|error| format!("cannot have the launcher start the children: {error}"))?;
    match reply.get("failure") {
        Some(line) => Err(String::from_utf8_lossy(&Vec::from_iter(unescape(line).flatten())).into_owned()),
        None if reply.succeeded() => Ok(reply),
        None => Err("the launcher refuses to start the children".into()),
    }
}

/// Children whose failure does not end the job yet. Dropping it has them killed.
pub struct Trial {
    launcher: Arc<Mutex<Launcher>>,
    number: u32,
    is_kept: bool,
}

impl Trial {
    /// How many processes each program has, once that is settled.
    pub fn news(&self) -> Result<Option<Vec<u32>>, String> {
        let mut launcher = lock(&self.launcher);
        let reply = checked(launcher.ask("dunlin_get_news", &[("trial", &self.number)]))?;
        Ok(reply.get("sizes").map(|sizes| sizes.split(',').flat_map(str::parse).collect()))
    }

    pub fn keep(mut self) {
        self.is_kept = true;
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // If the launcher has gone, so have the children.
        let _ = lock(&self.launcher)
            .ask("dunlin_verdict", &[("trial", &self.number), ("keep", &u8::from(self.is_kept))]);
    }
}
