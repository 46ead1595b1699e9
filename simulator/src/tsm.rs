//! The entries of the report folder, and what reading and writing their files does.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::{OsStr, OsString},
};

use fuser::Errno;

use crate::{
    faults::Operation,
    host::{Blobs, Host},
};

pub const MAX_INBLOB: usize = 64;
const MAX_PRIVLEVEL: u32 = 3;

/// Never used twice.
pub type EntryId = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum File {
    Generation,
    Provider,
    Inblob,
    Outblob,
    Auxblob,
    Privlevel,
    PrivlevelFloor,
}

pub struct Tsm {
    host: Host,
    entries: BTreeMap<EntryId, Entry>,
    ids: HashMap<OsString, EntryId>,
    last_id: EntryId,
}

#[derive(Default)]
struct Entry {
    name: OsString,
    generation: u64,
    inblob: Vec<u8>,
    privlevel: u32,
    /// Kept until the next write, even when empty.
    blobs: Option<Blobs>,
}

impl File {
    /// TDX has the first four.
    const ALL: [Self; 7] = {
        use File::*;
        [Generation, Provider, Inblob, Outblob, Auxblob, Privlevel, PrivlevelFloor]
    };

    pub fn name(self) -> &'static str {
        ["generation", "provider", "inblob", "outblob", "auxblob", "privlevel", "privlevel_floor"][self as usize]
    }

    /// Such a file cannot be read, and no other can be written.
    pub fn is_input(self) -> bool {
        matches!(self, Self::Inblob | Self::Privlevel)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Inblob | Self::Outblob | Self::Auxblob)
    }
}

impl Tsm {
    pub fn new(host: Host) -> Self {
        Self { host, entries: BTreeMap::new(), ids: HashMap::new(), last_id: 0 }
    }

    /// Of each entry, in the order of [`File`].
    pub fn files(&self) -> &'static [File] {
        if self.host.privlevel_floor().is_some() { &File::ALL } else { &File::ALL[..4] }
    }

    pub fn find(&self, name: &OsStr) -> Result<EntryId, Errno> {
        self.ids.get(name).copied().ok_or(Errno::ENOENT)
    }

    pub fn entries_from(&self, first: EntryId) -> impl Iterator<Item = (EntryId, &OsStr)> {
        self.entries.range(first..).map(|(id, entry)| (*id, entry.name.as_os_str()))
    }

    /// The kernel has checked that the name is free.
    pub fn make(&mut self, name: &OsStr) -> Result<EntryId, Errno> {
        self.host.permit(Operation::Mkdir)?;
        self.last_id += 1;
        self.ids.insert(name.into(), self.last_id);
        self.entries.insert(self.last_id, Entry { name: name.into(), ..Entry::default() });
        Ok(self.last_id)
    }

    pub fn remove(&mut self, name: &OsStr) -> Result<(), Errno> {
        let id = self.find(name)?;
        self.host.permit(Operation::Rmdir)?;
        self.ids.remove(name);
        self.entries.remove(&id);
        Ok(())
    }

    pub fn read(&mut self, id: EntryId, file: File) -> Result<Vec<u8>, Errno> {
        let entry = self.entries.get_mut(&id).ok_or(Errno::ENOENT)?;
        let floor = self.host.privlevel_floor();
        let line = match file {
            File::Generation => entry.generation.to_string(),
            File::Provider => if floor.is_some() { "sev_guest" } else { "tdx_guest" }.into(),
            File::PrivlevelFloor => floor.unwrap_or(0).to_string(),
            File::Inblob | File::Privlevel => return Err(Errno::EACCES),
            File::Outblob => return Ok(entry.blobs(&mut self.host)?.out.clone()),
            File::Auxblob => return Ok(entry.blobs(&mut self.host)?.aux.clone()),
        };
        Ok((line + "\n").into())
    }

    pub fn write(&mut self, id: EntryId, file: File, bytes: &[u8]) -> Result<(), Errno> {
        let entry = self.entries.get_mut(&id).ok_or(Errno::ENOENT)?;
        if file == File::Inblob {
            entry.inblob = bytes.to_vec();
        } else {
            let levels = self.host.privlevel_floor().unwrap_or(0)..=MAX_PRIVLEVEL;
            let text = str::from_utf8(bytes.strip_suffix(b"\n").unwrap_or(bytes)).unwrap_or_default();
            entry.privlevel = text.parse().ok().filter(|level| levels.contains(level)).ok_or(Errno::EINVAL)?;
        }
        entry.generation += 1;
        entry.blobs = None;
        Ok(())
    }
}

impl Entry {
    fn blobs(&mut self, host: &mut Host) -> Result<&Blobs, Errno> {
        let blobs = match self.blobs.take() {
            Some(cached) => cached,
            None => {
                host.report(&self.inblob, self.privlevel).inspect(|new| self.generation += u64::from(new.conflict))?
            }
        };
        Ok(self.blobs.insert(blobs))
    }
}
