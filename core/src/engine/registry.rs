//! The services that are installed. They live at the end of the heap, and the engine reaches them through one pointer,
//! so that a program which names none links none of this.

use core::any::Any;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use super::service::{Cx, Event, Garbled, Header, Outbox, Service};
use super::{Engine, State, Wire};
use crate::datatype::Buffer;
use crate::memory::Arena;
use crate::transport::{Flow, Loss, Peer, Sent, Transport};
use crate::{Result, SMALL_CODE};

/// Where the core's own services are kept.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Windows,
    Partitions,
    Recovery,
}

/// One of the core's own services.
///
/// # Safety
///
/// No other may have the same place. The arena of `new` lasts only as long as the engine, so nothing that is made from
/// it may leave the service.
pub(crate) unsafe trait Builtin: Service {
    fn place() -> Place
    where
        Self: Sized;

    /// The size of the arena that it needs.
    fn bytes(state: &State) -> usize
    where
        Self: Sized;

    /// The heap still has its size from when [`bytes`](Self::bytes) was asked.
    fn new(state: &State, heap_bytes: usize, arena: &mut Arena<'static>) -> Option<Self>
    where
        Self: Sized;

    fn on_event(&mut self, cx: &mut Cx, event: Event);

    /// Whether only a call or a new frame can move it.
    fn is_at_rest(&self) -> bool;
}

#[derive(Default)]
struct Members<'m> {
    builtins: [Option<&'m mut dyn Builtin>; 3],
    programs: Option<&'m mut dyn Service>,
}

impl Members<'_> {
    #[inline(always)]
    fn builtin<S: Builtin>(&mut self) -> Option<&mut S> {
        let builtin = NonNull::from(self.builtins[S::place() as usize].as_deref_mut()?);
        // SAFETY: no other type has that place.
        Some(unsafe { builtin.cast().as_mut() })
    }

    fn all(&mut self) -> impl Iterator<Item = &mut dyn Service> {
        let builtins = self.builtins.iter_mut().flatten().map(|builtin| &mut **builtin as &mut dyn Service);
        builtins.chain(self.programs.as_deref_mut())
    }
}

/// The members of an engine whose transport is a `T`.
#[repr(transparent)]
struct Registry<'m, T>(Members<'m>, PhantomData<fn(T)>);

/// What the engine calls. Only a [`Registry`] has it.
pub(super) trait Installed: Send {
    fn on_bytes(&mut self, state: &mut State, from: Peer, frame: &[u8]) -> Result<Flow, Garbled>;
    /// `wire` is the engine's own transport. Returns whether anything moved.
    fn flush(&mut self, state: &mut State, wire: &mut dyn Wire) -> bool;
    fn on_lost(&mut self, state: &mut State, peer: Peer, loss: Loss);
    fn on_event(&mut self, state: &mut State, event: Event);
}

impl<T: Transport> Installed for Registry<'_, T> {
    fn on_bytes(&mut self, state: &mut State, from: Peer, frame: &[u8]) -> Result<Flow, Garbled> {
        let (header, data) = Header::parse(frame).ok_or(Garbled)?;
        let service = self.0.all().find(|service| service.kinds().contains(&header.kind)).ok_or(Garbled)?;
        let link = state.peers.member(from);
        state.peers[link].notices_heard = state.peers[link].notices_heard.wrapping_add(1);
        state.count_on(link, super::counting::Count::ServiceReceived(data.len() as u64));
        service.on_frame(&mut Cx(state), from, header, data).map(|()| Flow::More)
    }

    fn flush(&mut self, state: &mut State, wire: &mut dyn Wire) -> bool {
        // SAFETY: only an engine whose transport is a `T` makes this registry, and its state is given no other.
        let mut out = Outbox::new(unsafe { &mut *ptr::from_mut(wire).cast::<T>() });
        self.0.all().for_each(|service| service.flush(&mut Cx(state), &mut out));
        state.services.owes_frames = out.needs_poll;
        state.has_deferred |= out.needs_poll;
        out.is_active
    }

    fn on_lost(&mut self, state: &mut State, peer: Peer, loss: Loss) {
        self.0.all().for_each(|service| service.on_lost(&mut Cx(state), peer, loss));
    }

    fn on_event(&mut self, state: &mut State, event: Event) {
        self.0.builtins.iter_mut().flatten().for_each(|builtin| builtin.on_event(&mut Cx(state), event));
    }
}

#[derive(Default)]
pub(crate) struct Services<'m> {
    /// Taken out while it runs.
    installed: Option<&'m mut dyn Installed>,
    pub(super) owes_frames: bool,
    /// What ends the operations on communicators that have been revoked. As a pointer, it is linked only with recovery.
    pub(super) after_revoking: Option<fn(&mut State)>,
    /// How many communicators have a record for recovery, for all of which the engine must stay.
    pub records: u32,
    /// Whether any link has a [duty](super::link::Duty).
    pub(super) has_duties: bool,
    /// See [`Engine::expect_recovery`].
    pub expects_recovery: bool,
}

#[inline]
fn members<'a, 'm>(installed: &'a mut (dyn Installed + 'm)) -> &'a mut Members<'m> {
    // SAFETY: it is a registry, which is laid out as its members.
    unsafe { NonNull::from(installed).cast().as_mut() }
}

