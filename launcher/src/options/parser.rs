//! Reads words into [`Options`], by the [table](super::table).

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::table::{self, Action};
use super::{HostSource, Options, Request, Segment, appfile, intel, split_assignment, variable_name};
use crate::hosts::{self, excerpt, parse_count};
use crate::job::{Readers, Withheld};
use crate::topology::List;

const NO_PROGRAM: &str = "no program to run; try `mpirun -n 4 ./program`, or `mpirun --help`";

#[derive(Default)]
pub struct Parser {
    pub options: Options,
    /// The program whose options are being read.
    pub segment: Segment,
    /// The files of programs, each with the option that has named it.
    pub files: Vec<(PathBuf, String)>,
    /// The option at hand, as it was written.
    pub spelt: String,
    /// What followed its `=`.
    attached: Option<OsString>,
    words: VecDeque<OsString>,
    is_in_file: bool,
    /// Something other than a job.
    request: Option<Request>,
}

impl Parser {
    pub fn parse(options: Options, words: Vec<OsString>) -> Result<Request, String> {
        let mut this = Self { options, ..Self::default() };
        let mut is_open = this.read(words)?;
        if this.files.is_empty() && this.request.is_none() {
            let named = std::env::var_os("HYDRA_CONFIG_FILE").filter(|path| !path.is_empty());
            this.files.extend(named.map(|path| (path.into(), "HYDRA_CONFIG_FILE".into())));
        }
        for (path, origin) in std::mem::take(&mut this.files) {
            if this.request.is_none() {
                this.read_file(&path).map_err(|cause| format!("{origin}: {cause}"))?;
                is_open = this.options.segments.is_empty();
            }
        }
        match this.request {
            Some(request) => Ok(request),
            None if this.options.timeline.is_none() && this.options.timeline_events.is_some() => {
                Err("--timeline-events needs --timeline FILE".into())
            }
            None if is_open => Err(NO_PROGRAM.into()),
            None => this.options.read_variables().map(|()| Request::Run(Box::new(this.options))),
        }
    }

    fn read_file(&mut self, path: &Path) -> Result<(), String> {
        if self.segment.ranks.is_some() {
            return Err("the number of ranks belongs on the file's lines".into());
        }
        // Hosts and variables on the command line are for all of the file's programs.
        self.segment.hosts.take().map_or(Ok(()), |hosts| hosts.add_to(&mut self.options.site.hosts))?;
        self.options.environment.append(&mut self.segment.environment);
        self.is_in_file = true;
        let name = path.display().to_string();
        for (number, words) in appfile::parse(&name, &hosts::file::load(path)?)? {
            self.read(words).map_err(|cause| format!("{name}:{number}: {cause}"))?;
            if !self.files.is_empty() {
                return Err(format!("{name}:{number}: a file of programs cannot name another"));
            }
        }
        let Segment { ranks, hosts, directory, environment, .. } = &self.segment;
        match ranks.is_some() || hosts.is_some() || directory.is_some() || !environment.is_empty() {
            true => Err(format!("{name}: the last options have no program")),
            false => Ok(()),
        }
    }

    /// Tells whether the words end where a program should follow.
    fn read(&mut self, words: Vec<OsString>) -> Result<bool, String> {
        self.words = words.into();
        loop {
            while self.request.is_none()
                && self.words.front().is_some_and(|word| word.as_bytes().starts_with(b"-"))
            {
                let word = self.words.pop_front().unwrap_or_default();
                if word == "--" {
                    break;
                }
                let (option, attached) = split_assignment(&word);
                (self.spelt, self.attached) = (option.to_string_lossy().into_owned(), attached);
                self.apply().map_err(|cause| format!("{}: {cause}", self.spelt.escape_debug()))?;
            }
            if self.words.is_empty() || self.request.is_some() {
                return Ok(true);
            }
            let end = self.words.iter().position(|word| word == ":").unwrap_or(self.words.len());
            self.segment.command = self.words.drain(..end).collect();
            if end > 0 {
                self.options.segments.push(std::mem::take(&mut self.segment));
            } else if !self.is_in_file {
                return Err(NO_PROGRAM.into());
            }
            if self.words.pop_front().is_none() {
                return Ok(false);
            }
        }
    }

    fn name(&self) -> &str {
        self.spelt.strip_prefix("--").unwrap_or(&self.spelt[1..])
    }

    fn apply(&mut self) -> Result<(), String> {
        let row = table::find(self.name()).ok_or("unknown option; `mpirun --help` lists the known ones")?;
        match row.action {
            Action::Run(run) => run(self)?,
            Action::Means(words) => {
                let value = if row.entry.values() > 0 { self.value()? } else { OsString::new() };
                self.place(words, &value)?
            }
            Action::Refused => return Err(format!("Dunlin cannot obey this; {}", row.entry.text)),
            Action::Moot | Action::Ignored => {
                (0..row.entry.values()).try_for_each(|_| self.value().map(drop))?;
                let notice = matches!(row.action, Action::Ignored).then(|| format!("--{}", self.name()));
                self.options.ignored.extend(notice);
            }
        }
        if self.attached.is_some() { Err("this option takes no value".into()) } else { Ok(()) }
    }

    /// One mapping and binding serve all programs, so a later program cannot ask for others.
    fn place(&mut self, words: &str, value: &OsStr) -> Result<(), String> {
        let site = &mut self.options.site;
        let before = site.policy.clone();
        site.apply(words, value, &self.spelt)?;
        if !self.options.segments.is_empty() && before.or(site.policy.clone()) != site.policy {
            return Err("this holds for all programs; give it once, before the first".into());
        }
        Ok(())
    }

