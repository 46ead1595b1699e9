//! One error type, with the daemon's code.

use std::{error::Error as StdError, fmt, io, iter, path::Path};

use tonic::Status;
use tonic_types::StatusExt;

use crate::agent::PATIENCE;

/// The result of every call.
pub type Result<T> = std::result::Result<T, Error>;

/// Any failure of a [`Transport`](crate::Transport).
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A failed call. Match on [`code`](Self::code); the text is for people and may change.
#[derive(Debug)]
pub struct Error {
    code: String,
    message: String,
    unknown_call: Option<String>,
    source: Option<BoxError>,
}

impl Error {
    /// The daemon's code, such as `NOT_GRANTED` or `NO_CHAIN`, or one of the client's own:
    ///
    /// | Code | Meaning |
    /// |---|---|
    /// | `DAEMON_UNREACHABLE` | No connection, a lost one, or no answer in time. A request in flight may have run |
    /// | `PEER_UNREACHABLE` | The [`Transport`](crate::Transport) failed. Its error is this one's source |
    /// | `REPLY_TRUNCATED` | A streamed reply ended before its last chunk |
    /// | `UNEXPECTED_ANSWER` | Whatever is on the socket answered as no `ca2ad` of this version does |
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The id of a call that may have reached its peer, and whose outcome is not known. The peer may have acted, so
    /// send the task again only if doing it twice is harmless.
    pub fn unknown_call(&self) -> Option<&str> {
        self.unknown_call.as_deref()
    }

    pub(crate) fn new(code: &str, message: impl fmt::Display) -> Self {
        Self { code: code.to_owned(), message: message.to_string(), unknown_call: None, source: None }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new("INVALID_ARGUMENT", message)
    }

    pub(crate) fn missing(member: &str) -> Self {
        Self::new("UNEXPECTED_ANSWER", format_args!("the daemon's answer has no {member} that this client knows"))
    }

    pub(crate) fn of_transport(message: impl fmt::Display, cause: BoxError) -> Self {
        Self { source: Some(cause), ..Self::new("PEER_UNREACHABLE", message) }
    }

    pub(crate) fn after_sending(self, call_id: &str) -> Self {
        Self { unknown_call: Some(call_id.to_owned()), ..self }
    }

    pub(crate) fn of_status(socket: &Path, status: &Status) -> Self {
        match (status.get_details_error_info(), status.source()) {
            (Some(info), _) if info.domain == ca2ad_api::ERROR_DOMAIN => Self::new(&info.reason, status.message()),
            // Only a status that was made on this side of the socket has a source.
            (_, Some(cause)) => Self::unreachable(socket, cause),
            _ => Self::new(
                "UNEXPECTED_ANSWER",
                format_args!("{} answered {:?}: {}", socket.display(), status.code(), status.message().escape_debug()),
            ),
        }
    }

    pub(crate) fn unreachable(socket: &Path, error: &(dyn StdError + 'static)) -> Self {
        let deepest = iter::successors(Some(error), |&cause| cause.source()).last().unwrap_or(error);
        let cause = match deepest.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => {
                "there is no such socket; start ca2ad, or set CA2AD_SOCKET to where it listens".to_owned()
            }
            Some(io::ErrorKind::ConnectionRefused) => {
                "nothing listens there; ca2ad has stopped, or the path is not its socket".to_owned()
            }
            Some(io::ErrorKind::PermissionDenied) => {
                "permission denied; this user needs access to the socket and the folders above it".to_owned()
            }
            Some(io::ErrorKind::InvalidInput) => format!("{deepest}; a socket's path has at most 107 bytes"),
            _ if deepest.is::<tonic::TimeoutExpired>() => format!("no answer within {} s", PATIENCE.as_secs()),
            _ => format!("the connection was lost ({deepest}); ca2ad may have stopped, or be at its connection limit"),
        };
        Self::new("DAEMON_UNREACHABLE", format_args!("cannot reach ca2ad at {}: {cause}", socket.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|cause| cause as _)
    }
}
