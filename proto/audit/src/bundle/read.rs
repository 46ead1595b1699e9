//! Reads a bundle's lines, in their one spelling. It authenticates nothing.

use std::{
    fmt::Display,
    io::{BufRead, Read},
};

use ca2ad_profile::{crypto::Digest, extension::identity::LogId, json, text::quoted};
use crc32fast::Hasher;

use super::{Damage, MAGIC, MAX_LINE_BYTES, Result, VERSION};

const CHECKSUM_BYTES: usize = "01234567 ".len();

pub struct Reader<R> {
    from: R,
    log_id: LogId,
    checksum: Hasher,
    /// Of the line that was read last.
    line: u64,
    start: u64,
    end: u64,
    size: u64,
}

pub struct Line {
    /// Of the first leaf that it stands for; for the checkpoint, the log's size.
    pub index: u64,
    pub record: Record,
}

pub enum Record {
    Entry {
        offset: u64,
        bytes: Vec<u8>,
    },
    Gap {
        leaves: u64,
        hash: Digest,
    },
    /// The last line.
    Checkpoint(String),
}

impl<R: BufRead> Reader<R> {
    pub fn new(from: R) -> Result<Self> {
        let mut reader =
            Self { from, log_id: LogId([0; 16]), checksum: Hasher::new(), line: 0, start: 0, end: 0, size: 0 };
        let first = reader.raw_line(64)?;
        match String::from_utf8_lossy(&first).strip_prefix(MAGIC) {
            Some(version) if version == format!("{VERSION}\n") => {}
            Some(version) if version.ends_with("\r\n") => {
                return Err(reader.fault("its line ends were changed to CRLF; copy a bundle as a binary file"));
            }
            Some(version) => {
                let version = quoted(version.trim_end_matches('\n'));
                return Err(
                    reader.fault(format_args!("the format version is {version}, and this release reads {VERSION}"))
                );
            }
            None if first.is_empty() => return Err(Damage("the file is empty".to_owned())),
            None => {
                return Err(reader.fault(format_args!("this is not a bundle, which starts with '{MAGIC}{VERSION}'")));
            }
        }
        let line = reader.checked_line()?;
        let log_id = str::from_utf8(&line).ok().and_then(|line| line.strip_prefix("log ")?.parse().ok());
        reader.log_id = log_id.ok_or_else(|| reader.fault("expected the log's id"))?;
        Ok(reader)
    }

    pub fn log_id(&self) -> LogId {
        self.log_id
    }

    /// How many bytes have been read.
    pub fn position(&self) -> u64 {
        self.end
    }

    /// Do not call it again after the checkpoint.
    pub fn next_line(&mut self) -> Result<Line> {
        let (mut line, index) = (self.checked_line()?, self.size);
        let head = format!("entry {index} ");
        let record = if line.starts_with(head.as_bytes()) {
            line.drain(..head.len());
            self.size += 1;
            Record::Entry { offset: self.start + (CHECKSUM_BYTES + head.len()) as u64, bytes: line }
        } else if let Some(gap) = line.strip_prefix(format!("gap {index} ").as_bytes()) {
            let (leaves, hash) = read_gap(gap, index).ok_or_else(|| self.fault("the gap is not a whole subtree"))?;
            self.size += leaves;
            Record::Gap { leaves, hash }
        } else if let Some(note) = line.strip_prefix(b"checkpoint ") {
            let text = serde_json::from_slice::<String>(note).ok().filter(|text| json::canonical_of(text) == note);
            let text = text.ok_or_else(|| self.fault("the checkpoint is not a canonical JSON string"))?;
            if !self.raw_line(1)?.is_empty() {
                return Err(self.fault("something follows the checkpoint, which ends a bundle"));
            }
            Record::Checkpoint(text)
        } else {
            return Err(self.fault("expected that entry, a gap from it on, or the checkpoint"));
        };
        Ok(Line { index, record })
    }

    /// Without its checksum and its end.
    fn checked_line(&mut self) -> Result<Vec<u8>> {
        let mut line = self.raw_line(MAX_LINE_BYTES)?;
        match line.last() {
            Some(b'\n') => {}
            _ if line.len() as u64 == MAX_LINE_BYTES => {
                return Err(self.fault(format_args!("the line is over the limit of {MAX_LINE_BYTES} bytes")));
            }
            _ => return Err(self.fault("the bundle was cut short: it ends before its checkpoint")),
        }
        self.checksum.update(line.get(CHECKSUM_BYTES..).unwrap_or_default());
        if !line.starts_with(format!("{:08x} ", self.checksum.clone().finalize()).as_bytes()) {
            return Err(
                self.fault("the checksum does not match: this line was changed, or a line was added or removed")
            );
        }
        line.pop();
        line.drain(..CHECKSUM_BYTES);
        Ok(line)
    }

    fn raw_line(&mut self, limit: u64) -> Result<Vec<u8>> {
        (self.line, self.start) = (self.line + 1, self.end);
        let mut line = Vec::new();
        let read = self.from.by_ref().take(limit).read_until(b'\n', &mut line);
        self.end += read.map_err(|cause| self.fault(format_args!("cannot read it: {cause}")))? as u64;
        Ok(line)
    }

    fn fault(&self, cause: impl Display) -> Damage {
        Damage(format!("line {} (byte {}, entry {}): {cause}", self.line, self.start, self.size))
    }
}

fn read_gap(text: &[u8], index: u64) -> Option<(u64, Digest)> {
    let (count, hash) = str::from_utf8(text).ok()?.split_once(' ')?;
    let leaves = count.parse::<u64>().ok().filter(|leaves| leaves.to_string() == count)?;
    let fits =
        leaves.is_power_of_two() && index.is_multiple_of(leaves) && leaves <= json::MAX_INT.saturating_sub(index);
    Some((leaves, hash.parse().ok()?)).filter(|_| fits)
}
