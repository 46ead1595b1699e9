//! The report folder as configfs presents it: inodes, modes and open files.

use std::{
    collections::HashMap,
    ffi::OsStr,
    mem,
    time::{Duration, SystemTime},
};

use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner,
    OpenAccMode, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyOpen, ReplyWrite, Request, TimeOrNow, WriteFlags,
};
use parking_lot::Mutex;
use rustix::process::{getgid, getuid};

use crate::tsm::{EntryId, File, MAX_INBLOB, Tsm};

/// Every change passes through the kernel and no inode is used twice, so what it caches stays true.
const TTL: Duration = Duration::from_secs(3600);
/// An entry's inode is its id times this, and its files follow.
const STRIDE: u64 = 8;

pub struct Folder {
    state: Mutex<State>,
    started: SystemTime,
}

struct State {
    tsm: Tsm,
    open: HashMap<u64, Open>,
    last_handle: u64,
}

struct Open {
    entry: EntryId,
    file: File,
    /// What the first read found, or what has been written.
    buffer: Vec<u8>,
    unsaved: bool,
}

#[derive(Clone, Copy)]
enum Node {
    Root,
    Entry(EntryId),
    File(EntryId, File),
}

impl Node {
    fn inode(self) -> INodeNo {
        match self {
            Self::Root => INodeNo::ROOT,
            Self::Entry(id) => INodeNo(id * STRIDE),
            Self::File(id, file) => INodeNo(id * STRIDE + 1 + file as u64),
        }
    }

    fn kind(self) -> FileType {
        if matches!(self, Self::File(..)) { FileType::RegularFile } else { FileType::Directory }
    }
}

impl Folder {
    pub fn new(tsm: Tsm) -> Self {
        Self { state: Mutex::new(State { tsm, open: HashMap::new(), last_handle: 0 }), started: SystemTime::now() }
    }

    fn attributes(&self, node: Node) -> FileAttr {
        let (perm, size, nlink) = match node {
            Node::File(_, file) => {
                (if file.is_input() { 0o200 } else { 0o444 }, if file.is_binary() { 0 } else { 4096 }, 1)
            }
            Node::Root | Node::Entry(_) => (0o755, 0, 2),
        };
        FileAttr {
            ino: node.inode(),
            size,
            blocks: 0,
            atime: self.started,
            mtime: self.started,
            ctime: self.started,
            crtime: self.started,
            kind: node.kind(),
            perm,
            nlink,
            uid: getuid().as_raw(),
            gid: getgid().as_raw(),
            rdev: 0,
            flags: 0,
            blksize: 4096,
        }
    }

    fn reply_entry(&self, node: Result<Node, Errno>, reply: ReplyEntry) {
        match node {
            Ok(node) => reply.entry(&TTL, &self.attributes(node), Generation(0)),
            Err(errno) => reply.error(errno),
        }
    }
}

impl State {
    /// The kernel asks only about inodes that we gave it.
    fn node(&self, INodeNo(inode): INodeNo) -> Node {
        match (inode / STRIDE, inode % STRIDE) {
            (0, _) => Node::Root,
            (id, 0) => Node::Entry(id),
            (id, file) => Node::File(id, self.tsm.files()[file as usize - 1]),
        }
    }

    fn read(&mut self, handle: FileHandle, offset: usize, size: usize) -> Result<&[u8], Errno> {
        let open = self.open.get_mut(&handle.0).ok_or(Errno::EBADF)?;
        if open.buffer.is_empty() {
            open.buffer = self.tsm.read(open.entry, open.file)?;
        }
        let rest = open.buffer.get(offset..).unwrap_or_default();
        Ok(&rest[..size.min(rest.len())])
    }

    fn write(&mut self, handle: FileHandle, offset: usize, bytes: &[u8]) -> Result<(), Errno> {
        let open = self.open.get_mut(&handle.0).ok_or(Errno::EBADF)?;
        if !open.file.is_binary() {
            return self.tsm.write(open.entry, open.file, bytes);
        }
        // Even a refused write counts as one when the file is closed.
        open.unsaved = true;
        let end = offset.checked_add(bytes.len()).filter(|end| *end <= MAX_INBLOB).ok_or(Errno::EFBIG)?;
        open.buffer.resize(open.buffer.len().max(end), 0);
        open.buffer[offset..end].copy_from_slice(bytes);
        Ok(())
    }
}

