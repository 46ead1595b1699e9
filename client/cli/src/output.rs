//! Results go to standard output, as text or JSON. Notes and warnings go to standard error, as text.

use std::{
    fmt::Display,
    io::{self, Write},
};

use ca2ad_profile::json;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{FileType, fstat};
use serde_json::Value;

use crate::{
    failure::{Failure, Result},
    files::Destination,
    show::{YELLOW, paint},
};

#[derive(Debug, Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one result. Outside text in `text` must have been through [`crate::show::clean`].
    pub fn print(self, text: impl Display, json: &Value) -> Result<()> {
        if self.json { bytes((json::to_ascii(&json.to_string()) + "\n").as_bytes()) } else { self.say(text) }
    }

    /// Prints a line that only people get. Colour is dropped unless it goes to a terminal.
    pub fn say(self, text: impl Display) -> Result<()> {
        if self.json {
            return Ok(());
        }
        anstream::stdout().write_all(format!("{text}\n").as_bytes()).map_err(Failure::of_stdout)
    }

    /// Hands over a signed document. The summary is the result if the document goes to a file, and otherwise a note,
    /// which is left to the next command of a pipeline.
    pub fn document(self, to: Destination, document: &Value, text: impl Display, json: &Value) -> Result<()> {
        let to_file = to.is_file();
        to.write(pretty(document).as_bytes())?;
        if to_file {
            self.print(text, json)?;
        } else if !self.json && !feeds_a_pipe() {
            note(text);
        }
        Ok(())
    }
}

fn feeds_a_pipe() -> bool {
    fstat(io::stdout()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
}

/// Indented JSON that is safe on a terminal.
pub fn pretty(document: &Value) -> String {
    json::to_ascii(&format!("{document:#}\n"))
}

pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(Failure::of_stdout)
}

pub fn note(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = anstream::stderr().write_all(format!("{text}\n").as_bytes());
}

/// A bar on standard error, if that is a terminal. `counts` is a piece of its template.
pub fn progress(doing: &str, counts: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{doing} {{wide_bar}} {counts}, {{eta}} left"));
    ProgressBar::new(length).with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear)
}

pub fn warn(text: impl Display) {
    note(format_args!("{} {text}", paint(YELLOW, "warning:")));
}
