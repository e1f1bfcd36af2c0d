//! Receives and broadcasts whose length only the sender knows, into memory that is allocated for them.

use alloc::string::String;
use alloc::vec::Vec;

use super::blocks::count_error;
use super::{Communicator, Message};
use crate::datatype::Receivable;
use crate::{Argument, Error, Rank, Result, Runtime, Status, Tag};

/// What the root broadcasts in place of a length when it has nothing to give.
const ROOT_HAS_FAILED: u64 = u64::MAX;

fn narrow(bytes: u64) -> usize {
    bytes.try_into().unwrap_or(usize::MAX)
}

/// Room for the `len` items that a message's `bytes` make.
fn room_for<T: Default + Clone>(len: usize, bytes: u64) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items
        .try_reserve_exact(len)
        .or(Err(count_error("the message's bytes must fit in memory", narrow(bytes))))?;
    items.resize(len, T::default());
    Ok(items)
}

fn text(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        let valid = error.utf8_error().valid_up_to().try_into().unwrap_or(i32::MAX);
        Error::invalid_value(Argument::Buffer, valid, "text must be UTF-8, but only so many of its bytes are")
    })
}

impl<R: Runtime> Message<'_, R> {
    /// Receives it into a new vector.
    ///
    /// A message that is not a whole number of items, or that there is no memory for, is discarded.
    pub fn receive_vec<T: Receivable + Default>(self) -> Result<(Vec<T>, Status)> {
        let ragged = count_error("the message's bytes must make whole items", narrow(self.status.bytes));
        let mut items = room_for(self.status.count::<T>().ok_or(ragged)?, self.status.bytes)?;
        let status = self.receive(&mut items).run()?;
        Ok((items, status))
    }

    /// Receives it as text. A message that is not UTF-8 is discarded.
    pub fn receive_string(self) -> Result<(String, Status)> {
        let (bytes, status) = self.receive_vec()?;
        Ok((text(bytes)?, status))
    }
}

impl<R: Runtime> Communicator<'_, R> {
    /// Blocks for a message of any length, and [receives it into a new vector](Message::receive_vec).
    pub fn receive_vec<T: Receivable + Default>(&self, from: Rank, tag: Tag) -> Result<(Vec<T>, Status)> {
        self.claim(from, tag)?.receive_vec()
    }

    /// Blocks for a message of any length, and [receives it as text](Message::receive_string).
    ///
    /// ```
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let me = mpi.self_comm();
    /// me.send("ocean", Rank(0), Tag(0)).run()?;
    /// assert_eq!(me.receive_string(Rank(0), Tag(0))?.0, "ocean");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn receive_string(&self, from: Rank, tag: Tag) -> Result<(String, Status)> {
        self.claim(from, tag)?.receive_string()
    }

    /// Blocks for a broadcast that replaces every rank's `string` with the root's.
    pub fn broadcast_string(&self, string: &mut String, root: Rank) -> Result<()> {
        if root == self.as_root() {
            return self.broadcast_bytes(Some(string.clone().into_bytes()));
        }
        if let Some(bytes) = self.receive_broadcast(root)? {
            *string = text(bytes)?;
        }
        Ok(())
    }

    /// The root's part in a broadcast of a length and so many bytes. With `None` it fails on the other ranks.
    pub(super) fn broadcast_bytes(&self, bytes: Option<Vec<u8>>) -> Result<()> {
        let mut len = bytes.as_ref().map_or(ROOT_HAS_FAILED, |bytes| bytes.len() as u64);
        self.broadcast(&mut len, self.as_root()).run()?;
        self.broadcast(bytes, self.as_root()).run()
    }

    /// The others' part in that. Those on the root's side of an intercommunicator get nothing.
    pub(super) fn receive_broadcast(&self, root: Rank) -> Result<Option<Vec<u8>>> {
        let mut len = 0u64;
        self.broadcast(&mut len, root).run()?;
        let mut bytes = match len {
            ROOT_HAS_FAILED => Err(Error::Abandoned { rank: root }),
            _ => room_for::<u8>(narrow(len), len),
        };
        // A rank without room still takes part, so that no other waits for it.
        let result = self.broadcast(bytes.as_mut().ok(), root).run();
        let bytes = bytes?;
        result.map(|()| (root != Rank::NULL).then_some(bytes))
    }
}
