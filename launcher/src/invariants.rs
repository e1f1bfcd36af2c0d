//! What must hold for any input to a parser. The fuzz targets and the seeded tests both check it.

use crate::agent::pmi::session::{Event, Session, Space};
use crate::hosts::{self, Slots};
use crate::link::{self, Down, Inbox, Up};
use crate::options::appfile;
use crate::placement::{Dealer, Mapping};
use crate::policy::Policy;
use crate::rankfile;
use crate::topology::Topology;
use dunlin_pmi::Line;

/// A hostfile is refused with a short line, or gives hosts that are safe to pass to `ssh`.
pub fn hostfile(bytes: &[u8]) {
    match hosts::file::parse("hosts", bytes, &Ok(1)) {
        Err(line) => {
            assert!(line.starts_with("hosts:") && line.len() < 1000 && !line.contains(char::is_control))
        }
        Ok(list) => {
            check_hosts(&list);
            let written: String =
                list.iter().map(|slots| format!("{} slots={}\n", slots.host, slots.count)).collect();
            let unlimited = list.iter().map(|slots| Slots { limit: None, ..slots.clone() });
            assert_eq!(hosts::file::parse("hosts", written.as_bytes(), &Ok(1)), Ok(unlimited.collect()));
        }
    }
}

/// The same for Slurm's node list and task counts, given as two lines.
pub fn slurm_lists(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (nodes, counts) = text.split_once('\n').unwrap_or((&text, "1"));
    hosts::slurm::parse(nodes, counts).iter().for_each(|list| check_hosts(list));
}

fn check_hosts(list: &[Slots]) {
    for Slots { host, count, limit } in list {
        let word = host.to_string();
        assert!(!word.starts_with('-') && !host.name.starts_with('-'), "{word}");
        assert!(word.chars().all(|c| c.is_ascii_alphanumeric() || "-._@:%".contains(c)), "{word}");
        assert!(*count >= 1 && limit.is_none_or(|limit| limit >= *count));
    }
    if let Ok(mut dealer) = Dealer::new(list, |_| Mapping::default()) {
        assert_eq!(dealer.deal(1), [&list[0].host]);
    }
}

/// An appfile or a rankfile is refused with a short line, or is taken.
pub fn job_files(bytes: &[u8]) {
    let refusals = [appfile::parse("file", bytes).err(), rankfile::parse("file", bytes, false).err()];
    for line in refusals.into_iter().flatten() {
        assert!(line.starts_with("file:") && line.len() < 1000 && !line.contains(char::is_control), "{line}");
    }
}

/// Values of `-map-by`, `-rank-by` and `-bind-to`, as three lines, are refused or give each rank CPUs that the host has.
pub fn bindings(bytes: &[u8]) {
    let (text, mut policy, host) =
        (String::from_utf8_lossy(bytes), Policy::default(), Topology::made_up(2, 3, 2));
    let readers = [Policy::map_by, Policy::rank_by, Policy::bind_to];
    let read = readers.iter().zip(text.lines()).try_for_each(|(read, value)| read(&mut policy, value));
    let Some(binding) = read.ok().and_then(|()| policy.binding()) else { return };
    for ranks in [&[0][..], &[0, 1, 2], &Vec::from_iter(0..13)] {
        if let Ok(seats) = binding.seats(&host, 1, ranks) {
            assert_eq!(seats.len(), ranks.len());
            assert!(
                seats
                    .iter()
                    .all(|seat| !seat.cpus.is_empty() && seat.cpus.iter().all(|cpu| host.cpus.contains(cpu)))
            );
        }
    }
}

/// The PMI server sends only well-formed lines, and acts the same however the requests are cut up.
pub fn pmi_requests(bytes: &[u8]) {
    let serve = |piece_bytes| {
        let mut space = Space::new("job".into(), None, "(vector,(0,1,1))".into());
        let (mut session, mut events) = (Session::new(0, None), Vec::<Event>::new());
        let mut outcome = Ok(());
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            outcome = line
                .chunks(piece_bytes)
                .try_for_each(|piece| session.receive(piece, &mut space, &mut events));
            if outcome.is_err() {
                break;
            }
            space.commit();
            session.leave_barrier();
        }
        (session.replies, events, outcome)
    };
    let whole = serve(usize::MAX);
    assert!(
        whole.0.lines().all(|line| Line::parse(line.as_bytes()).is_ok_and(|line| line.get("rc").is_some()))
    );
    assert!(whole.2.as_ref().err().is_none_or(|line| !line.contains(char::is_control)));
    assert_eq!(whole, serve(3));
}

