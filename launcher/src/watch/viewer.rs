//! `mpirun --top`: finds a running job's head, and shows the screens that it sends.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use nix::unistd::geteuid;

use super::top::{END_OF_SCREEN, SOCKET_PREFIX, is_same_user};
use crate::failure::Failure;
use crate::sys;

const PATIENCE: Duration = Duration::from_secs(15);
const SCREEN_BYTES_MAX: u64 = 64 << 20;

/// On a terminal it goes on until the job ends. Anything else gets one screen.
pub fn view(process: Option<u32>) -> Result<u8, Failure> {
    let (process, socket) = connect(process).map_err(Failure::launch)?;
    let (mut head, mut out) = (BufReader::new(socket), io::stdout().lock());
    let is_terminal = out.is_terminal();
    for shown in 0.. {
        let mut screen = Vec::new();
        if let Err(error) = (&mut head).take(SCREEN_BYTES_MAX).read_until(END_OF_SCREEN, &mut screen)
            && error.kind() == ErrorKind::WouldBlock
        {
            return Err(Failure::launch(format!("mpirun {process} does not answer; it may be stopped")));
        }
        match screen.pop() {
            Some(END_OF_SCREEN) => {}
            _ if shown > 0 => break,
            _ => return Err(Failure::launch(format!("mpirun {process} has ended, or has too many viewers"))),
        }
        let screen = String::from_utf8_lossy(&screen);
        let screen = if is_terminal { fitted(&screen) } else { screen.into() };
        out.write_all(screen.as_bytes())
            .and_then(|()| out.flush())
            .map_err(|error| Failure::output(&error))?;
        if !is_terminal {
            break;
        }
    }
    Ok(0)
}

/// Draws over the last screen, and leaves the terminal in no mode that would need undoing.
fn fitted(screen: &str) -> String {
    let size = sys::terminal_size(io::stdout()).filter(|&[rows, columns, ..]| rows > 1 && columns > 1);
    let [rows, columns, ..] = size.unwrap_or([24, 80, 0, 0]).map(usize::from);
    let line = |line: &str| String::from_iter(line.chars().take(columns - 1)) + "\x1b[K\n";
    format!("\x1b[H{}\x1b[J", String::from_iter(screen.lines().take(rows - 1).map(line)))
}

fn connect(process: Option<u32>) -> Result<(u32, UnixStream), String> {
    let list =
        std::fs::read("/proc/net/unix").map_err(|error| format!("cannot read /proc/net/unix: {error}"))?;
    let list = String::from_utf8_lossy(&list);
    let mut heads = heads_in(&list);
    let is_ours = |process| {
        std::fs::metadata(format!("/proc/{process}")).is_ok_and(|it| it.uid() == geteuid().as_raw())
    };
    heads.retain(|&head, _| process.is_none_or(|process| process == head) && is_ours(head));
    if heads.len() > 1 {
        let processes = Vec::from_iter(heads.keys().map(u32::to_string)).join(", ");
        return Err(format!("you have several jobs here; name one by its mpirun's process id: {processes}"));
    }
    // Anybody can make a socket with such a name.
    let reach = |name: &&str| {
        let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
        (is_same_user(&socket) && socket.set_read_timeout(Some(PATIENCE)).is_ok()).then_some(socket)
    };
    let found = heads.pop_first().and_then(|(head, names)| Some((head, names.iter().find_map(reach)?)));
    found.ok_or_else(|| match process {
        Some(process) => format!("process {process} is not an mpirun of yours that is running a job"),
        None => "you have no job here; run `mpirun --top` on the host where the job's mpirun runs".into(),
    })
}

/// The names of the heads' sockets in the kernel's list, by the process that they claim to be of.
fn heads_in(list: &str) -> BTreeMap<u32, Vec<&str>> {
    let mut heads = BTreeMap::<_, Vec<_>>::new();
    for name in list.lines().filter_map(|line| Some(line.split_once(" @")?.1)) {
        let process = name.strip_prefix(SOCKET_PREFIX).and_then(|rest| rest.split_once('-')?.0.parse().ok());
        process.into_iter().for_each(|process| heads.entry(process).or_default().push(name));
    }
    heads
}
