//! `fleet publish` and `fleet revoke`: a document goes into the outbox, and from there to the broker.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use ca2ad_admin::document::{self, Body, Target};
use ca2ad_fleet::documents::{Outbox, Published};
use ca2ad_profile::json;
use clap::Args;
use serde_json::{Value, json};

use super::BrokerArgs;
use crate::{
    failure::{Failure, Result},
    files,
    output::{self, Output},
    revocations, root, show, values,
};

/// A node that starts later needs every document, so a shorter life is worth a warning.
const SHORT_LIFE: Duration = Duration::from_secs(30 * 86_400);

/// Send a signed document to the nodes; with no file, put back whatever the broker lacks
#[derive(Args)]
pub struct Publish {
    /// What `admin sign` wrote, or - for standard input
    file: Option<PathBuf>,
    /// It takes the place of all the target's earlier documents, and so must carry what still matters of them
    #[arg(long, requires = "file")]
    replace: bool,
    #[command(flatten)]
    to: Destination,
}

/// Sign a document with these revocations as a group's next, and send it to the nodes
#[derive(Args)]
pub struct Revoke {
    /// Revocation statements or snapshots, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The administrator's key, or - for standard input
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// For every node whose config lists this group
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    group: String,
    /// How long it can be delivered
    #[arg(long, value_name = "DURATION", default_value = "10years", value_parser = values::duration)]
    lifetime: Duration,
    #[command(flatten)]
    to: Destination,
}

#[derive(Args)]
struct Destination {
    /// The folder of published documents, which `fleet heartbeat` reads too
    #[arg(long, env = "CA2AD_OUTBOX", value_name = "DIR")]
    outbox: PathBuf,
    #[command(flatten)]
    broker: BrokerArgs,
}

impl Publish {
    pub async fn run(self, out: Output) -> Result<()> {
        let Some(file) = &self.file else { return self.to.repair(out).await };
        let signed = json::parse_file(&files::read_document(file)?);
        let signed =
            signed.map_err(|error| Failure::new("INVALID_DOCUMENT", error.message).context(files::name(file)))?;
        let (_lock, outbox) = self.to.lock()?;
        self.to.publish(outbox, &signed, self.replace, out).await
    }
}

impl Revoke {
    pub async fn run(self, out: Output) -> Result<()> {
        let (key, target) = (root::read_key(&self.key)?, Target::Group(self.group));
        let mut statements = Vec::new();
        for file in &self.files {
            let (read, _) = revocations::read(&files::read_document(file)?).map_err(files::blame(file))?;
            statements.extend(read.iter().map(json::to_value));
        }
        let (_lock, outbox) = self.to.lock()?;
        let after = outbox.last(&target).map(|last| last.body().serial);
        let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (serial, now) = (now_ms.max(after.unwrap_or_default() + 1), now_ms / 1000);
        let body =
            Body { after, revocations: statements, ..Body::new(target, serial, now, now + self.lifetime.as_secs()) };
        self.to.publish(outbox, &body.sign(&key), false, out).await
    }
}

impl Destination {
    /// So that two documents cannot follow the same one.
    fn lock(&self) -> Result<(File, Outbox)> {
        let read = || {
            let lock = File::open(&self.outbox)?;
            lock.lock()?;
            Ok((lock, Outbox::read(&self.outbox)?))
        };
        read().map_err(files::fault("use the outbox", &self.outbox))
    }

    async fn publish(&self, mut outbox: Outbox, signed: &Value, replaces: bool, out: Output) -> Result<()> {
        // As a node will read it.
        let new = Published::new(&document::parse(&json::to_bytes(signed))?, &self.outbox)?;
        let Body { target, serial, expires_at, .. } = new.body().clone();
        let series = outbox.series.entry(target.clone()).or_default();
        // The same one again finishes what a failure cut short.
        let is_there = series.pop_if(|last| last.as_last() == new.as_last()).is_some();
        check_fits(&new, series, replaces)?;
        if !is_there {
            write(&new, &self.outbox).map_err(files::fault("write", &new.path))?;
        }
        // In this order, heartbeats pause meanwhile, and never leave a document out.
        for old in series.drain(..if replaces { series.len() } else { 0 }) {
            fs::remove_file(&old.path).map_err(files::fault("remove", &old.path))?;
        }
        series.push(new);

        let put = async { Ok(self.broker.connect().await?.put_documents(series, &series[series.len() - 1..]).await?) };
        put.await.map_err(|failure: Failure| failure.context("it is in the outbox, and not yet with the broker"))?;
        let text = format_args!("Published serial {serial} for {target}.");
        out.print(text, &json!({"target": target, "serial": serial, "expires_at": expires_at}))
    }

    async fn repair(&self, out: Output) -> Result<()> {
        let (_lock, outbox) = self.lock()?;
        outbox.check_unbroken().map_err(files::fault("use the outbox", &self.outbox))?;
        let (broker, mut put) = (self.broker.connect().await?, 0);
        for series in outbox.series.values() {
            put += broker.put_documents(series, series).await?;
        }
        let documents = outbox.series.values().map(Vec::len).sum::<usize>();
        let text = format_args!(
            "The broker has {}, after {}.",
            show::count(documents, "document"),
            show::count(put, "repair")
        );
        out.print(text, &json!({"documents": documents, "repairs": put}))
    }
}

fn check_fits(new: &Published, earlier: &[Published], replaces: bool) -> Result<()> {
    let (body, now) = (new.body(), show::now());
    if body.expires_at < now {
        return Err(Failure::new("DOCUMENT_EXPIRED", format_args!("it expired at {}", show::time(body.expires_at))));
    }
    match earlier.last() {
        _ if replaces && body.after.is_some() => {
            return Err(Failure::usage("--replace needs a document with no --after"));
        }
        Some(last) if !replaces || body.serial <= last.body().serial => new.check_follows(last)?,
        _ => {}
    }
    let replaced = earlier.iter().filter(|_| replaces).flat_map(|old| &old.body().revocations);
    if let dropped @ 1.. = replaced.filter(|statement| !body.revocations.contains(statement)).count() {
        let dropped = show::count(dropped, "revocation");
        output::warn(format_args!("it leaves out {dropped}, which a node that lacks them will now never get"));
    }
    if body.expires_at < now + SHORT_LIFE.as_secs() {
        let end = show::time(body.expires_at);
        output::warn(format_args!(
            "after {end}, a node that lacks it gets no later one until you publish with --replace"
        ));
    }
    Ok(())
}

fn write(published: &Published, folder: &Path) -> std::io::Result<()> {
    let draft = published.path.with_extension("new");
    let mut file = File::create(&draft)?;
    // Under a strict umask the heartbeat service could not read it, and every node would go stale.
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    file.write_all(&published.bytes)?;
    file.sync_all()?;
    fs::rename(draft, &published.path)?;
    File::open(folder)?.sync_all()
}
