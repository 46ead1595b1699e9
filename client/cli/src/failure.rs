//! Every way that a verb fails, as a code, a message and an exit status.

use std::{fmt::Display, io, process::ExitCode};

use serde_json::json;

use crate::{
    output::{self, Output},
    show::{RED, clean_lines, paint},
};

pub type Result<T> = std::result::Result<T, Failure>;

const USAGE: &str = "USAGE";
const CLOSED_PIPE: &str = "CLOSED_PIPE";

#[derive(Debug)]
pub struct Failure {
    pub code: String,
    pub message: String,
}

impl Failure {
    pub fn new(code: &str, message: impl Display) -> Self {
        Self { code: code.to_owned(), message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(USAGE, message)
    }

    /// Whether the code changes how the program ends.
    pub fn is_own_code(code: &str) -> bool {
        [USAGE, CLOSED_PIPE].contains(&code)
    }

    pub fn of_stdout(cause: io::Error) -> Self {
        let code = if cause.kind() == io::ErrorKind::BrokenPipe { CLOSED_PIPE } else { "FILE_ERROR" };
        Self::new(code, format_args!("cannot write to standard output: {cause}"))
    }

    /// Says where the fault was found.
    pub fn context(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn report(self, out: Output) -> ExitCode {
        let Self { code, message } = self;
        if code == CLOSED_PIPE {
            // As if SIGPIPE had ended us, which is what a pipeline expects.
            return ExitCode::from(141);
        }
        if !out.json || out.print("", &json!({"error": {"code": code, "message": message}})).is_err() {
            output::note(format_args!("{} {}", paint(RED, "error:"), clean_lines(&format!("{message} [{code}]"))));
        }
        ExitCode::from(if code == USAGE { 2 } else { 1 })
    }
}

impl From<ca2ad_client::Error> for Failure {
    fn from(error: ca2ad_client::Error) -> Self {
        match std::error::Error::source(&error) {
            Some(cause) => Self::new(error.code(), format_args!("{error}: {cause}")),
            None => Self::new(error.code(), &error),
        }
    }
}

impl From<ca2ad_profile::Error> for Failure {
    fn from(error: ca2ad_profile::Error) -> Self {
        Self::new(error.code.name(), error.message)
    }
}

impl From<ca2ad_evidence::Refusal> for Failure {
    fn from(refusal: ca2ad_evidence::Refusal) -> Self {
        Self::new("ATTESTATION_FAILED", refusal)
    }
}

impl From<ca2ad_ap2::Refusal> for Failure {
    fn from(refusal: ca2ad_ap2::Refusal) -> Self {
        Self::new(refusal.reason.name(), refusal.message)
    }
}

impl From<ca2ad_admin::Refusal> for Failure {
    fn from(refusal: ca2ad_admin::Refusal) -> Self {
        Self::new(refusal.cause.name(), refusal.message)
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        Self::usage(text.trim_start_matches("error: ").trim_end())
    }
}
