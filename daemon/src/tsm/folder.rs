//! One attempt at a report: the life of one configfs-tsm entry.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process,
};

use ca2ad_tsm::{Fault, Guest, Provider, Step};

use super::{Report, Settings};

/// Twice the TDX driver's buffer. Real quotes and certificate tables are under 10 KiB.
const MAX_BLOB: usize = 256 << 10;
/// The size of a text attribute in configfs.
const MAX_TEXT: usize = 4096;

pub struct Folder {
    path: PathBuf,
    provider: Provider,
    /// Starts the name of each entry of ours, and of nobody else's.
    prefix: String,
    entries_made: u64,
    /// An entry of ours could not be removed.
    littered: bool,
}

impl Folder {
    pub fn open(settings: &Settings) -> Result<Self, Fault> {
        let Settings { folder: path, provider, owner, .. } = settings;
        let prefix = format!("ca2ad-{owner}-");
        let mut folder = Self { path: path.clone(), provider: *provider, prefix, entries_made: 0, littered: true };
        let checked = folder.in_entry(|_| Ok(()));
        checked
            .map_err(|fault| Guest::observe(|file| fs::read_to_string(file).ok()).explain(*provider, path, fault))?;
        Ok(folder)
    }

    /// Each attempt has a new entry, so that a retry never meets an empty blob that the kernel has cached.
    pub fn report(&mut self, report_data: &[u8; 64]) -> Result<Report, Fault> {
        self.in_entry(|entry| entry.report(report_data))
    }

    fn in_entry<T>(&mut self, work: impl FnOnce(&Entry) -> Result<T, Fault>) -> Result<T, Fault> {
        // An entry is kernel memory, so we make no other while one of ours is stuck.
        self.sweep().map_err(|error| self.fault(Step::Folder, &error))?;
        self.entries_made += 1;
        let path = self.path.join(format!("{}{}-{}", self.prefix, process::id(), self.entries_made));
        fs::create_dir(&path).map_err(|error| self.fault(Step::Folder, &error))?;
        let entry = Entry { folder: self, path: &path };
        let result = entry.text("provider").and_then(|found| self.provider.check(&found)).and_then(|()| work(&entry));
        self.littered = fs::remove_dir(&path).is_err();
        result
    }

    fn sweep(&mut self) -> io::Result<()> {
        if self.littered {
            for entry in fs::read_dir(&self.path)? {
                let entry = entry?;
                if entry.file_name().as_encoded_bytes().starts_with(self.prefix.as_bytes()) {
                    fs::remove_dir(entry.path())?;
                }
            }
            self.littered = false;
        }
        Ok(())
    }

    fn fault(&self, step: Step, error: &io::Error) -> Fault {
        Fault::of(self.provider, &self.path, step, error)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // What stays is removed at the next start.
        let _ = self.sweep();
    }
}

struct Entry<'a> {
    folder: &'a Folder,
    path: &'a Path,
}

impl Entry<'_> {
    fn report(&self, report_data: &[u8; 64]) -> Result<Report, Fault> {
        let provider = self.folder.provider;
        let is_snp = provider == Provider::SevGuest;
        if is_snp {
            // The level starts at 0 even under an SVSM, where the firmware refuses that.
            self.write("privlevel", self.number("privlevel_floor")?.to_string().as_bytes())?;
        }
        self.write("inblob", report_data)?;
        let evidence = self.read("outblob", Step::Blob, MAX_BLOB)?;
        let certificate_table = if is_snp { self.read("auxblob", Step::Blob, MAX_BLOB)? } else { Vec::new() };
        let our_writes = if is_snp { 2 } else { 1 };
        if self.number("generation")? != our_writes {
            return Err(Fault::raced());
        }
        provider.check_evidence(&evidence, report_data)?;
        Ok(Report { evidence, certificate_table })
    }

    /// Closes the file too, which is when `inblob` takes effect.
    fn write(&self, name: &'static str, bytes: &[u8]) -> Result<(), Fault> {
        let file = File::options().write(true).open(self.path.join(name));
        file.and_then(|mut file| file.write_all(bytes)).map_err(|error| self.folder.fault(Step::File(name), &error))
    }

    fn number(&self, name: &'static str) -> Result<u64, Fault> {
        let text = self.text(name)?;
        text.trim_end().parse().map_err(|_| Fault::not_a_number(name, &text))
    }

    fn text(&self, name: &'static str) -> Result<String, Fault> {
        Ok(String::from_utf8_lossy(&self.read(name, Step::File(name), MAX_TEXT)?).into())
    }

    /// Not `read_to_end`, which repeats an interrupted read: each repeat would ask the host again, unpaced.
    fn read(&self, name: &'static str, step: Step, limit: usize) -> Result<Vec<u8>, Fault> {
        let mut file = File::open(self.path.join(name)).map_err(|error| self.folder.fault(Step::File(name), &error))?;
        let (mut bytes, mut chunk) = (Vec::new(), [0; 8192]);
        while bytes.len() <= limit {
            match file.read(&mut chunk).map_err(|error| self.folder.fault(step, &error))? {
                0 => return Ok(bytes),
                count => bytes.extend_from_slice(&chunk[..count]),
            }
        }
        Err(Fault::too_large(name, limit))
    }
}
