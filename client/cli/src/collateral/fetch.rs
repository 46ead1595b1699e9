//! `collateral fetch`: all that one piece of evidence needs, from the cache or its vendor.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use ca2ad_api::v1::CollateralItem;
use ca2ad_evidence::{Claims, Collateral, Digest, KeyKind, Platform, Product, SnpClaims, authenticate, decode, limits};
use ca2ad_profile::json;
use clap::Args;
use percent_encoding::percent_decode;
use serde_json::json;

use super::{
    Subject,
    cache::Cache,
    http::Http,
    sources::{Servers, Source},
};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    output::{self, Output},
    show::{self, clean},
    status, values,
};

const PRODUCTS: [Product; 3] = [Product::Milan, Product::Genoa, Product::Turin];

/// Fetch what the daemon's evidence needs from AMD or Intel, and give it to the daemon
#[derive(Args)]
pub struct Fetch {
    /// Fetch for this report or quote, such as a peer's, and not for the daemon's own
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
    /// Write the collateral to a file, and not to the daemon
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Fetch all but a VCEK again, however fresh the cache is
    #[arg(long)]
    refresh: bool,
    /// [default: $XDG_CACHE_HOME/ca2ad/collateral, or ~/.cache/ca2ad/collateral]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// How long all requests and retries may take together
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "5m")]
    timeout: Duration,
    /// The processor, for an SEV-SNP report of version 2, which does not name it
    #[arg(long, value_name = "milan|genoa", value_parser = product)]
    product: Option<Product>,
    /// Accept collateral under this root too, such as a simulator's; repeatable
    #[arg(long, value_name = "DIGEST", value_parser = values::digest)]
    test_root: Vec<Digest>,
    #[command(flatten)]
    servers: Servers,
    /// The CAs to trust for TLS, in PEM [default: Mozilla's]
    #[arg(long, value_name = "FILE", help_heading = "Servers")]
    ca_file: Option<PathBuf>,
}

impl Fetch {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let to = self.out.as_deref().map(|path| Destination::new(Some(path), PUBLIC)).transpose()?;
        let subject = match &self.evidence {
            Some(path) => read_subject(path)?,
            None => Subject::of_daemon(daemon).await?,
        };
        if to.is_none() {
            // Better to hear of an absent daemon now than after minutes of waiting for a vendor.
            status::fetch(daemon).await?;
        }
        let mut job = Job {
            options: &self,
            subject: &subject,
            http: Http::new(self.ca_file.as_deref(), self.timeout)?,
            cache: Cache::new(self.cache_dir.clone())?,
            gathered: Collateral::default(),
        };
        let gap = job.gather()?;

        // What is incomplete is handed over all the same: it may be a CRL that revokes this very guest.
        let Some(to) = to else {
            let (text, json) = super::add(daemon, &job.gathered).await?;
            return gap.map_or_else(|| out.print(text, &json), Err);
        };
        let items = job.gathered.items().into_iter();
        let items: Vec<_> = items.map(|item| CollateralItem { name: item.name, expires_at: item.expires_at }).collect();
        let document = json::parse(&job.gathered.to_bytes(), limits::COLLATERAL_BYTES)?;
        match gap {
            Some(gap) => to.write(output::pretty(&document).as_bytes()).and(Err(gap)),
            None => {
                let summary = json!({"collateral": super::to_json(&items)});
                out.document(to, &document, super::listing(&items, show::now()), &summary)
            }
        }
    }
}

struct Job<'a> {
    options: &'a Fetch,
    subject: &'a Subject,
    http: Http,
    cache: Cache,
    /// All of it has been checked.
    gathered: Collateral,
}

/// A VCEK is fixed for a chip and a TCB, and AMD gives an address about one in ten seconds.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Vcek,
    Renewable,
}

