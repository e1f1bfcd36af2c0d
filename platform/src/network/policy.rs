//! The settings that joins go by.

use std::time::Duration;

use crate::{Settings, TcpOptions, TransportChoice};

pub(crate) struct Policy {
    pub tcp: TcpOptions,
    pub settings: Settings,
    pub shares_memory: bool,
    pub cross_process_copy: bool,
    pub connect_timeout: Duration,
    pub verbose: bool,
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        let mut tcp = settings.tcp.clone();
        tcp.loopback_only |= settings.transport == TransportChoice::Shm;
        Self {
            tcp,
            settings: settings.clone(),
            shares_memory: settings.transport.shares_memory(),
            cross_process_copy: settings.allows_copy(),
            connect_timeout: settings.connect_timeout,
            verbose: settings.verbose,
        }
    }

    /// Nothing listens on the network for the sake of processes that are all on this host.
    pub fn tcp_for(&self, is_one_host: bool) -> TcpOptions {
        let mut tcp = self.tcp.clone();
        tcp.loopback_only |= is_one_host;
        tcp
    }
}
