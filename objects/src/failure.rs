//! What a call returns when it fails.

use crate::class::{self, Code};
use crate::handle::{Comm, Errhandler, File, Handle, Kind, Session, Win};
use dunlin::datatype::LayoutError;
use dunlin::transport::Loss;
use dunlin::{Argument, Error, FileError, FileErrorKind, NameError, PortError, SpawnError, WindowError};
use std::fmt;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// An error code and the words that explain it. It is one pointer, so `Result` fits a register.
pub struct Failure(Box<Details>);

const _: () = assert!(size_of::<Result>() == size_of::<usize>());

struct Details {
    code: Code,
    message: String,
    hearer: Option<Hearer>,
    /// The engine's error, which the platform may know more about.
    cause: Option<Error>,
    /// See [`Report`].
    is_second_hand: bool,
}

/// Whose error handler applies.
#[derive(Clone, Copy)]
pub enum Scope {
    /// The null handle for a call that has no object.
    Comm(Comm),
    File(File),
    Session(Session),
    Win(Win),
    /// The handler that the call was given for the object that it makes.
    Given(Errhandler),
    /// Nobody's: the error is returned to a program that embeds MPI, and that may go on without it.
    Caller,
}

/// Who hears of a failure in place of the call's own scope.
pub(crate) enum Hearer {
    Scope(Scope),
    /// The handler of an object that is gone.
    Handler(Box<dyn FnOnce(Report) + Send>),
}

/// A failure as an error handler gets it.
#[derive(Clone, Copy)]
pub(crate) struct Report<'a> {
    pub code: Code,
    pub text: &'a str,
    /// Whether some other rank may know the real cause, such as sizes that disagree.
    pub is_second_hand: bool,
}

impl Failure {
    /// The message is a closure that owns its values: the caller need not keep them in memory for it.
    #[cold]
    #[inline(never)]
    pub fn new(code: Code, message: impl FnOnce() -> String) -> Self {
        Self(Box::new(Details { code, message: message(), hearer: None, cause: None, is_second_hand: false }))
    }

    /// For a handle that names no object which the call can use.
    #[cold]
    #[inline(never)]
    pub fn invalid<H: Handle>(handle: H) -> Self {
        let (noun, bits) = (H::KIND.noun(), handle.bits());
        Self::new(H::CLASS, || match (handle.name(), Kind::of(bits)) {
            (Some(name), _) if handle == H::NULL => {
                format!("the {noun} is {name}; pass one that was created and is not yet freed")
            }
            (Some(name), _) => format!("the {noun} {name} is predefined; pass one that you created"),
            (None, Some(kind)) if kind == H::KIND => {
                format!("the {noun} {bits:#x} does not exist; check whether it was freed")
            }
            (None, Some(kind)) => {
                format!("{bits:#x} is no {noun}, but of the kind \"{}\"; check the arguments", kind.noun())
            }
            (None, None) => format!("{bits:#x} is no {noun}; check that the variable was set"),
        })
    }

    /// Raises the failure on this error handler, whatever the call's arguments are.
    #[cold]
    pub fn on(self, scope: Scope) -> Self {
        self.heard_by(Hearer::Scope(scope))
    }

    pub(crate) fn heard_by(mut self, hearer: Hearer) -> Self {
        self.0.hearer = Some(hearer);
        self
    }

    /// Leaves the choice of handler to the call's arguments again.
    pub fn on_no_object(mut self) -> Self {
        self.0.hearer = None;
        self
    }

    pub(crate) fn into_hearer(self) -> Option<Hearer> {
        self.0.hearer
    }

    /// The same failure in other words, for the same handler.
    pub(crate) fn restated(mut self, code: Code, message: String) -> Self {
        (self.0.code, self.0.message, self.0.cause, self.0.is_second_hand) = (code, message, None, false);
        self
    }

