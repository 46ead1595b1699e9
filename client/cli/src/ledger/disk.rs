//! A ledger's files, in a state folder or a backup. They are only read, and need no key.

use std::{
    collections::BTreeSet,
    fmt::Display,
    fs::{self, File, TryLockError},
    io::{self, BufReader, Read, Take},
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
    pub log: PathBuf,
    pub log_id: LogId,
    pub size: u64,
    pub note: String,
    /// The bytes that a crash left unfinished.
    pub torn: u64,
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
        let dir = &state_folder(dir)?;
        let log = dir.join("log");
        let lock = File::open(&log).map_err(files::fault("find a ledger at", &log))?;
        lock.lock_shared().map_err(files::fault("lock", &log))?;
        let (is_live, firsts) = (is_in_use(dir)?, firsts(&log)?);
        let mut torn = 0;
        for &first in firsts.iter().rev() {
            let is_last = Some(&first) == firsts.last();
            let mut piece = Piece::open(&log, first, is_last)?;
            let (mut size, mut ends) = (first, [None, None]);
            while let Some(commit) = piece.read()? {
                size = size.saturating_add(commit.leaves.len() as u64);
                ends = [ends[1].take(), Some((size, commit.note))];
            }
            let mut is_settled = true;
            if let Content::Segment(Commits { end, .. }) = &piece.content {
                // A running daemon takes a commit back if its sync fails.
                is_settled = !(is_live && is_last && end.unmarked.is_some());
                torn += end.torn.as_ref().filter(|_| !is_live).map_or(0, Vec::len) as u64;
            }
            if let Some((size, note)) = ends[usize::from(is_settled)].take() {
                return Ok(Self { firsts, log, log_id: piece.header.log_id, size, note, torn, _lock: lock });
            }
        }
        Err(Failure::new("FILE_ERROR", format_args!("{} holds no ledger entries", files::name(&log))))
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
        let (whole, reduced) = (log.join(segment::file_name(first)), log.join(stub::file_name(first)));
        let piece =
            if !whole.exists() && reduced.exists() { Self::stub(reduced) } else { Self::segment(whole, is_last) }?;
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

/// `dir` itself, or the last finished run of the backup in it.
pub fn state_folder(dir: &Path) -> Result<PathBuf> {
    let link = dir.join(CURRENT);
    if link.is_symlink() {
        Ok(dir.join(fs::read_link(&link).map_err(files::fault("read", &link))?))
    } else {
        Ok(dir.to_owned())
    }
}

/// The first index of each segment or stub, in order.
pub fn firsts(log: &Path) -> Result<Vec<u64>> {
    let listed = fs::read_dir(log).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let listed = listed.map_err(files::fault("list", log))?;
    let firsts = listed.iter().filter_map(|file| stub::first_of_either(file.file_name().to_str()?));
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
