//! Server-sent events, of which A2A uses only the data.

use std::mem;

use crate::errors::{Error, Kind};

pub const CONTENT_TYPE: &str = "text/event-stream";
/// A comment, which keeps a quiet stream open.
pub const PING: &[u8] = b":\n\n";

/// One event. A line end in JSON is only ever white space, so the data goes on one line.
pub fn event(json: &[u8]) -> Vec<u8> {
    let data = json.iter().map(|&byte| if is_line_end(byte) { b' ' } else { byte });
    b"data: ".iter().copied().chain(data).chain(*b"\n\n").collect()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    Data(Vec<u8>),
    Ping,
}

/// Finds the events in bytes that come in pieces of any size.
#[derive(Debug)]
pub struct Decoder {
    max_event_bytes: usize,
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
}

impl Decoder {
    pub fn new(max_event_bytes: usize) -> Self {
        Self { max_event_bytes, line: Vec::new(), data: Vec::new(), after_return: false }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<Vec<Item>, Error> {
        let mut items = Vec::new();
        for piece in bytes.split_inclusive(|&byte| is_line_end(byte)) {
            if mem::replace(&mut self.after_return, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            if self.data.len() + self.line.len() + piece.len() > self.max_event_bytes {
                let limit = self.max_event_bytes;
                return Err(
                    Kind::InvalidAgentResponse.error(format_args!("an event is over the limit of {limit} bytes"))
                );
            }
            self.line.extend_from_slice(piece);
            if self.line.pop_if(|byte| is_line_end(*byte)).is_some() {
                items.extend(self.end_line());
            }
        }
        Ok(items)
    }

    /// Whether an event has begun and not ended, so that the stream was cut if it ends here.
    pub fn is_inside_event(&self) -> bool {
        !self.line.is_empty() || !self.data.is_empty()
    }

    fn end_line(&mut self) -> Option<Item> {
        let line = mem::take(&mut self.line);
        if let Some(value) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
            self.data.push(b'\n');
        }
        match line.first() {
            Some(b':') => Some(Item::Ping),
            Some(_) => None,
            None => {
                self.data.pop();
                (!self.data.is_empty()).then(|| Item::Data(mem::take(&mut self.data)))
            }
        }
    }
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
