//! A witness's memory and judgement. It keeps its own copy of each tree, and cosigns nothing before that is on disk.
//!
//! A reader keeps every branch of a log for an audit to judge. A witness must choose one, for good.

mod conflict;
mod files;
mod log;
mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use ca2ad_ledger::{cosignature::WitnessKey, stream::Batch};
use ca2ad_profile::{
    crypto::{PublicKey, SecretKey, SigningKey},
    extension::identity::LogId,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use self::log::Log;
pub use self::log::Verdict;
use crate::{
    history::{Section, split},
    reader::batches::Place,
};

/// Whoever may publish can invent logs.
const MAX_LOGS: usize = 1_000_000;

const KEY_FILE: &str = "secret-key";
const STATE_FILE: &str = "witness.json";
const LOGS: &str = "logs";
const COSIGNED: &str = "cosigned";
const ALARMS: &str = "alarms";

pub struct Witness {
    folder: PathBuf,
    pub key: WitnessKey,
    secret: SigningKey,
    trusted: Vec<PublicKey>,
    logs: BTreeMap<LogId, Log>,
    /// Those that have changed since they were cosigned.
    unsigned: BTreeSet<LogId>,
    /// Nothing in the stream up to here needs reading again.
    pub place: Option<Place>,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct State {
    place: Option<Place>,
}

impl Witness {
    /// A new folder gets a new key, so that no key outlives the memory of what it has cosigned.
    pub fn open(folder: &Path, name: &str, trusted: Vec<PublicKey>) -> io::Result<Self> {
        files::make_folder(folder)?;
        let lock = File::open(folder)?;
        lock.try_lock().map_err(|_| io::Error::other("another witness is using it"))?;
        let (key_file, state_file) = (folder.join(KEY_FILE), folder.join(STATE_FILE));
        let state = match files::read_state(&state_file)? {
            Some(state) => state,
            None if key_file.exists() => return Err(files::damaged(&key_file, format_args!("{STATE_FILE} is gone"))),
            None => {
                [LOGS, COSIGNED, ALARMS].iter().try_for_each(|name| files::make_folder(&folder.join(name)))?;
                files::write_state(&state_file, &State { place: None }).map(|()| State { place: None })?
            }
        };
        let secret = read_or_make_key(&key_file)?;
        let key = WitnessKey::new(name, secret.public()).map_err(io::Error::other)?;
        files::write_durably(&folder.join("verifier-key"), format!("{key}\n").as_bytes())?;

        let (logs, unsigned) = Default::default();
        let mut witness =
            Self { folder: folder.to_owned(), key, secret, trusted, logs, unsigned, place: state.place, _lock: lock };
        witness.load_logs().map(|()| witness)
    }

    /// The verdict is that on the first section which is not in the accepted history.
    pub fn take(&mut self, batch: &Batch) -> io::Result<Verdict> {
        let (id, logs) = (batch.log_id, self.folder.join(LOGS));
        let Some(sections) = split(batch) else { return Ok(Verdict::Forged) };
        let mut log = match self.logs.remove(&id) {
            Some(log) => log,
            None if self.logs.len() < MAX_LOGS => Log::new(&logs, id),
            None => return Ok(Verdict::NoRoom),
        };
        let verdict = self.take_sections(&mut log, &sections);
        if log.size() > 0 {
            self.logs.insert(id, log);
        }
        verdict
    }

    pub fn size(&self, log_id: LogId) -> u64 {
        self.logs.get(&log_id).map_or(0, Log::size)
    }

    pub fn logs(&self) -> usize {
        self.logs.len()
    }

    pub fn alarms(&self) -> impl Iterator<Item = LogId> {
        self.logs.values().filter(|log| log.has_alarm).map(|log| log.id)
    }

    /// Saves and cosigns each log that has changed. `now` is in Unix seconds.
    pub fn cosign(&mut self, now: impl Fn() -> u64) -> io::Result<()> {
        while let Some(id) = self.unsigned.pop_first() {
            let log = &self.logs[&id];
            log.save()?;
            if let Some(checkpoint) = &log.checkpoint {
                let note = self.key.cosign(&self.secret, checkpoint, now());
                files::write_durably(&self.cosigned_file(id), note.as_bytes())?;
            }
        }
        Ok(())
    }

    /// Call it after [`Self::cosign`].
    pub fn save_place(&mut self, place: Place) -> io::Result<()> {
        self.place = Some(place);
        files::write_state(&self.folder.join(STATE_FILE), &State { place: self.place })
    }

    fn take_sections(&mut self, log: &mut Log, sections: &[Section]) -> io::Result<Verdict> {
        let mut overall = Verdict::Known;
        if log.has_alarm {
            return Ok(overall);
        }
        for section in sections {
            match log.take(section, &self.trusted)? {
                Verdict::Known => {}
                Verdict::Taken => {
                    self.unsigned.insert(log.id);
                    overall = Verdict::Taken;
                }
                Verdict::Conflict => return self.raise_alarm(log, section).map(|()| Verdict::Conflict),
                skipped => return Ok(skipped),
            }
        }
        Ok(overall)
    }

    fn raise_alarm(&self, log: &mut Log, rival: &Section) -> io::Result<()> {
        let (code, extension, bytes) = match conflict::prove(log, rival)? {
            Some(proof) => (proof.code, "json", proof.bytes),
            None => (ca2ad_audit::Code::LogForked, "note", rival.note.clone().into_bytes()),
        };
        let file = self.folder.join(ALARMS).join(format!("{}.{extension}", log.id));
        files::write_durably(&file, &bytes)?;
        log.has_alarm = true;
        log.save()?;
        tracing::error!(log = %log.id, %code, ?file, "alarm: a log has contradicted itself, and is followed no further");
        Ok(())
    }

    fn load_logs(&mut self) -> io::Result<()> {
        let logs = self.folder.join(LOGS);
        for entry in fs::read_dir(&logs)? {
            let Some(id) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let log = Log::load(&logs, id)?;
            let Some(checkpoint) = &log.checkpoint else { continue };
            if !fs::read_to_string(self.cosigned_file(id)).is_ok_and(|note| note.starts_with(checkpoint.note())) {
                self.unsigned.insert(id);
            }
            self.logs.insert(id, log);
        }
        // Otherwise a lost state would let this key cosign another history.
        for entry in fs::read_dir(self.folder.join(COSIGNED))? {
            let path = entry?.path();
            let id = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            if id.is_some_and(|id| !self.logs.contains_key(&id)) {
                return Err(files::damaged(&path, "the state of the log that it cosigns is gone"));
            }
        }
        Ok(())
    }

    fn cosigned_file(&self, log_id: LogId) -> PathBuf {
        self.folder.join(COSIGNED).join(format!("{log_id}.note"))
    }
}

fn read_or_make_key(path: &Path) -> io::Result<SigningKey> {
    if !path.exists() {
        let draft = path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(SecretKey::generate().expose())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        files::sync_parent(path)?;
    }
    let seed = SecretKey::from_slice(&Zeroizing::new(fs::read(path)?));
    Ok(SigningKey::from_seed(&seed.ok_or_else(|| files::damaged(path, "it is not 32 bytes"))?))
}
