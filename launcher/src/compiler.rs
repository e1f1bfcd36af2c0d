//! `mpicc` and `mpicxx`: the system's compiler, with Dunlin's header and library added.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use crate::failure::Failure;
use crate::{VERSION, complain, install, print, shell};

pub struct Language {
    wrapper: &'static str,
    /// The variable that names another compiler.
    setting: &'static str,
    /// Those of Open MPI, MPICH and Intel MPI.
    dialects: &'static [&'static str],
    /// The options that do so, as in MPICH.
    options: &'static [&'static str],
    compiler: &'static str,
}

pub const C: Language = Language {
    wrapper: "mpicc",
    setting: "DUNLIN_CC",
    dialects: &["OMPI_CC", "OMPI_MPICC", "MPICH_CC", "I_MPI_CC"],
    options: &["-cc="],
    compiler: "cc",
};
pub const CXX: Language = Language {
    wrapper: "mpicxx",
    setting: "DUNLIN_CXX",
    dialects: &["OMPI_CXX", "OMPI_MPICXX", "MPICH_CXX", "MPICH_CCC", "I_MPI_CXX"],
    options: &["-cxx=", "-CC="],
    compiler: "c++",
};

/// Tells a wrapper which compiler the wrapper above it has run.
const RUNNING_VARIABLE: &str = "DUNLIN_WRAPPED";

impl Language {
    /// The compiler that the environment names, and the variable that does.
    fn chosen(&self) -> Result<(Vec<OsString>, &'static str), Failure> {
        let read = |name: &'static str| {
            Some((shell::split(&std::env::var_os(name)?), name)).filter(|(words, _)| !words.is_empty())
        };
        if let Some(own) = read(self.setting) {
            return Ok(own);
        }
        let mut named = self.dialects.iter().copied().filter_map(read);
        let Some((first, name)) = named.next() else { return Ok((vec![self.compiler.into()], self.setting)) };
        match named.find(|(other, _)| *other != first) {
            Some((_, other)) => Err(Failure::usage(format!(
                "{name} and {other} name different compilers; unset one, or choose with {}",
                self.setting
            ))),
            None => Ok((first, name)),
        }
    }
}

const STOP_BEFORE_LINKING: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

pub fn main(language: &Language) -> ExitCode {
    ExitCode::from(run(language).unwrap_or_else(|failure| {
        complain(language.wrapper, &failure.line);
        failure.status
    }))
}

fn run(language: &Language) -> Result<u8, Failure> {
    let call = Call::new(language, std::env::args_os().skip(1), &install::prefix()?)?;
    if let Some(query) = &call.query {
        return print([call.answer(query, language)?.as_bytes(), b"\n"].concat());
    }
    // With no file to work on, as in `mpicc -v`, a library on the command line would start the linker.
    let has_input = call.arguments.iter().any(|word| word == "-" || !word.as_bytes().starts_with(b"-"));
    if has_input && !call.include.join("mpi.h").exists() {
        let header = call.include.join("mpi.h");
        let line =
            format!("{} is missing; `make install` puts it and the library in place", header.display());
        return Err(Failure::launch(line));
    }
    let links_libraries = call.arguments.iter().any(|word| word.as_bytes().starts_with(b"-l"));
    let words = call.command((has_input || links_libraries) && call.links());
    let (compiler, setting, running) = (words[0].display(), call.setting, shell::join(&call.compiler));
    if std::env::var_os(RUNNING_VARIABLE).is_some_and(|above| above == running) {
        let wrapper = language.wrapper;
        return Err(Failure::usage(format!(
            "{compiler} runs {wrapper} again; name a plain compiler in {setting}"
        )));
    }
    let error = Command::new(&words[0]).args(&words[1..]).env(RUNNING_VARIABLE, running).exec();
    Err(Failure::new(
        127,
        format!("cannot run {compiler}: {error}; install it, or name a compiler in {setting}"),
    ))
}

struct Call {
    compiler: Vec<OsString>,
    /// The variable that has chosen it, or could.
    setting: &'static str,
    arguments: Vec<OsString>,
    /// An option that asks for flags instead of a compilation, without its dashes.
    query: Option<String>,
    include: PathBuf,
    lib: PathBuf,
}

