//! The operator's folder of published documents. Heartbeats speak of this, and never of what the broker has.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use ca2ad_admin::{
    Cause,
    document::{self, Body, Document, Last, Target},
};
use ca2ad_profile::{crypto::PublicKey, json, text::quoted};
use serde::Deserialize;
use serde_json::Value;

/// A document that its own signer signed. Whether that is their administrator is for the nodes to say.
#[derive(Clone)]
pub struct Published {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub signer: PublicKey,
    document: Document,
}

#[derive(Clone)]
pub struct Outbox {
    folder: PathBuf,
    listing: Listing,
    /// Each by rising serial.
    pub series: BTreeMap<Target, Vec<Published>>,
}

type Listing = BTreeMap<PathBuf, (u64, SystemTime)>;

impl Published {
    /// It has its place in `folder`, and is not yet written there.
    pub fn new(signed: &Value, folder: &Path) -> ca2ad_admin::Result<Self> {
        let signer =
            PublicKey::deserialize(&signed["signer"]).map_err(|_| Cause::Invalid.because("it has no signer"))?;
        let document = Document::verify(signed, signer)?;
        let Body { target, serial, .. } = document.body();
        let path = folder.join(format!("{}-{serial}.json", target.to_string().replace(':', "-")));
        Ok(Self { path, bytes: json::to_bytes(signed), signer, document })
    }

    pub fn body(&self) -> &Body {
        self.document.body()
    }

    pub fn as_last(&self) -> Last {
        self.document.as_last()
    }

    /// Without that, a broker could pass this one on and drop the one before.
    pub fn check_follows(&self, previous: &Self) -> ca2ad_admin::Result<()> {
        let (Body { target, after, .. }, last) = (self.body(), previous.body().serial);
        self.document.check_rises(Some(previous.as_last()))?;
        if self.signer != previous.signer {
            return Err(
                Cause::WrongKey.because(format_args!("{} signed the last document for {target}", previous.signer))
            );
        }
        if *after != Some(last) {
            return Err(
                Cause::Skips.because(format_args!("it must be signed with --after {last}, the last for {target}"))
            );
        }
        Ok(())
    }
}

impl Outbox {
    /// Reads every `.json` file. One that is no document is an error, since it may have been meant to revoke.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let (listing, mut series) = (list(folder)?, BTreeMap::<_, Vec<_>>::new());
        for path in listing.keys() {
            let mut bytes = Vec::new();
            fs::File::open(path)?.take(document::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            let read = document::parse(&bytes).and_then(|signed| Published::new(&signed, folder));
            let published = Published { path: path.clone(), ..read.map_err(|refusal| fault(path, &refusal))? };
            series.entry(published.body().target.clone()).or_default().push(published);
        }
        series.values_mut().for_each(|series| series.sort_by_key(|published| published.body().serial));
        Ok(Self { folder: folder.to_owned(), listing, series })
    }

    pub fn check_unbroken(&self) -> io::Result<()> {
        let mut pairs = self.series.values().flat_map(|series| series.windows(2));
        pairs.try_for_each(|pair| pair[1].check_follows(&pair[0]).map_err(|refusal| fault(&pair[1].path, &refusal)))
    }

    /// Whether the folder is as it was when it was read.
    pub fn is_current(&self) -> bool {
        list(&self.folder).is_ok_and(|listing| listing == self.listing)
    }

    pub fn last(&self, target: &Target) -> Option<&Published> {
        self.series.get(target)?.last()
    }
}

fn list(folder: &Path) -> io::Result<Listing> {
    let mut listing = Listing::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            let metadata = fs::metadata(&path)?;
            listing.insert(path, (metadata.len(), metadata.modified()?));
        }
    }
    Ok(listing)
}

fn fault(path: &Path, refusal: &ca2ad_admin::Refusal) -> io::Error {
    io::Error::other(format!("{}: {refusal}", quoted(&path.file_name().unwrap_or_default().to_string_lossy())))
}
