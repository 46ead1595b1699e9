//! A ledger's files, in a state folder or a backup. They are only read, and need no key.

use std::{
    collections::BTreeSet,
    fmt::Display,
    fs::{self, File, TryLockError},
    io::{BufReader, Read, Take},
    path::{Path, PathBuf},
};

use ca2ad_ledger::{
    checkpoint,
    commits::{Commit, Commits, Fault},
    frontier::Frontier,
    segment::{self, HEADER_BYTES, Header},
    stub::{self, Stub},
};
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};

use super::copy;
use crate::{
    failure::{Failure, Result},
    files,
};

/// In a backup's folder, the link to its last finished run.
pub const CURRENT: &str = "current";

/// The log as it was when it was opened.
pub struct Disk {
    /// The first index of each segment or stub.
    pub firsts: Vec<u64>,
    pub dir: PathBuf,
    pub log: PathBuf,
    pub log_id: LogId,
    pub size: u64,
    pub note: String,
    /// The bytes that a crash left unfinished.
    pub torn: u64,
    /// The length of the segment that holds the last entry, up to that entry's commit.
    last_length: u64,
    /// Keeps segments from being archived meanwhile.
    _lock: File,
}

/// A commit that matches its checkpoint.
pub struct Found<'a> {
    pub path: &'a Path,
    pub commit: &'a Commit,
    /// The tree before it.
    pub before: &'a Frontier,
    /// The file's digest, if it is a stub.
    pub stub: Option<Digest>,
}

/// A segment, or the stub in its place.
pub struct Piece {
    pub path: PathBuf,
    pub header: Header,
    content: Content,
}

enum Content {
    Segment(Commits<BufReader<Take<File>>>),
    Stub(Option<Commit>, Digest),
}

impl Disk {
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = state_folder(dir)?;
        let log = dir.join("log");
        let lock = File::open(&log).map_err(files::fault("find a ledger at", &log))?;
        lock.lock_shared().map_err(files::fault("lock", &log))?;
        let (is_live, firsts) = (is_in_use(&dir)?, firsts(&log)?);
        let mut torn = 0;
        for &first in firsts.iter().rev() {
            let is_last = Some(&first) == firsts.last();
            let mut piece = Piece::open(&log, first, is_last)?;
            let (mut size, mut ends) = (first, [None, None]);
            while let Some(commit) = piece.read()? {
                size = size.saturating_add(commit.leaves.len() as u64);
                ends = [ends[1].take(), Some((size, commit.note))];
            }
            let (mut is_settled, mut last_length) = (true, stub::MAX_BYTES);
            if let Content::Segment(Commits { end, .. }) = &piece.content {
                // A running daemon takes a commit back if its sync fails.
                let unsettled = end.unmarked.filter(|_| is_live && is_last);
                (is_settled, last_length) = (unsettled.is_none(), unsettled.unwrap_or(end.length));
                torn += end.torn.as_ref().filter(|_| !is_live).map_or(0, Vec::len) as u64;
            }
            if let Some((size, note)) = ends[usize::from(is_settled)].take() {
                return Ok(Self {
                    firsts,
                    dir,
                    log,
                    log_id: piece.header.log_id,
                    size,
                    note,
                    torn,
                    last_length,
                    _lock: lock,
                });
            }
        }
        Err(Failure::new("FILE_ERROR", format_args!("{} holds no ledger entries", files::name(&log))))
    }

    /// The name of each file that holds entries, and how many of its bytes do.
    pub fn files(&self) -> Result<Vec<(String, u64)>> {
        let mut parts = Vec::new();
        for &first in self.firsts.iter().filter(|&&first| first < self.size) {
            let name = name_of(&self.log, first);
            let path = self.log.join(&name);
            parts.push((name, fs::metadata(&path).map_err(files::fault("read", &path))?.len()));
        }
        parts.last_mut().into_iter().for_each(|(_, length)| *length = self.last_length.min(*length));
        Ok(parts)
    }

    /// The root over the first `size` entries, if there are that many.
    pub fn root_at(&self, size: u64) -> Result<Option<Digest>> {
        let mut root = None;
        self.walk(|Found { commit, before, .. }| {
            if let Some(leaves) = size.checked_sub(before.size()).and_then(|count| commit.leaves.get(..count as usize))
            {
                let mut tree = before.clone();
                leaves.iter().for_each(|leaf| tree.push(leaf.hash));
                root = Some(tree.root());
            }
            Ok(())
        })?;
        Ok(root)
    }

    /// Goes through the commits in order. A stub counts as one.
    pub fn walk(&self, mut each: impl FnMut(Found) -> Result<()>) -> Result<()> {
        let mut tree = Frontier::default();
        for &first in self.firsts.iter().filter(|&&first| first < self.size) {
            let mut piece = Piece::open(&self.log, first, Some(&first) == self.firsts.last())?;
            if piece.header.log_id != self.log_id {
                let what = format_args!("it is of the log {}, and the last is of {}", piece.header.log_id, self.log_id);
                return Err(damaged(&piece.path, what));
            }
            if first != tree.size() {
                let what = format_args!("the segment before it should end at entry {first}, not at {}", tree.size());
                return Err(damaged(&piece.path, format_args!("a segment is missing or was cut: {what}")));
            }
            while tree.size() < self.size
                && let Some(commit) = piece.read()?
            {
                let before = tree.clone();
                commit.leaves.iter().for_each(|leaf| tree.push(leaf.hash));
                let stub = if let Content::Stub(_, digest) = piece.content { Some(digest) } else { None };
                let found = Found { path: &piece.path, commit: &commit, before: &before, stub };
                if checkpoint::read_unverified(&commit.note, self.log_id) != Ok((tree.size(), tree.root())) {
                    return Err(found.damaged("the commit's entries do not match its checkpoint"));
                }
                each(found)?;
            }
        }
        if tree.size() == self.size { Ok(()) } else { Err(damaged(&self.log, "it changed while it was read")) }
    }
}

