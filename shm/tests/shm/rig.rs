//! Ranks that record what they get, second processes, and refused system calls.

use std::os::fd::AsFd;
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, mem, thread};

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Sent, Sink, Transfer, Transport, Wake};
use dunlin_shm::{Options, Segment, Shm};

/// Anything that takes this long has hung.
pub const PATIENCE: Duration = Duration::from_secs(30);

const SECOND: &str = "SHM_TEST_SECOND_PROCESS";
/// Names the program that runs these tests, if they were built for another processor.
const EMULATOR: &str = "SHM_TEST_EMULATOR";

pub fn options(choose: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    choose(&mut options);
    options
}

pub fn attach_all(ranks: usize, choose: fn(u32, &mut Options)) -> Vec<Shm> {
    let segment = Segment::create(ranks as u32).unwrap();
    let attach = |rank| Shm::attach(segment.clone(), rank, options(|it| choose(rank, it))).unwrap();
    (0..segment.ranks()).map(attach).collect()
}

#[derive(Default)]
pub struct Log {
    pub frames: Vec<(Peer, Vec<u8>)>,
    pub moves: Vec<Moved>,
    pub losses: Vec<(Peer, Loss)>,
}

impl Sink for Log {
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        assert!(self.losses.iter().all(|&(lost, _)| lost != from), "a frame after the loss of its sender");
        self.frames.push((from, frame.to_vec()));
        Flow::More
    }

    fn drained(&mut self, _: Peer) {}

    fn moved(&mut self, _: Transfer, outcome: Moved) {
        self.moves.push(outcome);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.losses.push((peer, loss));
    }
}

pub struct Rank {
    pub shm: Shm,
    pub log: Log,
}

impl Rank {
    pub fn new(segment: &Segment, index: u32) -> Self {
        Self::with(segment, index, |_| {})
    }

    pub fn with(segment: &Segment, index: u32, choose: impl FnOnce(&mut Options)) -> Self {
        Self { shm: Shm::attach(segment.clone(), index, options(choose)).unwrap(), log: Log::default() }
    }

    pub fn poll(&mut self) -> bool {
        self.shm.poll(&mut self.log)
    }

    /// Sleeps whenever there is nothing to do, so a lost wake-up fails the test.
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let (doorbell, began) = (self.shm.doorbell(), Instant::now());
        while !done(self) {
            if !self.poll() {
                match self.shm.prepare_sleep() {
                    Wake::Now => {}
                    _ if self.poll() => doorbell.cancel(),
                    Wake::Unknown => doorbell.wait(Duration::from_millis(1)),
                    _ => doorbell.wait(PATIENCE),
                }
            }
            assert!(began.elapsed() < PATIENCE, "nothing came, or its wake-up was lost");
        }
    }

    pub fn try_send(&mut self, to: u32, bytes: &[u8]) -> bool {
        self.shm.send(Peer(to), bytes.len(), |frame| frame.copy_from_slice(bytes)) == Sent::Gone
    }

    pub fn send(&mut self, to: u32, bytes: &[u8]) {
        self.until(|rank| rank.try_send(to, bytes));
    }

    pub fn receive(&mut self) -> Vec<u8> {
        self.until(|rank| !rank.log.frames.is_empty());
        self.log.frames.remove(0).1
    }

    /// What one check on the peer finds.
    pub fn check(&mut self, peer: u32) -> Option<Loss> {
        self.shm.check(Peer(peer));
        while self.poll() {}
        self.log.losses.iter().find(|(lost, _)| lost.0 == peer).map(|&(_, loss)| loss)
    }
}

/// The running test, started again in another process.
pub struct Second(Child);

impl Second {
    /// In the first process, makes a segment and starts the second. In the second, runs `part` and exits.
    /// A test calls this once, before anything else.
    pub fn start(ranks: u32, part: impl FnOnce(Segment)) -> (Segment, Self) {
        Self::start_under(&["env"], ranks, part)
    }

    pub fn start_under(wrapper: &[&str], ranks: u32, part: impl FnOnce(Segment)) -> (Segment, Self) {
        if env::var_os(SECOND).is_some() {
            part(Segment::open(io::stdin().as_fd().try_clone_to_owned().unwrap()).unwrap());
            process::exit(0);
        }
        let segment = Segment::create(ranks).unwrap();
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).args(env::var_os(EMULATOR)).arg(env::current_exe().unwrap());
        command.env(SECOND, "1");
        command.args(["--exact", thread::current().name().unwrap(), "--include-ignored", "--nocapture"]);
        command.stdin(segment.as_fd().try_clone_to_owned().unwrap()).stdout(Stdio::null());
        (segment, Self(command.spawn().unwrap()))
    }

    /// Waits for its end, but leaves it a zombie, whose process id still exists.
    pub fn await_end(&self) {
        // SAFETY: the structure holds only integers, and the call writes only it.
        let result = unsafe {
            libc::waitid(libc::P_PID, self.0.id(), &mut mem::zeroed(), libc::WEXITED | libc::WNOWAIT)
        };
        assert_eq!(result, 0);
    }

    pub fn kill(&mut self) {
        self.0.kill().unwrap();
        self.await_end();
    }

    pub fn succeeds(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Second {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn die() -> ! {
    // SAFETY: it touches no memory.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!()
}

pub const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// Answers a system call of this thread with a seccomp `action` from now on, as a container may.
pub fn filter(call: libc::c_long, action: u32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET, 0, action),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the calls only read the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program), 0);
    }
}
