//! The tables of counters. Rust's structures, `MPI_T`'s variables and the launcher's profile all come from them.

/// How a counter's value moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterKind {
    /// It counts from the start, and only rises.
    Total,
    /// It says how things are now.
    Level,
    /// It is the highest that a level has been.
    Peak,
}

/// Describes one field of [`Counters`] or of `PeerCounters`, for a program that exports them all.
#[derive(Debug)]
pub struct Counter<C> {
    /// The field's name.
    pub name: &'static str,
    /// What it counts, in one line.
    pub description: &'static str,
    /// How it moves.
    pub kind: CounterKind,
    field: fn(&C) -> u64,
}

impl<C> Counter<C> {
    /// Its value among these counters.
    pub fn of(&self, counters: &C) -> u64 {
        (self.field)(counters)
    }
}

macro_rules! table {
    ($(#[$meta:meta])* $name:ident { $($(#[$only:meta])? $kind:ident $field:ident: $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $(#[doc = $text] $(#[$only])? pub $field: u64,)*
        }

        impl $name {
            /// All the fields, in order.
            pub const TABLE: &[Counter<Self>] = &[$(
                $(#[$only])?
                Counter { name: stringify!($field), description: $text, kind: CounterKind::$kind, field: |it| it.$field }
            ),*];
        }
    };
}

table! {
    /// What one rank has done since its engine was made, and how full its queues are.
    ///
    /// The messages of collectives count like the program's own, and those that a rank sends to itself do not. Without
    /// the feature `fast`, which `dunlin` turns on, an engine saves the code and the memory for some of the fields.
    ///
    /// ```
    /// let mpi = dunlin::init()?;
    /// let counters = mpi.counters();
    /// println!("{} bytes went out", counters.bytes_sent);
    /// for counter in dunlin::Counters::TABLE {
    ///     println!("mpi_{} {}", counter.name, counter.of(&counters));
    /// }
    /// # Ok::<(), dunlin::InitError>(())
    /// ```
    Counters {
        Total eager_sends: "Messages that were sent to other ranks with their data",
        Total rendezvous_sends: "Messages whose data waited here for their receive",
        Total unexpected: "Messages that arrived before their receive",
        Total credit_stalls: "Times that a send had to ask its receiver for credit",
        Total sleeps: "Times that a blocked call slept",
        Total messages_sent: "Messages that were sent to other ranks",
        #[cfg(feature = "fast")]
        Total messages_received: "Messages that arrived from other ranks",
        #[cfg(feature = "fast")]
        Total bytes_sent: "Bytes that were sent to other ranks",
        #[cfg(feature = "fast")]
        Total bytes_received: "Bytes that arrived from other ranks",
        #[cfg(feature = "fast")]
        Total shm_bytes_sent: "Bytes that were sent to ranks that share memory with this one",
        #[cfg(feature = "fast")]
        Total tcp_bytes_sent: "Bytes that were sent over TCP",
        #[cfg(feature = "fast")]
        Total verbs_bytes_sent: "Bytes that were sent over InfiniBand or RoCE",
        Level posted_receives: "Receives that are waiting for a message",
        Level unmatched_messages: "Messages that are waiting for a receive",
        Level queued_sends: "Sends that are waiting for credit or for room in a transport",
        Level requests: "Requests that are in use",
        Peak peak_requests: "The most requests that were in use at once",
        Peak peak_unmatched_bytes: "The most memory that unmatched messages took at once",
        Peak peak_communicators: "The most communicators that existed at once",
        #[cfg(feature = "fast")]
        Peak peak_heap_bytes: "The most of the engine's heap that was in use at once",
    }
}

#[cfg(feature = "fast")]
table! {
    /// What has passed between this rank and one other, on all communicators together.
    PeerCounters {
        Total messages_sent: "Messages that were sent to the peer",
        Total messages_received: "Messages that arrived from the peer",
        Total bytes_sent: "Bytes that were sent to the peer",
        Total bytes_received: "Bytes that arrived from the peer",
        Total credit_stalls: "Times that a send had to ask the peer for credit",
        Level queued_sends: "Sends to the peer that are waiting for credit or for room in a transport",
    }
}
