//! What a rank's request for more processes becomes on the links.
//!
//! The children are a *world* of their own: a [`Job`](crate::job::Job) with its own agents, below the same
//! head. Dunlin's library takes them *on trial*. Until it gives its verdict, their failure is told to it and
//! does not end the job.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::job::Rank;

/// Names a request within the world that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub rank: Rank,
    pub number: u32,
}

/// One program of a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The numbers of processes that will do; never empty, rising, and from 1.
    pub sizes: Vec<u32>,
    pub hosts: Option<String>,
    pub directory: Option<OsString>,
    /// Folders, with colons between.
    pub path: Option<OsString>,
    /// The other info keys, sorted.
    pub hints: Vec<(String, OsString)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub orders: Vec<Order>,
    /// PMI values for the children.
    pub values: Vec<(String, String)>,
    pub is_on_trial: bool,
    /// The working directory of the rank that asks, and what it calls its host.
    pub directory: Option<OsString>,
    pub host_name: Option<String>,
}

/// What the head tells of children on trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// How many processes each order got.
    Placed {
        sizes: Vec<u32>,
    },
    Failed {
        line: String,
    },
}
