//! Values of any type that serde can handle, as messages of bytes in CBOR (RFC 8949).
//!
//! The format describes itself, so all of serde's attributes work and a value of the wrong type is noticed.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;

use ciborium::{de, ser};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::point_to_point::Sending;
use super::{Communicator, Failed, Message, Operation};
use crate::{Error, Rank, Runtime, Status, Tag};

/// Decoding recurses, so a deeper value could overflow the receiver's stack.
const MAX_DEPTH: usize = 128;

/// Why a serde value could not be sent or received. It prints as a sentence, with `{:?}` too.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SerdeError {
    /// The communication failed.
    Engine(Error),
    /// The value's `Serialize` failed, for this reason.
    Encode(String),
    /// A message is not a value of the type that was asked for. It has been discarded.
    Decode {
        /// The sender.
        source: Rank,
        /// What is wrong with it.
        reason: String,
    },
}

type Result<T> = core::result::Result<T, SerdeError>;

impl From<Error> for SerdeError {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl<B> From<Failed<B>> for SerdeError {
    fn from(failed: Failed<B>) -> Self {
        Self::Engine(failed.error)
    }
}

impl fmt::Display for SerdeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Engine(error) => error.fmt(f),
            Self::Encode(reason) => write!(f, "cannot serialize the value: {reason}"),
            Self::Decode { source, reason } => {
                write!(f, "cannot deserialize what rank {source} sent: {reason}")
            }
        }
    }
}

impl fmt::Debug for SerdeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl core::error::Error for SerdeError {}

fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match ciborium::into_writer(value, &mut bytes) {
        Ok(()) => Ok(bytes),
        Err(ser::Error::Value(reason)) => Err(SerdeError::Encode(reason)),
        Err(error) => Err(SerdeError::Encode(error.to_string())),
    }
}

fn decode<T: DeserializeOwned>(mut bytes: &[u8], source: Rank) -> Result<T> {
    let reason = match de::from_reader_with_recursion_limit(&mut bytes, MAX_DEPTH) {
        Ok(value) if bytes.is_empty() => return Ok(value),
        Ok(_) => format!("the message goes on for {} bytes after the value", bytes.len()),
        Err(de::Error::Semantic(_, reason)) => reason,
        Err(de::Error::Syntax(offset)) => {
            format!("byte {offset} is not CBOR; send the value with `send_serde`")
        }
        Err(de::Error::Io(_)) => "the message ends before the value does".into(),
        Err(de::Error::RecursionLimitExceeded) => format!("values may nest at most {MAX_DEPTH} deep"),
    };
    Err(SerdeError::Decode { source, reason })
}

impl<R: Runtime> Message<'_, R> {
    /// Receives what [`send_serde`](Communicator::send_serde) sent. The value may nest at most 128 deep.
    pub fn receive_serde<T: DeserializeOwned>(self) -> Result<(T, Status)> {
        let (bytes, status) = self.receive_vec()?;
        Ok((decode(&bytes, status.source)?, status))
    }
}

impl<'r, R: Runtime> Communicator<'r, R> {
    /// Serializes a value, and describes a [`send`](Self::send) that owns the bytes.
    ///
    /// ```
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let me = mpi.self_comm();
    /// me.send_serde(&[Some("salt"), None], Rank(0), Tag(0))?.run()?;
    /// let (names, _): (Vec<Option<String>>, _) = me.receive_serde(Rank(0), Tag(0))?;
    /// assert_eq!(names, [Some("salt".into()), None]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn send_serde<T: Serialize + ?Sized>(
        &self,
        value: &T,
        to: Rank,
        tag: Tag,
    ) -> Result<Operation<'r, R, Vec<u8>, Sending<'_>>> {
        Ok(self.send(encode(value)?, to, tag))
    }

    /// Blocks for a message, and [receives it as a value](Message::receive_serde).
    pub fn receive_serde<T: DeserializeOwned>(&self, from: Rank, tag: Tag) -> Result<(T, Status)> {
        self.claim(from, tag)?.receive_serde()
    }

    /// Blocks for a broadcast that replaces every rank's `value` with the root's. If the root cannot serialize it, that
    /// fails on all ranks. After a failure `value` is as it was.
    pub fn broadcast_serde<T: Serialize + DeserializeOwned>(&self, value: &mut T, root: Rank) -> Result<()> {
        if root == self.as_root() {
            return match encode(value) {
                Ok(bytes) => Ok(self.broadcast_bytes(Some(bytes))?),
                Err(error) => {
                    self.broadcast_bytes(None)?;
                    Err(error)
                }
            };
        }
        if let Some(bytes) = self.receive_broadcast(root)? {
            *value = decode(&bytes, root)?;
        }
        Ok(())
    }
}