impl Job<'_> {
    /// Returns what is still wrong once everything has been fetched.
    fn gather(&mut self) -> Result<Option<Failure>> {
        let evidence = self.subject.evidence();
        let incomplete = |why| Some(Failure::new("COLLATERAL_INCOMPLETE", format_args!("{why}; the rest was kept")));
        match decode(&evidence)? {
            Claims::Tdx(quote) => {
                self.options
                    .servers
                    .intel(&quote)
                    .iter()
                    .try_for_each(|source| self.obtain(source, Kind::Renewable))?;
            }
            Claims::SevSnp(report) => match self.gather_snp(&report)? {
                Some(why) if self.options.evidence.is_none() => return Ok(incomplete(why)),
                Some(why) => {
                    output::warn(format_args!("{why}. A ca2ad peer sends it with each offer"));
                    return Ok(None);
                }
                None => {}
            },
        }
        let is_complete = self.gathered.for_evidence(&evidence).is_complete_for(&evidence);
        let why = "the collateral does not cover this evidence: an issuer is revoked, or is under another root";
        Ok(if is_complete { None } else { incomplete(why) })
    }

    /// Returns why there is no certificate for the key that signed the report, if there is none.
    fn gather_snp(&mut self, report: &SnpClaims) -> Result<Option<&'static str>> {
        let (servers, product) = (&self.options.servers, self.product(report)?);
        self.obtain(&servers.amd_chain_and_crl(product, report.signing_key), Kind::Renewable)?;
        if let Some(chain) = self.chain_with(&self.subject.collateral) {
            self.gathered.merge(chain);
        } else if report.signing_key == KeyKind::Vlek {
            return Ok(Some("a VLEK signed this report, and its certificate can only come from the host"));
        } else if report.chip_id.is_zero() {
            return Ok(Some("the host masks the chip id, so the VCEK's certificate can only come from the host"));
        } else {
            self.obtain(&servers.vcek(product, report), Kind::Vcek)?;
        }
        Ok(None)
    }

    fn product(&self, report: &SnpClaims) -> Result<Product> {
        let held = self.subject.collateral.for_evidence(&self.subject.evidence()).items();
        let is_held = |product: &Product| held.iter().any(|item| item.name.starts_with(&format!("AMD {product} ")));
        match (report.product, self.options.product) {
            (Some(named), Some(given)) if named != given => {
                Err(Failure::usage(format_args!("the report is from {named}, and --product says {given}")))
            }
            (named, given) => named.or(given).or_else(|| PRODUCTS.into_iter().find(is_held)).ok_or_else(|| {
                Failure::usage("a version 2 report does not tell Milan from Genoa; say which with --product")
            }),
        }
    }

    /// The report's chain, if `more` completes one under a trusted root.
    fn chain_with(&self, more: &Collateral) -> Option<Collateral> {
        let (evidence, mut all) = (self.subject.evidence(), self.gathered.clone());
        all.merge(more.clone());
        let chain = Collateral::from_file(&all.chain_pem(&evidence)?).ok()?;
        chain.check(&self.gathered, &self.options.test_root, show::now()).is_ok().then_some(chain)
    }

    fn obtain(&mut self, source: &Source, kind: Kind) -> Result<()> {
        let name = &source.name;
        let cached = self.cache.read(source).and_then(|read| {
            let complain = |failure: &Failure| {
                output::note(format_args!("{name}: ignoring the cached copy: {}", clean(&failure.message)));
            };
            read.and_then(|item| self.checked(source, kind, item)).inspect_err(complain).ok()
        });
        let item = match cached.filter(|_| kind == Kind::Vcek || !self.options.refresh) {
            Some(cached) if cached.half_spent_at().is_none_or(|half| show::now() < half) => {
                output::note(format_args!("{name}: cached"));
                cached
            }
            Some(ageing) => self.download(source, kind).unwrap_or_else(|failure| {
                output::warn(format_args!(
                    "using the cached {name}, which is past half its life: {}",
                    clean(&failure.message)
                ));
                ageing
            }),
            None => self.download(source, kind)?,
        };
        self.gathered.merge(item);
        Ok(())
    }

    fn download(&self, source: &Source, kind: Kind) -> Result<Collateral> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Failure::new("INVALID_COLLATERAL", cause).context(format_args!("the {} as fetched", source.name))
        };
        let mut item = Collateral::default();
        for url in &source.urls {
            output::note(format_args!("{}: fetching {}", source.name, clean(url)));
            let reply = self.http.get(url)?;
            let mut parts = vec![reply.body];
            if let Some(name) = source.chain_header {
                let chain = reply.headers.get(name).ok_or_else(|| invalid(&format!("there is no {name} header")))?;
                parts.push(percent_decode(chain.as_bytes()).collect());
            }
            for part in parts {
                item.merge(Collateral::from_file(&part).map_err(|refusal| invalid(&refusal))?);
            }
        }
        let item = self.checked(source, kind, item).map_err(|failure| invalid(&failure.message))?;
        self.cache.write(source, &item);
        Ok(item)
    }

    /// The same for the cache and the network: current, signed under a trusted root, and what was asked for.
    fn checked(&self, source: &Source, kind: Kind, item: Collateral) -> Result<Collateral> {
        let (test_roots, now) = (&self.options.test_root, show::now());
        item.check(&self.gathered, test_roots, now)?;
        if !item.items().iter().any(|one| one.name.starts_with(&source.name)) {
            return Err(Failure::new("INVALID_COLLATERAL", "it is something other than what was asked for"));
        }
        if kind == Kind::Vcek {
            let mut all = self.gathered.clone();
            all.merge(item.clone());
            authenticate(&self.subject.evidence(), &all, now)?;
        }
        Ok(item)
    }
}

fn read_subject(path: &Path) -> Result<Subject> {
    let raw = files::read(path, limits::QUOTE_BYTES)?;
    let platform = Platform::of(&raw).map_err(|refusal| Failure::from(refusal).context(files::name(path)))?;
    Ok(Subject { platform, raw, event_log: None, collateral: Collateral::default() })
}

fn product(text: &str) -> std::result::Result<Product, &'static str> {
    let is_named = |product: &Product| product.to_string().eq_ignore_ascii_case(values::trimmed(text));
    PRODUCTS[..2].iter().copied().find(is_named).ok_or("expected milan or genoa; a report from Turin shows that itself")
}