impl Found<'_> {
    /// Blames the seal.
    pub fn damaged(&self, what: impl Display) -> Failure {
        let last = self.before.size() + self.commit.leaves.len() as u64 - 1;
        damaged_at(self.path, self.commit.offset, last, what)
    }
}

impl Piece {
    pub fn open(log: &Path, first: u64, is_last: bool) -> Result<Self> {
        let name = name_of(log, first);
        let piece = match segment::first_of(&name) {
            Some(_) => Self::segment(log.join(name), is_last)?,
            None => Self::stub(log.join(name))?,
        };
        if piece.header.first != first {
            let what = format_args!("this is the segment that starts at entry {}", piece.header.first);
            return Err(damaged(&piece.path, what));
        }
        Ok(piece)
    }

    pub fn read(&mut self) -> Result<Option<Commit>> {
        match &mut self.content {
            Content::Stub(commit, _) => Ok(commit.take()),
            Content::Segment(commits) => commits.read().map_err(|fault| match fault {
                Fault::Io(cause) => files::fault("read", &self.path)(cause),
                fault => damaged(&self.path, fault),
            }),
        }
    }

    fn segment(path: PathBuf, is_last: bool) -> Result<Self> {
        let mut header = Vec::new();
        let open = File::open(&path).and_then(|file| {
            // What a daemon adds from now on would make a write under way look like damage.
            let length = file.metadata()?.len();
            let mut source = BufReader::with_capacity(256 << 10, file.take(length));
            source.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header)?;
            Ok(source)
        });
        let source = open.map_err(files::fault("read", &path))?;
        let header = Header::decode(&header)
            .map_err(|fault| damaged(&path, format_args!("at byte 0, in the header: {fault}")))?;
        Ok(Self { path, header, content: Content::Segment(Commits::new(header, source, is_last)) })
    }

    fn stub(path: PathBuf) -> Result<Self> {
        let bytes = files::read(&path, stub::MAX_BYTES as usize)?;
        let stub = Stub::decode(&bytes).map_err(|(at, fault)| damaged(&path, format_args!("at byte {at}: {fault}")))?;
        Ok(Self { path, header: stub.segment, content: Content::Stub(Some(stub.commit), Digest::of(&bytes)) })
    }
}

/// A segment's, unless only its stub is there.
fn name_of(log: &Path, first: u64) -> String {
    let (whole, reduced) = (segment::file_name(first), stub::file_name(first));
    if !log.join(&whole).exists() && log.join(&reduced).exists() { reduced } else { whole }
}

/// `dir` itself, or the last finished run of the backup in it.
pub fn state_folder(dir: &Path) -> Result<PathBuf> {
    let link = dir.join(CURRENT);
    if link.is_symlink() {
        return Ok(dir.join(fs::read_link(&link).map_err(files::fault("read", &link))?));
    }
    Ok(if link.is_dir() { link } else { dir.to_owned() })
}

/// The first index of each segment or stub, in order.
pub fn firsts(log: &Path) -> Result<Vec<u64>> {
    let firsts = copy::names(log)?.into_iter().filter_map(|name| stub::first_of_either(&name));
    Ok(firsts.collect::<BTreeSet<_>>().into_iter().collect())
}

/// Whether a daemon holds the folder.
pub fn is_in_use(dir: &Path) -> Result<bool> {
    match File::open(dir).map_err(files::fault("open", dir))?.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(cause)) => Err(files::fault("lock", dir)(cause)),
    }
}

pub fn damaged(path: &Path, what: impl Display) -> Failure {
    let advice = "see \"Damage\" in docs/upkeep.md";
    Failure::new("LEDGER_DAMAGED", format_args!("the ledger is damaged: {}: {what}; {advice}", path.display()))
}

pub fn damaged_at(path: &Path, offset: u64, entry: u64, what: impl Display) -> Failure {
    damaged(path, format_args!("at byte {offset}, entry {entry}: {what}"))
}