impl Filesystem for Folder {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let state = self.state.lock();
        let file = state.tsm.files().iter().find(|file| name == file.name());
        let found = match (state.node(parent), file) {
            (Node::Root, _) => state.tsm.find(name).map(Node::Entry),
            (Node::Entry(id), Some(file)) => Ok(Node::File(id, *file)),
            _ => Err(Errno::ENOENT),
        };
        self.reply_entry(found, reply);
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&TTL, &self.attributes(self.state.lock().node(inode)));
    }

    /// Opening with `O_TRUNC` comes here, and changes nothing.
    fn setattr(
        &self,
        request: &Request,
        inode: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        _: Option<u64>,
        _: Option<TimeOrNow>,
        _: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        match mode.or(uid).or(gid) {
            Some(_) => reply.error(Errno::EPERM),
            None => self.getattr(request, inode, None, reply),
        }
    }

    fn readdir(&self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let state = self.state.lock();
        let this = state.node(inode);
        // Offsets come from ids, so that removing entries during a listing skips none.
        let entries = state.tsm.entries_from(offset.saturating_sub(1));
        let children: Box<dyn Iterator<Item = _>> = match this {
            Node::Entry(id) => Box::new(
                (3..).zip(state.tsm.files()).map(move |(at, file)| (at, Node::File(id, *file), file.name().as_ref())),
            ),
            _ => Box::new(entries.map(|(id, name)| (id + 2, Node::Entry(id), name))),
        };
        let all = [(1, this, OsStr::new(".")), (2, Node::Root, OsStr::new(".."))].into_iter().chain(children);
        for (at, node, name) in all.filter(|(at, ..)| *at > offset) {
            if reply.add(node.inode(), at, node.kind(), name) {
                break;
            }
        }
        reply.ok();
    }

    fn mkdir(&self, _: &Request, parent: INodeNo, name: &OsStr, _: u32, _: u32, _: Owner, reply: ReplyEntry) {
        let made = if parent == INodeNo::ROOT { self.state.lock().tsm.make(name) } else { Err(Errno::EPERM) };
        self.reply_entry(made.map(Node::Entry), reply);
    }

    fn rmdir(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        match self.state.lock().tsm.remove(name) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, _: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let state = &mut *self.state.lock();
        let Node::File(entry, file) = state.node(inode) else { return reply.error(Errno::EISDIR) };
        // configfs holds even root to the modes.
        let options = match (flags.acc_mode(), file.is_input()) {
            (OpenAccMode::O_RDONLY, false) => FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_NOFLUSH,
            (OpenAccMode::O_WRONLY, true) => FopenFlags::FOPEN_DIRECT_IO,
            _ => return reply.error(Errno::EACCES),
        };
        state.last_handle += 1;
        state.open.insert(state.last_handle, Open { entry, file, buffer: Vec::new(), unsaved: false });
        reply.opened(FileHandle(state.last_handle), options);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.state.lock().read(handle, offset as usize, size as usize) {
            Ok(bytes) => reply.data(bytes),
            Err(errno) => reply.error(errno),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match self.state.lock().write(handle, offset as usize, bytes) {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(errno) => reply.error(errno),
        }
    }

    /// `close` waits for this, but not for `release`, so `inblob` takes effect here. As in configfs, it cannot fail.
    fn flush(&self, _: &Request, _: INodeNo, handle: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        let state = &mut *self.state.lock();
        if let Some(open) = state.open.get_mut(&handle.0)
            && mem::take(&mut open.unsaved)
        {
            let _ = state.tsm.write(open.entry, open.file, &open.buffer);
        }
        reply.ok();
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.state.lock().open.remove(&handle.0);
        reply.ok();
    }

    fn create(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: u32,
        _: u32,
        _: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        reply.error(Errno::EACCES);
    }

    fn unlink(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEmpty) {
        reply.error(Errno::EPERM);
    }

    fn rename(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: INodeNo,
        _: &OsStr,
        _: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        reply.error(Errno::EPERM);
    }
}