    pub fn with_code(mut self, code: Code) -> Self {
        self.0.code = code;
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn cause(&self) -> Option<Error> {
        self.0.cause
    }

    pub(crate) fn is_second_hand(&self) -> bool {
        self.0.is_second_hand
    }

    /// Says in which earlier call the failure lies.
    #[cold]
    pub fn in_call(mut self, call: &&str) -> Self {
        self.0.message.insert_str(0, &format!("{call}: "));
        self
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let code = match error {
            Error::NoSuchRank { .. } => class::RANK,
            Error::NoSuchRoot { .. } => class::ROOT,
            Error::BadTag(_) => class::TAG,
            Error::Stale(argument) | Error::Invalid { argument, .. } => match argument {
                Argument::Buffer => class::BUFFER,
                Argument::Communicator => class::COMM,
                Argument::Count => class::COUNT,
                Argument::Dimensions => class::DIMS,
                Argument::Group => class::GROUP,
                Argument::Rank => class::RANK,
                Argument::Message | Argument::Request => class::REQUEST,
                Argument::Topology => class::TOPOLOGY,
                _ => class::ARG,
            },
            Error::Truncated { .. } => class::TRUNCATE,
            Error::SizeMismatch { sent_bytes, expected_bytes, .. } if sent_bytes > expected_bytes => {
                class::TRUNCATE
            }
            Error::SizeMismatch { .. } => class::COUNT,
            Error::PeerLost { loss, .. } if loss != Loss::Left => class::PROC_FAILED,
            Error::PoolFull { .. } | Error::ReceiverFull { .. } => class::NO_MEM,
            Error::ArenaFull { .. } => class::NO_MEM,
            Error::BufferFull { .. } => class::BUFFER,
            Error::Revoked => class::REVOKED,
            _ => class::OTHER,
        };
        let is_second_hand = matches!(
            error,
            Error::Abandoned { .. } | Error::Revoked | Error::PeerLost { loss: Loss::Left, .. }
        );
        Self(Box::new(Details {
            code,
            message: format!("{:#}", crate::number::as_given(error)),
            hearer: None,
            cause: Some(error),
            is_second_hand,
        }))
    }
}

impl From<FileError> for Failure {
    #[cold]
    fn from(error: FileError) -> Self {
        let code = match error.kind() {
            FileErrorKind::Communication(cause) => {
                let mut failure = Self::from(cause);
                failure.0.message.insert_str(0, &format!("{:?}: ", error.path()));
                return failure;
            }
            FileErrorKind::Access => class::ACCESS,
            FileErrorKind::Mode => class::AMODE,
            FileErrorKind::BadName => class::BAD_FILE,
            FileErrorKind::Exists => class::FILE_EXISTS,
            FileErrorKind::InUse => class::FILE_IN_USE,
            FileErrorKind::NotFound => class::NO_SUCH_FILE,
            FileErrorKind::NoSpace => class::NO_SPACE,
            FileErrorKind::Quota => class::QUOTA,
            FileErrorKind::ReadOnly => class::READ_ONLY,
            FileErrorKind::NotSame => class::NOT_SAME,
            FileErrorKind::Argument => class::ARG,
            FileErrorKind::Datatype => class::TYPE,
            FileErrorKind::Unsupported => class::UNSUPPORTED_OPERATION,
            FileErrorKind::Conversion => class::CONVERSION,
            _ => class::IO,
        };
        let mut failure = Self::new(code, || error.to_string());
        failure.0.is_second_hand = error.rank().is_some();
        failure
    }
}

impl From<WindowError> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: WindowError) -> Self {
        let code = match error {
            WindowError::Engine(error) => return error.into(),
            WindowError::Stale => class::WIN,
            WindowError::Range { displacement: ..0, part: Some(_), .. } => class::DISP,
            WindowError::Range { .. } => class::RMA_RANGE,
            WindowError::Truncated { .. } => class::TRUNCATE,
            WindowError::Undefined => class::OP,
            WindowError::Epoch { .. } => class::RMA_SYNC,
            WindowError::Flavor(_) => class::RMA_FLAVOR,
            WindowError::Attach { .. } => class::RMA_ATTACH,
            WindowError::Lost { loss: Loss::Left, .. } => class::OTHER,
            WindowError::Lost { .. } | WindowError::Broken { .. } => class::PROC_FAILED,
            WindowError::Abandoned(_) => class::REVOKED,
            WindowError::NoMemory { .. } => class::NO_MEM,
            WindowError::Unshared => class::RMA_SHARED,
            _ => class::OTHER,
        };
        Self::new(code, || error.to_string())
    }
}

impl From<LayoutError> for Failure {
    fn from(error: LayoutError) -> Self {
        let code = match error {
            LayoutError::Overflow => class::VALUE_TOO_LARGE,
            LayoutError::TooDeep => class::TYPE,
            _ => class::ARG,
        };
        Self::new(code, || error.to_string())
    }
}

impl From<PortError> for Failure {
    fn from(error: PortError) -> Self {
        let code = match error {
            PortError::Engine(error) => return error.into(),
            PortError::BadPort(_) | PortError::TimedOut(_) => class::PORT,
            PortError::PeerLost(_) => class::PROC_FAILED,
            _ => class::OTHER,
        };
        Self::new(code, || error.to_string())
    }
}

impl From<NameError> for Failure {
    fn from(error: NameError) -> Self {
        let code = match error {
            NameError::Unknown(_) => class::NAME,
            NameError::Taken(_) => class::SERVICE,
            NameError::TooLong(_) => class::ARG,
            _ => class::OTHER,
        };
        Self::new(code, || error.to_string())
    }
}

impl From<SpawnError> for Failure {
    fn from(error: SpawnError) -> Self {
        match error {
            SpawnError::Engine(error) => error.into(),
            _ => Self::new(class::SPAWN, || error.to_string()),
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}: {self}", self.code())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// `failure!(class::TAG, "the tag is {tag}; ...")` builds a [`Failure`], out of line.
#[macro_export]
macro_rules! failure {
    ($code:expr, $($message:tt)+) => {
        $crate::Failure::new($code, move || format!($($message)+))
    };
}

/// Returns a [`failure!`](crate::failure!).
#[macro_export]
macro_rules! bail {
    ($($failure:tt)+) => {
        return Err($crate::failure!($($failure)+))
    };
}

/// Returns a [`failure!`](crate::failure!) unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            $crate::bail!($($failure)+);
        }
    };
}
