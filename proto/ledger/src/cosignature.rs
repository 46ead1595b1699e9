//! Witnesses' signatures on checkpoints: the Ed25519 type of c2sp.org/tlog-cosignature.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_profile::{
    crypto::{Digest, PublicKey, Signature, SigningKey},
    extension::identity::LogId,
    text::{quoted, without_bom},
};
use signed_note::{Note, NoteError, VerifierList};

use crate::checkpoint::{self, Checkpoint};

/// A note of each of 100,000 logs, from a few witnesses.
pub const MAX_FILE_BYTES: usize = 128 << 20;
const MAX_NAME_BYTES: usize = 255;
const SIGNATURE_TYPE: u8 = 4;
const MAX_TIME: u64 = i64::MAX as u64;
const SIGNATURE_LINE: &str = "— ";

/// As text, a C2SP verifier key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WitnessKey {
    name: String,
    key: PublicKey,
}

/// A witness's word that at `time` this was the largest tree that it had seen of a log, and extended all the others.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cosigned {
    pub witness: PublicKey,
    /// Unix seconds, by the witness's clock.
    pub time: u64,
    pub log_id: LogId,
    pub size: u64,
    pub root: Digest,
    /// With the log key's signature, which is not checked here.
    pub note: String,
}

impl WitnessKey {
    pub fn new(name: &str, key: PublicKey) -> Result<Self, &'static str> {
        if !signed_note::is_key_name_valid(name) || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err("a witness's name has 1 to 255 bytes and no space or '+', such as witness.example/one");
        }
        if !key.is_usable() {
            return Err("it is not a usable Ed25519 key");
        }
        Ok(Self { name: name.to_owned(), key })
    }

    pub fn public(&self) -> PublicKey {
        self.key
    }

    /// The checkpoint's note with one more signature line. `secret` is this key's.
    pub fn cosign(&self, secret: &SigningKey, checkpoint: &Checkpoint, time: u64) -> String {
        let note = Note::from_bytes(checkpoint.note().as_bytes()).expect("a checkpoint is a note");
        let signature = secret.sign(&message(time, note.text()));
        let bytes = [&self.id().to_be_bytes()[..], &time.to_be_bytes(), &signature.0].concat();
        format!("{}{SIGNATURE_LINE}{} {}\n", checkpoint.note(), self.name, STANDARD.encode(bytes))
    }

    fn typed(&self) -> Vec<u8> {
        [&[SIGNATURE_TYPE], self.key.0.as_slice()].concat()
    }

    fn id(&self) -> u32 {
        signed_note::key_id(&self.name, &self.typed())
    }
}

impl Cosigned {
    /// One for each of these witnesses that signed the note. Other signatures are ignored, and a bad one of theirs is an error.
    pub fn from_note(note: &str, witnesses: &[WitnessKey]) -> Result<Vec<Self>, String> {
        let log_id = note.lines().next().and_then(|origin| origin.rsplit(':').next()?.parse().ok());
        let log_id = log_id.ok_or("it is not a checkpoint of a ca2ad log")?;
        let (parsed, size, root) = checkpoint::parse(note, log_id).map_err(|cause| cause.to_string())?;
        let mut cosigned = Vec::new();
        for witness in witnesses {
            match parsed.verify(&VerifierList::new(vec![Box::new(witness.clone())])) {
                Ok((verified, _)) => cosigned.extend(verified.iter().filter_map(|line| {
                    let (time, _) = split(line.signature())?;
                    Some(Self { witness: witness.key, time, log_id, size, root, note: note.to_owned() })
                })),
                Err(NoteError::UnverifiedNote) => {}
                Err(_) => return Err(format!("the cosignature of {} does not verify", quoted(&witness.name))),
            }
        }
        Ok(cosigned)
    }

    /// Reads notes that follow one another, as `cat` joins them.
    pub fn from_file(bytes: &[u8], witnesses: &[WitnessKey]) -> Result<Vec<Self>, String> {
        let text = str::from_utf8(without_bom(bytes)).map_err(|_| "it is not UTF-8")?;
        let mut lines = text.lines().zip(1..).peekable();
        let mut cosigned = Vec::new();
        while let Some((origin, number)) = lines.find(|(line, _)| !line.trim().is_empty()) {
            // The size, the root and a blank line, then the signatures.
            let mut note: Vec<_> = [origin].into_iter().chain(lines.by_ref().take(3).map(|(line, _)| line)).collect();
            while let Some((line, _)) = lines.next_if(|(line, _)| line.starts_with(SIGNATURE_LINE)) {
                note.push(line);
            }
            let read = Self::from_note(&(note.join("\n") + "\n"), witnesses);
            cosigned.extend(read.map_err(|fault| format!("the note at line {number}: {fault}"))?);
        }
        Ok(cosigned)
    }
}

fn message(time: u64, text: &[u8]) -> Vec<u8> {
    [format!("cosignature/v1\ntime {time}\n").as_bytes(), text].concat()
}

fn split(timestamped: &[u8]) -> Option<(u64, Signature)> {
    let (time, signature) = timestamped.split_first_chunk()?;
    Some((u64::from_be_bytes(*time), Signature(signature.try_into().ok()?))).filter(|(time, _)| *time <= MAX_TIME)
}

impl signed_note::Verifier for WitnessKey {
    fn name(&self) -> &str {
        &self.name
    }

    fn key_id(&self) -> u32 {
        self.id()
    }

    fn verify(&self, text: &[u8], signature: &[u8]) -> bool {
        split(signature).is_some_and(|(time, signature)| self.key.verifies(&message(time, text), &signature))
    }
}

impl fmt::Display for WitnessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:08x}+{}", self.name, self.id(), STANDARD.encode(self.typed()))
    }
}

impl FromStr for WitnessKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected a verifier key, as NAME+ID+BASE64";
        let [name, id, typed] = text.splitn(3, '+').collect::<Vec<_>>()[..] else { return Err(FORM) };
        let typed = STANDARD.decode(typed).map_err(|_| FORM)?;
        let key = typed.strip_prefix(&[SIGNATURE_TYPE]).and_then(|key| key.try_into().ok());
        let key = Self::new(name, PublicKey(key.ok_or("it is not an Ed25519 cosignature key, of type 4")?))?;
        if id.eq_ignore_ascii_case(&format!("{:08x}", key.id())) {
            Ok(key)
        } else {
            Err("its id is not that of its name and key")
        }
    }
}
