//! Plain sockets on the same addresses and ports as the transport's, for a caller with a protocol of its own.
//!
//! They never block, and notice a silent host as the transport's do.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};

use crate::connection::start_call;
use crate::fault::Fault;
use crate::{Card, Options, door, interfaces};

/// Listens at each of this host's addresses that `options` allows.
pub fn listen(options: &Options) -> io::Result<(Vec<TcpListener>, Card)> {
    options.validate()?;
    let chosen = interfaces::choose(&interfaces::list(options)?, options)?;
    let (listeners, card) = door::listen_on_all(&chosen, options)?;
    Ok((listeners.into_iter().map(TcpListener::from).collect(), card))
}

/// Starts a call to each address of a card. Until one is connected, writes to it would block.
pub fn call(card: &Card, options: &Options) -> io::Result<Vec<(SocketAddr, io::Result<TcpStream>)>> {
    let subnets = Vec::from_iter(interfaces::list(options)?.iter().map(|interface| interface.subnet));
    let call = |&address: &SocketAddr| match card.leads_back(address, &subnets) {
        true => (address, Err(io::Error::other(Fault::Shared.to_string()))),
        false => (address, start_call(address, options.silence_limit).map(TcpStream::from)),
    };
    Ok(card.0.iter().map(call).collect())
}
