//! A scratch folder to run jobs in, and what they did.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const MPIRUN: &str = env!("CARGO_BIN_EXE_mpirun");
/// Only a hang takes this long.
const LIMIT: Duration = Duration::from_secs(60);

/// What every rank's script starts with.
pub const PRELUDE: &str = r#"
pmi() { echo "cmd=$*" >&3; read -r reply <&3; }
init() { pmi init pmi_version=1 pmi_subversion=1; }
get() { pmi get kvsname=job "key=$1"; echo "${reply##*value=}"; }
rank=$PMI_RANK
"#;

/// Like `ssh`, it hands one string to a shell in a fresh environment, after some chatter.
const REMOTE_SHELL: &str = r#"#!/bin/sh
echo "${NODE:-head} $1" >>"$RIG/logins"
case $1 in
refusing) echo "connect to host $1: Connection refused" >&2; exit 255 ;;
silent) exec sleep 600 ;;
cut) sh -c "$2" | { exec 4<&0; cat <&4 & echo $! >"$RIG/cable"; wait; cat >/dev/null; }; exit ;;
esac
printf 'Welcome to %s\nno newline' "$1"
exec env -i PATH="$PATH" RIG="$RIG" HOME="$RIG/home" TMPDIR="$RIG/tmp" NODE="$1" sh -c "$2"
"#;

pub struct Rig {
    _folder: tempfile::TempDir,
    pub path: PathBuf,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Rig {
    pub fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let rig = Self { path: folder.path().canonicalize().unwrap(), _folder: folder };
        ["home", "tmp"].iter().for_each(|name| fs::create_dir(rig.path.join(name)).unwrap());
        rig.write_program("rsh", REMOTE_SHELL.as_bytes());
        rig
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path.join(name), contents).unwrap();
    }

    /// Another process writes it, since a file that some thread's child still holds open cannot be run.
    pub fn write_program(&self, name: &str, contents: &[u8]) {
        let mut writer = self.command("sh");
        writer.args(["-c", r#"mkdir -p "$(dirname "$0")" && cat >"$0" && chmod +x "$0""#, name]);
        let mut writer = writer.stdin(Stdio::piped()).spawn().unwrap();
        writer.stdin.take().unwrap().write_all(contents).unwrap();
        assert!(writer.wait().unwrap().success());
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path.join(name)).unwrap_or_default()
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("RIG", &self.path);
        command
            .env("MPIRUN", MPIRUN)
            .env("OMPI_MCA_plm_rsh_agent", self.path.join("rsh"))
            .current_dir(&self.path);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command
    }

    pub fn mpirun(&self, words: &str) -> Command {
        let mut command = self.command(MPIRUN);
        command.args(words.split_whitespace());
        command
    }

    /// A job whose ranks run `script`.
    pub fn job(&self, options: &str, script: &str) -> Command {
        let mut command = self.mpirun(options);
        command.args(["sh", "-c", &format!("{PRELUDE}{script}")]);
        command
    }

    pub fn run(&self, options: &str, script: &str) -> Outcome {
        run(&mut self.job(options, script))
    }

    /// Runs a shell command line, in which `$MPIRUN` is the launcher.
    pub fn shell(&self, line: &str) -> Outcome {
        run(self.command("sh").args(["-c", line]))
    }

    /// Waits until the ranks have written `count` lines to the file `name`, and gives its words.
    pub fn await_lines(&self, name: &str, count: usize) -> Vec<String> {
        eventually(name, || self.read(name).lines().count() >= count);
        self.read(name).split_whitespace().map(str::to_owned).collect()
    }

    /// The running processes that this rig started, directly or not.
    pub fn processes(&self) -> Vec<Pid> {
        let mark = format!("RIG={}\0", self.path.display());
        let ids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_ours = |id: &i32| {
            fs::read(format!("/proc/{id}/environ"))
                .is_ok_and(|all| String::from_utf8_lossy(&all).contains(&mark))
        };
        ids.filter(is_ours).map(Pid::from_raw).collect()
    }

    pub fn assert_nothing_left(&self) {
        eventually("all processes to end", || self.processes().is_empty());
        eventually("staged files to go", || fs::read_dir(self.path.join("tmp")).unwrap().count() == 0);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.processes().into_iter().for_each(|process| _ = kill(process, Signal::SIGKILL));
        }
    }
}

pub fn run(command: &mut Command) -> Outcome {
    finish(command.spawn().unwrap())
}

pub fn finish(child: Child) -> Outcome {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let output = receiver.recv_timeout(LIMIT).expect("the command hangs");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

pub fn send(process: impl ToString, signal: Signal) {
    kill(Pid::from_raw(process.to_string().parse().unwrap()), signal).unwrap();
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < LIMIT, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Outcome {
    /// The sorted output of a command that succeeded in silence.
    #[track_caller]
    pub fn lines(&self) -> Vec<&str> {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""), "{}", self.stdout);
        let mut lines = Vec::from_iter(self.stdout.lines());
        lines.sort_unstable();
        lines
    }

    /// Takes the lines that name killed orphans out of standard error.
    pub fn take_killed(&mut self) -> String {
        let lines = self.stderr.split_inclusive('\n');
        let (killed, rest) = lines.partition(|line| line.contains("killed what the ranks left running"));
        self.stderr = rest;
        killed
    }

    /// Checks the status, and that standard error is one line with all the `phrases`.
    #[track_caller]
    pub fn assert_failed(&self, status: i32, phrases: &[&str]) {
        let is_named =
            self.stderr.lines().count() == 1 && phrases.iter().all(|phrase| self.stderr.contains(phrase));
        assert!(self.status == Some(status) && is_named, "expected {status} and {phrases:?}, got {self:?}");
    }
}