    pub fn value(&mut self) -> Result<OsString, String> {
        self.attached.take().or_else(|| self.words.pop_front()).ok_or_else(|| "a value is missing".into())
    }

    pub fn text(&mut self) -> Result<String, String> {
        Ok(self.value()?.to_string_lossy().into_owned())
    }

    pub fn count(&mut self) -> Result<u32, String> {
        parse_count(&self.text()?)
    }

    /// `NAME VALUE` or `NAME=VALUE`.
    pub fn assignment(&mut self) -> Result<(OsString, OsString), String> {
        let word = self.value()?;
        let (name, value) = split_assignment(&word);
        Ok((variable_name(name)?, value.map_or_else(|| self.value(), Ok)?))
    }

    pub fn ask(&mut self, request: Request) -> Result<(), String> {
        self.request = Some(request);
        Ok(())
    }

    /// The process id may be left out.
    pub fn ask_for_top(&mut self) -> Result<(), String> {
        let process = self.text().ok().map(|text| {
            let advice = "start the job first, then run `mpirun --top` beside it";
            text.trim().parse().map_err(|_| format!("{} is not a process id; {advice}", excerpt(&text)))
        });
        self.ask(Request::Top(process.transpose()?))
    }

    pub fn name_hosts(&mut self) -> Result<(), String> {
        HostSource::List(hosts::file::parse_list(&self.text()?)?).add_to(&mut self.segment.hosts)
    }

    pub fn name_hostfile(&mut self) -> Result<(), String> {
        let path = self.value()?;
        match self.is_first() {
            true => self.place("hostfile", &path),
            false => HostSource::File(path.into(), self.spelt.clone()).add_to(&mut self.segment.hosts),
        }
    }

    /// Whether this is the command line, before its first program.
    fn is_first(&self) -> bool {
        self.options.segments.is_empty() && !self.is_in_file
    }

    /// A later program's own value is only the default for the others, and one in a file is not even that.
    pub fn export(&mut self) -> Result<(), String> {
        let word = self.value()?;
        let Some(variable) = self.options.exported(&word)? else { return Ok(()) };
        if self.is_first() {
            self.options.environment.push(variable);
        } else {
            self.options.environment.splice(..0, (!self.is_in_file).then(|| variable.clone()));
            self.segment.environment.push(variable);
        }
        Ok(())
    }

    /// Hydra's options for all programs start with a `g`.
    fn is_global(&self) -> bool {
        self.name().starts_with('g')
    }

    fn withhold(&mut self, withheld: Withheld) -> Result<(), String> {
        match self.is_global() {
            true => self.options.withheld = withheld,
            false => self.segment.withheld = Some(withheld),
        }
        Ok(())
    }

    pub fn send_all(&mut self) -> Result<(), String> {
        self.withhold(Withheld::default())
    }

    pub fn send_none(&mut self) -> Result<(), String> {
        self.withhold(Withheld::All)
    }

    pub fn send_listed(&mut self) -> Result<(), String> {
        for name in self.text()?.split_terminator(',') {
            let variable = self.options.exported(name.trim().as_ref())?;
            match self.is_global() {
                true => self.options.environment.extend(variable),
                false => self.segment.environment.extend(variable),
            }
        }
        self.send_none()
    }

    pub fn send_others(&mut self) -> Result<(), String> {
        let names = self.text()?.split(',').map(|name| name.trim().into()).collect();
        self.withhold(Withheld::Named(names))
    }

    pub fn name_readers(&mut self) -> Result<(), String> {
        let text = self.text()?;
        let unknown = || format!("{} is not one of all, none and ranks such as 1 or 0,2-3", excerpt(&text));
        self.options.readers = readers(&text).ok_or_else(unknown)?;
        Ok(())
    }

    /// `-s` is Intel MPI's for the first, and Open MPI's for the second.
    pub fn name_readers_or_stage(&mut self) -> Result<(), String> {
        let next = self.attached.as_ref().or(self.words.front());
        if next.and_then(|word| readers(word.to_str()?)).is_some() {
            return self.name_readers();
        }
        self.options.stage = true;
        Ok(())
    }

    /// Intel MPI's option stands for its variables. Hydra's of the same name is `-bind-to`.
    pub fn pin(&mut self) -> Result<(), String> {
        let text = self.text()?;
        if !text.contains('=') {
            return self.place("bind-to", text.as_ref());
        }
        intel::variables(&text)?
            .into_iter()
            .for_each(|(name, value)| self.options.keys.add(name, &self.spelt, value));
        Ok(())
    }

    pub fn display(&mut self) -> Result<(), String> {
        for item in self.text()?.to_ascii_lowercase().split(',') {
            match item.trim() {
                "map" | "map-devel" | "devel-map" => self.options.show_placement = true,
                "allocation" | "alloc" => self.options.show_hosts = true,
                "bindings" | "binding" | "bind" => self.place("bind-to :report", "".as_ref())?,
                other => {
                    return Err(format!("{} is not one of map, allocation and bindings", excerpt(other)));
                }
            }
        }
        Ok(())
    }
}

fn readers(text: &str) -> Option<Readers> {
    match &*text.trim().to_ascii_lowercase() {
        "all" => Some(Readers::All),
        "none" => Some(Readers::Listed(List::default())),
        list => List::parse(list).ok().map(Readers::Listed),
    }
}
