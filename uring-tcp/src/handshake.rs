//! How a connection proves the secret of the process that is called. No I/O happens here.
//!
//! | From   | Message | Content                                                                   |
//! |--------|---------|---------------------------------------------------------------------------|
//! | caller | hello   | greeting, both identities, a nonce, and a proof over all of those         |
//! | callee | welcome | greeting, and a second proof over the same                                |
//! | caller | open    | a third proof: of all the addresses tried, the records go to this one     |
//! | callee | start   | 0, or 1 + the bytes of records already sent on a connection that it made  |
//!
//! Proofs are HMAC-SHA-256. A hello binds neither side, so one that went to a wrong address is of no use to
//! whoever got it. A caller that is sure of the address sends open and its records before the welcome.

use std::fmt;

use dunlin_backends::stream::wire::{GREETING, check_greeting};
use hmac_sha256::HMAC;

use crate::fault::Fault;

const IDENTITY_LEN: usize = 20;
const PROOF_LEN: usize = 32;
const CLAIM_LEN: usize = GREETING.len() + 2 * IDENTITY_LEN + size_of::<u64>();
pub(crate) const HELLO_LEN: usize = CLAIM_LEN + PROOF_LEN;
pub(crate) const WELCOME_LEN: usize = GREETING.len() + PROOF_LEN;
const START_LEN: usize = size_of::<u64>();

/// Names a process among all jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The job's random number.
    pub job: u128,
    /// The process's rank in that job.
    pub rank: u32,
}

impl Identity {
    fn to_bytes(self) -> [u8; IDENTITY_LEN] {
        concat(&[&self.job.to_le_bytes(), &self.rank.to_le_bytes()])
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let (job, rank) = bytes[..IDENTITY_LEN].split_at(size_of::<u128>());
        Self { job: u128::from_le_bytes(concat(&[job])), rank: u32::from_le_bytes(concat(&[rank])) }
    }
}

/// What a process must know to connect to the members of a job. It is never sent or printed.
#[derive(Clone)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Takes bytes that nobody outside the job can guess.
    pub const fn new(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    fn prove(&self, message: &str, claim: &[u8]) -> [u8; PROOF_LEN] {
        let mut mac = HMAC::new(self.0);
        mac.update(claim);
        mac.update(message);
        mac.finalize()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

fn concat<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut bytes = parts.iter().copied().flatten();
    std::array::from_fn(|_| *bytes.next().expect("the parts add up to the whole"))
}

/// Takes the same time wherever they differ.
fn verify(theirs: &[u8], ours: &[u8]) -> Result<(), Fault> {
    let difference = theirs.iter().zip(ours).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
    if difference == 0 { Ok(()) } else { Err(Fault::Unproven) }
}

/// Where bytes come from.
pub(crate) trait Source {
    /// Fills some of `space`, which is not empty. 0 means that nothing has arrived yet.
    fn read(&mut self, space: &mut [u8]) -> Result<usize, Fault>;
}

/// The first bytes from the other end. It never reads past a message, since records follow.
struct Opening<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Opening<N> {
    const EMPTY: Self = Self { bytes: [0; N], len: 0 };

    fn reach(&mut self, len: usize, source: &mut impl Source) -> Result<bool, Fault> {
        while self.len < len {
            match source.read(&mut self.bytes[self.len..len])? {
                0 => return Ok(false),
                read => self.len += read,
            }
            check_greeting(&self.bytes[..self.len])?;
        }
        Ok(true)
    }
}

/// The caller's side.
pub(crate) struct Calling {
    pub(crate) hello: [u8; HELLO_LEN],
    pub(crate) open: [u8; PROOF_LEN],
    welcome: [u8; PROOF_LEN],
    welcomed: bool,
    answer: Opening<{ WELCOME_LEN + START_LEN }>,
}

/// What the callee says before its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Plain,
    /// Both called at once, and this many bytes come first, on the other connection.
    Crossed(u64),
}

impl Start {
    pub(crate) fn to_bytes(self) -> [u8; START_LEN] {
        match self {
            Self::Plain => 0,
            Self::Crossed(earlier) => earlier + 1,
        }
        .to_le_bytes()
    }
}

impl Calling {
    pub(crate) fn new(from: Identity, to: Identity, secret: &Secret, nonce: u64) -> Self {
        let claim: [u8; CLAIM_LEN] =
            concat(&[&GREETING, &from.to_bytes(), &to.to_bytes(), &nonce.to_le_bytes()]);
        Self {
            hello: concat(&[&claim, &secret.prove("hello", &claim)]),
            open: secret.prove("open", &claim),
            welcome: secret.prove("welcome", &claim),
            welcomed: false,
            answer: Opening::EMPTY,
        }
    }

    pub(crate) fn is_welcomed(&self) -> bool {
        self.welcomed
    }

    /// Returns whether the callee has proved itself.
    pub(crate) fn read_welcome(&mut self, source: &mut impl Source) -> Result<bool, Fault> {
        if !self.welcomed && self.answer.reach(WELCOME_LEN, source)? {
            verify(&self.answer.bytes[GREETING.len()..WELCOME_LEN], &self.welcome)?;
            self.welcomed = true;
        }
        Ok(self.welcomed)
    }

    pub(crate) fn read_start(&mut self, source: &mut impl Source) -> Result<Option<Start>, Fault> {
        if !(self.read_welcome(source)? && self.answer.reach(WELCOME_LEN + START_LEN, source)?) {
            return Ok(None);
        }
        let code = u64::from_le_bytes(concat(&[&self.answer.bytes[WELCOME_LEN..]]));
        Ok(Some(code.checked_sub(1).map_or(Start::Plain, Start::Crossed)))
    }
}

/// The callee's side.
pub(crate) struct Answering {
    call: Opening<{ HELLO_LEN + PROOF_LEN }>,
    caller: Option<Identity>,
}

/// What the callee has to do next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Wait,
    Welcome([u8; WELCOME_LEN]),
    Admit(Identity),
}

impl Answering {
    pub(crate) const fn new() -> Self {
        Self { call: Opening::EMPTY, caller: None }
    }

    /// Who has proved its hello.
    pub(crate) fn caller(&self) -> Option<Identity> {
        self.caller
    }

    pub(crate) fn read(
        &mut self,
        source: &mut impl Source,
        me: Identity,
        secret: &Secret,
    ) -> Result<Step, Fault> {
        let wanted = if self.caller.is_some() { HELLO_LEN + PROOF_LEN } else { HELLO_LEN };
        if !self.call.reach(wanted, source)? {
            return Ok(Step::Wait);
        }
        let (claim, proofs) = self.call.bytes.split_at(CLAIM_LEN);
        let (hello, open) = proofs.split_at(PROOF_LEN);
        if let Some(caller) = self.caller {
            return verify(open, &secret.prove("open", claim)).map(|()| Step::Admit(caller));
        }
        verify(hello, &secret.prove("hello", claim))?;
        let [from, to] = [0, IDENTITY_LEN].map(|at| Identity::from_bytes(&claim[GREETING.len() + at..]));
        if to != me || from == me {
            return Err(Fault::Unproven);
        }
        self.caller = Some(from);
        Ok(Step::Welcome(concat(&[&GREETING, &secret.prove("welcome", claim)])))
    }
}
