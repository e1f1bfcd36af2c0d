//! A send and a receive as one request.

use super::{scratch, with};
use crate::comm::CommId;
use crate::datatype::{Buffer, BufferMut};
use crate::engine::Outgoing;
use crate::matching::ContextKind;
use crate::transport::Transport;
use crate::{Engine, Rank, RequestId, Result, Status, Tag};

impl<T: Transport> Engine<'_, T> {
    /// Starts a send and a receive, whose status is the request's. With no data, what `into` holds now
    /// is sent, from a copy in the heap.
    pub fn start_exchange(
        &mut self,
        comm: CommId,
        (to, send_tag, data): (Rank, Tag, Option<Buffer>),
        (from, receive_tag, into): (Rank, Tag, BufferMut),
    ) -> Result<RequestId> {
        let message = self.state.outgoing(comm, to, send_tag, data.unwrap_or(into.as_buffer()))?;
        let receive = self.state.incoming(comm, from, receive_tag, into)?;
        let needs_copy = data.is_none() && receive.is_some();
        let mut exchange = self.collective(comm).tagged(ContextKind::User, send_tag);
        exchange.hold(into).and(exchange.hold_unless_in_place(data, true))?;
        exchange.launch(move |_| async move {
            let mut message = message;
            if let Some(Outgoing { data, .. }) = message.as_mut().filter(|_| needs_copy) {
                let copy = scratch(data.len()).await;
                copy.copy_from(data);
                *data = copy.as_buffer();
            }
            with(|run| {
                match receive {
                    Some(receive) => run.receive(receive),
                    None => run.task().status = Status::FROM_NULL,
                }
                if let Some(message) = &message {
                    run.send(message);
                }
            })
            .await;
        })
    }
}
