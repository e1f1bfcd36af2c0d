//! The head's part in `--top`, `--profile` and `--timeline`.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Head;
use crate::job::WorldId;
use crate::link::{Down, Up};
use crate::sys::Watch;
use crate::watch::{self, Profile, Timeline, Top};

pub struct Watching {
    pub top: Top,
    /// Until they are printed, if they are wanted.
    pub profiles: Option<BTreeMap<WorldId, Profile>>,
    pub timeline: Option<Timeline>,
}

impl Head<'_> {
    pub(super) fn take_counts(&mut self, id: WorldId, message: Up, now: Instant) {
        let (Watching { top, profiles, timeline }, job) = (&mut self.watching, &self.worlds[&id].job);
        match (message, timeline) {
            (Up::Samples { host, samples }, _) => top.hear(id, host, samples, now),
            (Up::Events { events }, Some(timeline)) => timeline.add(job, events),
            (Up::Record { record }, timeline) => {
                timeline.iter_mut().for_each(|timeline| timeline.note_lost(record.lost_events));
                if let Some(profiles) = profiles {
                    profiles.entry(id).or_default().add(record, job.size());
                }
            }
            _ => {}
        }
    }

    pub(super) fn attend_to_watchers(&mut self, watch: &Watch, now: Instant) {
        if self.watching.top.advance(watch, now) {
            self.tell_all(&Down::Sample);
        }
        let top = &mut self.watching.top;
        if top.wants_screen(now) {
            let worlds = self.worlds.iter().filter(|(_, world)| world.guest.is_none());
            let screens = worlds.map(|(&id, world)| {
                watch::screen(&world.job, top.samples_of(id), |host| world.detector.unheard(host))
            });
            top.show(&Vec::from_iter(screens).join("\n"));
        }
        if self.worlds.is_empty() {
            self.finish_recording();
        }
    }

    fn finish_recording(&mut self) {
        if let Some(mut profiles) = self.watching.profiles.take() {
            profiles.entry(WorldId::FIRST).or_default();
            for (id, profile) in profiles {
                let (title, lines) = profile.text();
                self.show(id, &title, &lines);
            }
        }
        match self.watching.timeline.take().map(Timeline::finish) {
            Some(Ok(Some(notice))) => self.lines.announce(&notice),
            Some(Err(failure)) if self.failure.is_some() => self.lines.announce(&failure.line),
            Some(Err(failure)) => self.failure = Some(failure),
            Some(Ok(None)) | None => {}
        }
    }
}
