//! Puts what a rank waits for into the words and fields of a [report].

mod windows;

use std::fmt::Write;

use dunlin_core::raw::{Activity, Address, CommId, Inspection, Need, PeerName, RequestId};
use dunlin_core::transport::Peer;
use dunlin_core::{Rank, Tag};
use dunlin_pmi::report::{self, Standing};

use super::{Call, FINALIZE, Namer};

const CALLS_MAX: usize = 8;
/// How many requests are shown for one call, how many other pending ones, and how many kinds of message.
const DETAILS_MAX: usize = 4;
/// How many unmatched messages are sorted into kinds.
const MESSAGES_SORTED_MAX: usize = 256;
const PEERS_MAX: usize = 16;
const COMMS_MAX: usize = 32;

pub struct Account {
    /// As far as the engine and the calls decide it.
    pub standing: Standing,
    pub balance: u64,
    /// Keys and values, in the order of the report.
    texts: Vec<(&'static str, String)>,
    facts: Vec<(&'static str, String)>,
}

impl Account {
    pub fn new<'c>(
        engine: Inspection,
        calls: impl Iterator<Item = Option<Call<'c>>> + Clone,
        namer: Namer,
        future_windows: &[CommId],
        is_far: impl Fn(Peer) -> bool,
    ) -> Self {
        let mut writer =
            Writer { engine, namer, future_windows, texts: Vec::new(), facts: Vec::new(), shown: Vec::new() };
        calls.clone().take(CALLS_MAX).for_each(|call| writer.call(call));
        match calls.clone().count() {
            0 => writer.texts.push(("call", "polls, and nothing comes".into())),
            count => writer.note_more(count.saturating_sub(CALLS_MAX), "blocked thread"),
        }
        writer.open_epochs();
        writer.other_requests();
        writer.unmatched_messages();
        for facts in engine.comms().take(COMMS_MAX).filter_map(|comm| engine.facts(comm)) {
            writer.facts.push(("next", format!("{:x}:{}", facts.identity, facts.next_turn)));
        }
        let (texts, facts) = (writer.texts, writer.facts);
        Self { standing: standing(engine, calls), balance: engine.balance(is_far), texts, facts }
    }

    /// Ends a report with as many fields as fit.
    pub fn write(&self, line: &mut String, other_threads: usize, is_exposed: bool) {
        let threads =
            (other_threads > 0).then(|| format!("{} outside MPI", counted(other_threads, "thread")));
        let outside = is_exposed.then(|| "has an open port, or is joined to another job".to_owned());
        let notes: Vec<_> = threads.into_iter().chain(outside).map(|note| ("note", note)).collect();
        for (key, value) in self.texts.iter().chain(&notes).chain(&self.facts) {
            if line.len() + key.len() + value.len() + 3 > report::BYTES_MAX {
                break;
            }
            let _ = write!(line, " {key}=");
            line.extend(value.chars().map(|c| if c == ' ' { report::SPACE } else { c }));
        }
        line.push('\n');
    }
}

fn standing<'c>(engine: Inspection, mut calls: impl Iterator<Item = Option<Call<'c>>> + Clone) -> Standing {
    let mut activities = engine.pending().filter_map(|request| engine.activity(request));
    // A wait that does not say what it needs may end by the clock, or by anything else.
    if !engine.is_at_rest()
        || calls.clone().any(|call| call.is_none())
        || activities.clone().any(|activity| activity == Activity::General)
    {
        Standing::Free
    } else if calls.any(|call| call.is_some_and(|call| call.name == FINALIZE.name))
        && !activities.any(|activity| matches!(activity, Activity::Send(..) | Activity::Service))
    {
        Standing::Leaving
    } else {
        Standing::Stuck
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

struct Writer<'e, 'm> {
    engine: Inspection<'e, 'm>,
    namer: Namer,
    future_windows: &'e [CommId],
    texts: Vec<(&'static str, String)>,
    facts: Vec<(&'static str, String)>,
    /// The bits of the requests that a call's text covers.
    shown: Vec<u32>,
}

impl Writer<'_, '_> {
    fn note_more(&mut self, count: usize, noun: &str) {
        if count > 0 {
            self.texts.push(("note", format!("and {}", counted(count, &format!("more {noun}")))));
        }
    }

    fn call(&mut self, call: Option<Call>) {
        let Some(Call { name, needs }) = call else {
            return self.texts.push(("call", "waits for another job, a time-out or a condition".into()));
        };
        let (engine, mut requests, mut text) = (self.engine, Vec::new(), None);
        needs(&mut |need| match need {
            Need::Own(request) => {
                self.shown.push(request.bits());
                self.follow(request, Some(name));
                text = self.own_request(request, name);
            }
            Need::Message(comm, from, tag) => {
                let source = engine.source(comm, from, tag);
                source.inspect(|&source| self.wait_for(source));
                text = source.map(|source| format!("{name} from {}", self.address(source)));
            }
            Need::Request(request) => requests.extend(engine.activity(request).map(|_| request)),
            _ => requests.extend(engine.pending()),
        });
        self.shown.extend(requests.iter().map(|request| request.bits()));
        requests.iter().take(PEERS_MAX).for_each(|&request| self.follow(request, None));
        let text = text.unwrap_or_else(|| match requests[..] {
            [] => name.to_owned(),
            [request] => format!("{name} for {}", self.request(request)),
            _ => format!("{name} for {} requests", requests.len()),
        });
        self.texts.push(("call", text));
        if requests.len() > 1 {
            self.list(requests.into_iter(), "waits for");
        }
    }

    fn other_requests(&mut self) {
        let mut shown = std::mem::take(&mut self.shown);
        shown.sort_unstable();
        self.list(
            self.engine.pending().filter(|request| shown.binary_search(&request.bits()).is_err()),
            "pending:",
        );
    }

    fn list(&mut self, mut requests: impl Iterator<Item = RequestId>, label: &str) {
        for request in requests.by_ref().take(DETAILS_MAX) {
            self.texts.push(("note", format!("{label} {}", self.request(request))));
        }
        self.note_more(requests.count(), "request");
    }

    fn unmatched_messages(&mut self) {
        let mut kinds = Vec::<((Address, u64), usize)>::new();
        for message in self.engine.unmatched(MESSAGES_SORTED_MAX) {
            match kinds.iter().position(|&(kind, _)| kind == message) {
                Some(known) => kinds[known].1 += 1,
                None if kinds.len() < DETAILS_MAX => kinds.push((message, 1)),
                None => {}
            }
        }
        for &((source, bytes), count) in &kinds {
            let what = match self.is_of_window(source) {
                true => "a post or a complete".into(),
                false => format!("{} of {}", counted(count, "message"), counted(bytes as usize, "byte")),
            };
            self.texts.push(("note", format!("unmatched: {what} from {}", self.address(source))));
        }
        let shown: usize = kinds.iter().map(|&(_, count)| count).sum();
        self.note_more(self.engine.unmatched_count() - shown, "unmatched message");
    }

    /// Notes whom a request waits for, and which collective it is.
    fn follow(&mut self, request: RequestId, call: Option<&'static str>) {
        let (engine, activity) = (self.engine, self.engine.activity(request));
        if let Some(Activity::Collective { comm, name, turn: Some(turn), root }) = activity
            && let Some(facts) = engine.facts(comm)
        {
            let root = root.map_or("-".into(), |root| root.to_string());
            // A call and its form with large counts match each other.
            let (call, comm) = (collective_name(name, call).trim_end_matches("_c"), self.comm(Some(comm)));
            self.facts.push(("in", format!("{:x}:{turn}:{root}:{call}:{comm}", facts.identity)));
        }
        if activity == Some(Activity::Service) {
            self.follow_one_sided(request);
        }
        for activity in activity.into_iter().chain(engine.steps(request).take(PEERS_MAX)) {
            if let Activity::Send(address, _) | Activity::Receive(address) = activity {
                self.wait_for(address);
            }
        }
    }

    fn wait_for(&mut self, address: Address) {
        let fact = match address.peer {
            None => ("for", "any".to_owned()),
            Some((peer, _)) if peer.job == self.engine.me().job => ("for", peer.rank.to_string()),
            Some(_) => return,
        };
        let peers = self.facts.iter().filter(|(key, _)| *key == "for").count();
        if peers < PEERS_MAX && !self.facts.contains(&fact) {
            self.facts.push(fact);
        }
    }

    /// A blocking call, with the arguments that its request shows. An empty `call` is named by the request.
    fn own_request(&self, request: RequestId, call: &'static str) -> Option<String> {
        let or = |name| if call.is_empty() { name } else { call };
        if let Some(awaited) = self.one_sided(request) {
            return Some(format!("{call} for {awaited}"));
        }
        Some(match self.engine.activity(request)? {
            Activity::Send(to, bytes) => format!("{} {}", or("send"), self.destination(to, bytes)),
            Activity::Receive(from) => format!("{} from {}", or("receive"), self.address(from)),
            Activity::Exchange => format!("{} for {}", or("send_receive"), self.request(request)),
            Activity::Collective { comm, name, root, .. } => {
                self.collective(collective_name(name, Some(call)), root, comm)
            }
            _ => or("flush").to_owned(),
        })
    }

    fn request(&self, request: RequestId) -> String {
        if let Some(text) = self.one_sided(request).or_else(|| self.partitioned(request)) {
            return text;
        }
        match self.engine.activity(request) {
            Some(Activity::Exchange) => {
                self.engine.steps(request).map(|step| self.activity(step)).collect::<Vec<_>>().join(" and ")
            }
            activity => activity.map(|activity| self.activity(activity)).unwrap_or_default(),
        }
    }

    fn partitioned(&self, request: RequestId) -> Option<String> {
        let (done, all) = self.engine.partitions(request)?;
        let (what, state) = match self.engine.activity(request)? {
            Activity::Send(to, bytes) => (format!("send {}", self.destination(to, bytes)), "ready"),
            Activity::Receive(from) => (format!("receive from {}", self.address(from)), "here"),
            _ => return None,
        };
        Some(format!("a partitioned {what}, with {done} of {} {state}", counted(all, "partition")))
    }

    fn activity(&self, activity: Activity) -> String {
        match activity {
            Activity::Send(to, bytes) => format!("a send {}", self.destination(to, bytes)),
            Activity::Receive(from) => format!("a receive from {}", self.address(from)),
            Activity::Collective { comm, name, root, .. } => {
                self.collective(collective_name(name, None), root, comm)
            }
            Activity::Flush => "a flush of buffered sends".into(),
            Activity::Service => "a request of a service".into(),
            _ => "a generalized request".into(),
        }
    }

    fn collective(&self, name: &str, root: Option<Rank>, comm: CommId) -> String {
        if self.future_windows.contains(&comm) {
            return format!("the making of {}", self.comm(Some(comm)));
        }
        let root = root.map(|root| format!(" with root {root}")).unwrap_or_default();
        format!("{name}{root} on {}", self.comm(Some(comm)))
    }

    fn destination(&self, to: Address, bytes: u64) -> String {
        format!("of {} to {}", counted(bytes as usize, "byte"), self.address(to))
    }

    fn address(&self, address @ Address { comm, peer, tag, .. }: Address) -> String {
        let tag = match tag {
            _ if self.is_of_window(address) => String::new(),
            Tag::ANY => ", any tag,".into(),
            _ => format!(", tag {tag},"),
        };
        let comm = self.comm(comm);
        match peer {
            None => format!("any rank{tag} on {comm}"),
            Some((PeerName { job, .. }, there)) if job != self.engine.me().job => {
                format!("rank {there} of another job{tag} on {comm}")
            }
            Some((PeerName { rank, .. }, there)) if rank == there => {
                format!("rank {{{rank}}}{tag} on {comm}")
            }
            Some((PeerName { rank, .. }, there)) => {
                format!("rank {{{rank}}}{tag} on {comm}, where it is rank {there}")
            }
        }
    }

    fn comm(&self, comm: Option<CommId>) -> String {
        let Some((comm, facts)) = comm.and_then(|comm| Some((comm, self.engine.facts(comm)?))) else {
            return "a communicator that this rank does not have".into();
        };
        let is_window = self.engine.is_window(comm) || self.future_windows.contains(&comm);
        let kind = if is_window { "window" } else { "communicator" };
        let given = self.engine.name(comm).map(|name| String::from_utf8_lossy(name).into_owned());
        let name = given.or_else(|| (self.namer)(comm)).filter(|name| !name.is_empty());
        match name
            .map(|it| it.replace(|c: char| c.is_control() || ['{', '}', report::SPACE].contains(&c), "?"))
        {
            Some(name) if is_window => format!("{kind} {name}"),
            Some(name) => name,
            None if comm == CommId::WORLD => "the world".into(),
            None if comm == CommId::SELF => "self".into(),
            // Contexts count up in steps of 4, from a number that each rank has for itself.
            None => format!("{kind} {:04x} of {} ranks", (facts.context >> 2) as u16, facts.size),
        }
    }
}

/// Only the constructors of communicators have no name of their own in Rust.
fn collective_name(own: Option<&'static str>, call: Option<&'static str>) -> &'static str {
    own.or(call.filter(|call| !call.is_empty())).unwrap_or("the making of a communicator")
}
