//! One report from a configfs-tsm folder, for a guest where no daemon runs yet.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use ca2ad_evidence::{Collateral, Platform};
use ca2ad_profile::crypto::{random, random_id};
use ca2ad_tsm::{Fault, Provider, Step};

use crate::collateral::Subject;

/// Twice the TDX driver's buffer.
const BLOB_BYTES: usize = 256 << 10;

pub struct Probe<'a> {
    folder: &'a Path,
    entry: PathBuf,
    /// Until an entry names it, a guess that only decides which driver a remedy names.
    pub provider: Provider,
}

impl<'a> Probe<'a> {
    pub fn new(folder: &'a Path) -> Self {
        let is_amd = fs::read_to_string("/proc/cpuinfo").is_ok_and(|text| text.contains("AuthenticAMD"));
        let provider = if is_amd { Provider::SevGuest } else { Provider::TdxGuest };
        Self { folder, entry: folder.join(format!("ca2actl-doctor-{}", random_id())), provider }
    }

    /// Never asks twice: an SNP guest that its host throttles can lose its message key.
    pub fn report(&mut self) -> Result<Subject, Fault> {
        fs::create_dir(&self.entry).map_err(|error| self.fault(Step::Folder, &error))?;
        let report = self.report_in_entry();
        fs::remove_dir(&self.entry).map_err(|error| {
            let fault = self.fault(Step::Folder, &error);
            Fault { message: format!("{fault}; remove {:?} with rmdir", self.entry), ..fault }
        })?;
        report
    }

    fn report_in_entry(&mut self) -> Result<Subject, Fault> {
        let found = self.text("provider")?;
        let known = [Provider::SevGuest, Provider::TdxGuest].into_iter().find(|one| one.check(&found).is_ok());
        self.provider = known.unwrap_or(self.provider);
        self.provider.check(&found)?;

        let (is_snp, report_data) = (self.provider == Provider::SevGuest, random::<64>());
        if is_snp {
            self.write("privlevel", self.text("privlevel_floor")?.trim().as_bytes())?;
        }
        self.write("inblob", &report_data)?;
        let raw = self.read("outblob", Step::Blob)?;
        let table = if is_snp { self.read("auxblob", Step::Blob)? } else { Vec::new() };
        if self.text("generation")?.trim() != if is_snp { "2" } else { "1" } {
            return Err(Fault::raced());
        }
        self.provider.check_evidence(&raw, &report_data)?;
        // The daemon, too, takes a damaged table for an empty one.
        let collateral = Collateral::from_certificate_table(&table).unwrap_or_default();
        Ok(Subject {
            platform: if is_snp { Platform::SevSnp } else { Platform::Tdx },
            raw,
            event_log: None,
            collateral,
        })
    }

    fn write(&self, name: &'static str, bytes: &[u8]) -> Result<(), Fault> {
        let file = File::options().write(true).open(self.entry.join(name));
        file.and_then(|mut file| file.write_all(bytes)).map_err(|error| self.fault(Step::File(name), &error))
    }

    fn text(&self, name: &'static str) -> Result<String, Fault> {
        Ok(String::from_utf8_lossy(&self.read(name, Step::File(name))?).into())
    }

    /// Not `read_to_end`, which would ask the host again after a signal.
    fn read(&self, name: &'static str, step: Step) -> Result<Vec<u8>, Fault> {
        let mut file = File::open(self.entry.join(name)).map_err(|error| self.fault(Step::File(name), &error))?;
        let (mut bytes, mut chunk) = (Vec::new(), [0; 8192]);
        while bytes.len() <= BLOB_BYTES {
            match file.read(&mut chunk).map_err(|error| self.fault(step, &error))? {
                0 => return Ok(bytes),
                count => bytes.extend_from_slice(&chunk[..count]),
            }
        }
        Err(Fault::too_large(name, BLOB_BYTES))
    }

    fn fault(&self, step: Step, error: &io::Error) -> Fault {
        Fault::of(self.provider, self.folder, step, error)
    }
}