impl Call {
    fn new(
        language: &Language,
        words: impl Iterator<Item = OsString>,
        prefix: &Path,
    ) -> Result<Self, Failure> {
        let mut compiler = Vec::new();
        let (mut arguments, mut query) = (Vec::new(), None);
        for word in words {
            let text = word.to_str().unwrap_or_default();
            if let Some(named) =
                language.options.iter().find_map(|option| word.as_bytes().strip_prefix(option.as_bytes()))
            {
                compiler = shell::split(OsStr::from_bytes(named));
            } else if let Some(name) =
                text.strip_prefix("--").or(text.strip_prefix('-')).filter(|n| is_query(n))
            {
                query = Some(name.replace('_', "-"));
            } else {
                arguments.push(word);
            }
        }
        let (compiler, setting) =
            if compiler.is_empty() { language.chosen()? } else { (compiler, language.setting) };
        Ok(Self {
            compiler,
            setting,
            arguments,
            query,
            include: prefix.join("include"),
            lib: prefix.join("lib"),
        })
    }

    fn has(&self, options: &[&str]) -> bool {
        self.arguments.iter().any(|word| options.iter().any(|option| word == option))
    }

    fn links(&self) -> bool {
        !self.has(&STOP_BEFORE_LINKING)
    }

    fn compile_flags(&self) -> Vec<OsString> {
        vec![glued("-I", &self.include)]
    }

    fn link_flags(&self) -> Vec<OsString> {
        let mut flags = vec![glued("-L", &self.lib)];
        if self.has(&["-static", "--static", "-static-pie"]) {
            flags.extend(["-lmpi_abi", "-lm", "-lpthread", "-ldl"].map(OsString::from));
            return flags;
        }
        if self.lib.as_os_str().as_bytes().contains(&b',') {
            // `-Wl,` would split the path.
            flags.extend(["-Xlinker".into(), glued("-rpath=", &self.lib)]);
        } else {
            flags.push(glued("-Wl,-rpath,", &self.lib));
        }
        // The new tag is RUNPATH, which LD_LIBRARY_PATH overrides.
        flags.extend(["-Wl,--enable-new-dtags", "-lmpi_abi"].map(OsString::from));
        flags
    }

    fn command(&self, link: bool) -> Vec<OsString> {
        let link_flags = if link { self.link_flags() } else { Vec::new() };
        [&self.compiler[..], &self.compile_flags(), &self.arguments, &link_flags].concat()
    }

    fn answer(&self, query: &str, language: &Language) -> Result<OsString, Failure> {
        let words = match query {
            "show" | "showme" => self.command(self.links()),
            "compile-info" => self.command(false),
            "link-info" => self.command(true),
            "showme:command" => self.compiler.clone(),
            "showme:compile" | "show-compile-info" => self.compile_flags(),
            "showme:link" | "show-link-info" => self.link_flags(),
            "showme:incdirs" => vec![self.include.clone().into()],
            "showme:libdirs" => vec![self.lib.clone().into()],
            "showme:libs" => vec!["mpi_abi".into()],
            "showme:version" => return Ok(format!("{}: Dunlin {VERSION}", language.wrapper).into()),
            _ => {
                return Err(Failure::usage(format!(
                    "unknown query -{query}; use -show, -compile-info, -link-info or \
                     --showme:command|compile|link|incdirs|libdirs|libs|version"
                )));
            }
        };
        Ok(words.iter().map(|word| quote_path(word)).collect::<Vec<_>>().join(OsStr::new(" ")))
    }
}

fn is_query(name: &str) -> bool {
    name.starts_with("showme")
        || ["show", "compile-info", "link-info", "show-compile-info", "show-link-info"]
            .contains(&name.replace('_', "-").as_str())
}

fn glued(option: &str, path: &Path) -> OsString {
    [OsStr::new(option), path.as_os_str()].join(OsStr::new(""))
}

/// Quotes a word for a shell. CMake reads a path with spaces only in the forms `-I"PATH"` and `-Wl,"..."`.
fn quote_path(word: &OsStr) -> OsString {
    let quoted = shell::quote(word);
    let Some(text) =
        word.to_str().filter(|text| quoted != word && !text.contains(['"', '$', '`', '\\', '!']))
    else {
        return quoted;
    };
    let split = ["-I", "-L", "-Wl,"].iter().find_map(|option| Some((option, text.strip_prefix(option)?)));
    split.map_or(quoted, |(option, rest)| format!("{option}\"{rest}\"").into())
}