/// Bytes on a link are refused, or give messages that survive another trip.
pub fn link_bytes(bytes: &[u8]) {
    fn check<M: serde::Serialize + serde::de::DeserializeOwned>(bytes: &[u8]) {
        let encode = |message: &M| {
            let mut frame = Vec::new();
            link::frame(message, &mut frame);
            frame
        };
        let mut inbox = Inbox::default();
        inbox.push(bytes);
        let _ = inbox.take_greeting();
        while let Ok(Some(message)) = inbox.next::<M>() {
            let (frame, mut again) = (encode(&message), Inbox::default());
            again.push(&frame);
            assert_eq!(again.next::<M>().map(|message| message.as_ref().map(encode)), Ok(Some(frame)));
        }
    }
    check::<Up>(bytes);
    check::<Down>(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Failure;
    use fastrand::Rng;

    /// Runs `check` on damaged copies of `sample`.
    fn damage(sample: &[u8], check: fn(&[u8])) {
        for seed in 0..5000 {
            let (mut random, mut bytes) = (Rng::with_seed(seed), sample.to_vec());
            for _ in 0..random.usize(..4) {
                let (at, from) = (random.usize(..bytes.len()), random.usize(..sample.len()));
                let insert =
                    if random.bool() { &[random.u8(..)] } else { &sample[from..sample.len().min(from + 6)] };
                bytes.splice(at..bytes.len().min(at + random.usize(..3)), insert.iter().copied());
            }
            let outcome = std::panic::catch_unwind(|| check(&bytes));
            assert!(outcome.is_ok(), "seed {seed}: {}", bytes.escape_ascii());
        }
    }

    #[test]
    fn damaged_input_breaks_no_invariant() {
        damage(b"a slots=4 max_slots=8 # x\r\nme@b-1.org:2\n[::1]:3\nfe80::1%eth0\n", hostfile);
        damage(b"n[01-04,7],r[1-2]x[8-9],z\n2(x3),1,4(x6)", slurm_lists);
        damage(b"rank 0=a slot=0:1-2\r\nRANK 1 = +n1 slots=0,2;1:* # x\n-n 2 'a b' \\\n \"c\"\n", job_files);
        damage(b"ppr:2:package:pe=2:oversubscribe\nl3cache:span\nnuma:2,overload-allowed", bindings);
        damage(b"l3cache:2:hwtcpus:pe-list=1,3-9\nfill\nuser:1+3,7-8", bindings);
        let requests = "cmd=init pmi_version=1\ncmd=put key=a value=b\ncmd=barrier_in\ncmd=get key=a\n\
                        cmd=publish_name service=s port=p\ncmd=finalize\ncmd=abort exitcode=3\n";
        damage(requests.as_bytes(), pmi_requests);
        let spawn = "mcmd=spawn\ndunlin=1\nnprocs=2\nsizes=1,2\nexecname=a\nargcnt=1\narg1=%20\npreput_num=1\n\
                     preput_key_0=k\npreput_val_0=v\nendcmd\ncmd=dunlin_get_news trial=1\n\
                     cmd=dunlin_verdict trial=1 keep=1\ncmd=get key=k\n";
        damage(spawn.as_bytes(), pmi_requests);
        let mut frames = Vec::new();
        link::frame(&Up::Put { key: "key".into(), value: "value".into() }, &mut frames);
        link::frame(&Up::Failed { failure: Failure::launch("line") }, &mut frames);
        damage(&frames, link_bytes);
    }

    #[test]
    fn every_spelling_of_a_hostfile_gives_the_same_hosts() {
        for seed in 0..2000 {
            let mut random = Rng::with_seed(seed);
            let entries =
                Vec::from_iter((0..random.usize(1..=5)).map(|_| (random.usize(..4), 1 + random.u32(..99))));
            let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
            let mut text = pick(&["", "\u{feff}", "# the cluster\n"]).to_owned();
            for (node, count) in &entries {
                let (indent, name) = (pick(&["", " ", "\t"]), pick(&["me@node", "me@NODE", "me@Node"]));
                let separator = pick(&[":", " slots=", "\tSLOTS=", "  slots = ", "\u{a0}cpu="]);
                let end = pick(&["\n", "\r\n", "\r", " \n\n", " # b:2\n", "#\r\n"]);
                text += &format!("{indent}{name}{node}{separator}{count}{end}");
            }
            let list = hosts::file::parse("hosts", text.as_bytes(), &Ok(1)).unwrap();
            let read =
                Vec::from_iter(list.iter().map(|slots| (slots.host.to_string().to_lowercase(), slots.count)));
            let meant =
                Vec::from_iter(entries.iter().map(|(node, count)| (format!("me@node{node}"), *count)));
            assert_eq!(read, meant, "seed {seed}: {text:?}");
        }
    }
}