impl<'m> Services<'m> {
    fn builtins(&self) -> &[Option<&'m mut dyn Builtin>] {
        // SAFETY: as in `members`.
        let members =
            self.installed.as_deref().map(|it| unsafe { NonNull::from(it).cast::<Members>().as_ref() });
        members.map_or(&[], |members| &members.builtins)
    }

    pub fn get<S: Builtin>(&self) -> Option<&S> {
        (self.builtins().get(S::place() as usize)?.as_deref()? as &dyn Any).downcast_ref()
    }

    /// For a change that has the service owe nothing.
    #[inline(always)]
    pub fn get_mut<S: Builtin>(&mut self) -> Option<&mut S> {
        members(self.installed.as_deref_mut()?).builtin()
    }

    pub(super) fn are_at_rest(&self) -> bool {
        !self.owes_frames && self.builtins().iter().flatten().all(|builtin| builtin.is_at_rest())
    }
}

impl<'m> State<'m> {
    #[inline]
    pub(super) fn with_service<R>(
        &mut self,
        action: impl FnOnce(&mut (dyn Installed + 'm), &mut Self) -> R,
    ) -> Option<R> {
        let service = self.services.installed.take()?;
        let result = action(service, self);
        self.services.installed = Some(service);
        Some(result)
    }

    pub(super) fn flush_services(&mut self, wire: &mut dyn Wire) -> bool {
        self.with_service(|service, state| service.flush(state, wire)) == Some(true)
    }

    /// Firmware has no use for most events, and does not link them.
    #[inline]
    pub fn tell_services(&mut self, event: Event) {
        if !SMALL_CODE || matches!(event, Event::Check | Event::Opened(_) | Event::Freed(_)) {
            self.with_service(|service, state| service.on_event(state, event));
        }
    }

    /// Moves a value to the end of the heap, for good.
    fn keep_for_good<V>(&mut self, value: V) -> Result<&'m mut V> {
        let full = self.heap_full();
        let bytes = self.heap.split_off(Arena::bytes_for::<V>(1)).ok_or(full)?;
        Arena::new(bytes).place(value).ok_or(full)
    }
}

impl<'m, T: Transport + 'm> Engine<'m, T> {
    fn registry(&mut self) -> Result<&mut Members<'m>> {
        let installed = match self.state.services.installed.take() {
            Some(installed) => installed,
            None => self.state.keep_for_good(Registry::<T>(Members::default(), PhantomData))?,
        };
        Ok(members(*self.state.services.installed.insert(installed)))
    }

    /// Installs the program's service, in place of any other. Its peers must have the same before it sends to them.
    pub fn set_service(&mut self, service: &'m mut impl Service) -> Result<()> {
        self.registry().map(|members| members.programs = Some(service))
    }

    /// Does nothing if it is there already.
    pub(crate) fn install<S: Builtin>(&mut self) -> Result<()> {
        if self.registry()?.builtins[S::place() as usize].is_none() {
            let (full, state) = (self.state.heap_full(), &mut self.state);
            let (heap_bytes, bytes) = (state.heap.capacity(), S::bytes(state));
            // SAFETY: the service keeps it to itself, and is reached only through this engine.
            let memory = unsafe { NonNull::from(state.heap.split_off(bytes).ok_or(full)?).as_mut() };
            let service = S::new(state, heap_bytes, &mut Arena::new(memory)).ok_or(full)?;
            let service = state.keep_for_good(service)?;
            self.registry()?.builtins[S::place() as usize] = Some(service);
        }
        Ok(())
    }
}

impl<'m, T: Transport> Engine<'m, T> {
    /// Lends the program's service, if it is an `S`, and then sends what it owes.
    pub fn service<S: Service, R>(&mut self, action: impl FnOnce(&mut S, &mut Cx) -> R) -> Option<R> {
        self.with_members(|members, cx, _| {
            Some(action((members.programs.as_deref_mut()? as &mut dyn Any).downcast_mut()?, cx))
        })
    }

    /// Sends a service's frame from within a call. See [`Outbox::send`].
    #[inline]
    pub(crate) fn send_frame(&mut self, peer: Peer, header: Header, prefix: &[u8], data: Buffer) -> Sent {
        Outbox::new(&mut self.transport).send(&mut Cx(&mut self.state), peer, header, prefix, data)
    }

    /// Lends one of the core's own.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(crate) fn builtin<S: Builtin, R>(
        &mut self,
        action: impl FnOnce(&mut S, &mut Cx, &mut T) -> R,
    ) -> Option<R> {
        self.with_members(
            #[cfg_attr(feature = "fast", inline(always))]
            |members, cx, transport| Some(action(members.builtin()?, cx, transport)),
        )
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn with_members<R>(
        &mut self,
        action: impl FnOnce(&mut Members<'m>, &mut Cx, &mut T) -> Option<R>,
    ) -> Option<R> {
        let Self { state, transport } = self;
        let installed = state.services.installed.take()?;
        let result = action(members(installed), &mut Cx(state), transport);
        if state.services.owes_frames {
            installed.flush(state, transport);
        }
        state.services.installed = Some(installed);
        result
    }
}
