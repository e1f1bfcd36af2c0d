//! A process that has no launcher that can spawn, and has started this one for the purpose.
//!
//! It is our parent, and speaks PMI on our standard input. It gets no signal from us, and when it dies
//! its children are ended.

use std::io;
use std::rc::Rc;

use nix::unistd::Pid;

use crate::agent::pmi::{Phase, Server};
use crate::failure::Failure;
use crate::job::{Job, Rank};
use crate::link::{Down, Up};
use crate::sys::{self, Watch};

pub struct Guest {
    pmi: Server,
    process: Pid,
}

impl Guest {
    pub fn new(job: &Rc<Job>) -> io::Result<Self> {
        let mut pmi = Server::new(job, 1)?;
        pmi.add(Rank::FIRST, 0, sys::duplicate(io::stdin())?.into())?;
        // Our copy must be the last, so that the guest notices when it is closed.
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        Ok(Self { pmi, process: Pid::parent() })
    }

    pub fn watch(&self, watch: &mut Watch) {
        watch.readable(&self.pmi.poller);
    }

    /// Tells whether the guest is still there. A child that it has forked can keep the socket open.
    pub fn serve(&mut self, messages: &mut Vec<Up>) -> bool {
        self.pmi.serve(messages);
        let has_finalized = self.pmi.phase(0) == Phase::Finalized;
        let has_died = !has_finalized && (!self.pmi.is_connected(0) || Pid::parent() != self.process);
        if has_died {
            messages.push(Up::Failed { failure: Failure::launch("") });
        }
        !(has_finalized || has_died)
    }

    pub fn obey(&mut self, message: &Down) {
        match message {
            Down::Children { ticket, news } => self.pmi.note(*ticket, news.clone()),
            Down::Name { rank, answer } => self.pmi.answer(*rank, answer),
            _ => {}
        }
    }
}
