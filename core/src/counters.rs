//! What an engine has done, for telling which way a program's messages take.

/// Counts since the engine was made. The messages of collectives are among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages that were sent to other ranks with their data.
    pub eager_sends: u64,
    /// Messages whose data waited here for their receive.
    pub rendezvous_sends: u64,
    /// Messages that arrived before their receive.
    pub unexpected: u64,
    /// Times that a send had to ask its receiver for credit.
    pub credit_stalls: u64,
    /// Times that a blocked call slept.
    pub sleeps: u64,
}
