//! The guest that the options describe, and the files with which to appraise it.

use std::{
    fs,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use ca2ad_sim::{
    Key, default_measurement, sha256,
    snp::{self, Endorser, Tcb},
    tdx,
    x509::pem,
};

use crate::{options, roots::Roots};

pub enum Firmware {
    Snp { guest: Box<snp::Guest>, privlevel_floor: u32, certificate_table: Vec<u8> },
    Tdx(Box<tdx::Guest>),
}

/// A name in the simulator's folder, and what it holds.
type Files = Vec<(&'static str, Vec<u8>)>;

const EVERY_FILE: [&str; 6] =
    ["root.pem", "policy.toml", "certificates.pem", "crl.der", "collateral.json", "event-log.bin"];

impl Firmware {
    pub fn snp(options: &options::Snp, roots: &Roots) -> Result<Self> {
        let options::Snp { product, privlevel_floor, ref common, .. } = *options;
        let (endorser, leaf) = if options.vlek { (Endorser::Vlek, "amd-vlek") } else { (Endorser::Vcek, "amd-vcek") };
        let keys = snp::Keys {
            ark: roots.key("amd-ark", Key::rsa4096)?,
            ask: roots.key("amd-ask", Key::rsa4096)?,
            vek: roots.key(leaf, Key::p384)?,
        };
        let mut guest = snp::Guest::with_keys(&keys, product, endorser, now()?);
        roots.pin(&format!("amd-ark-{}", product.name().to_lowercase()), &mut guest.ark)?;
        guest.report.measurement = common.measurement.unwrap_or_else(default_measurement);
        if common.debug {
            guest.report.policy |= snp::POLICY_DEBUG;
        }
        if common.old_tcb {
            guest.set_tcb(Tcb::old(product));
        }
        let certificate_table = if options.empty_auxblob { Vec::new() } else { guest.sign().certificate_table };
        Ok(Self::Snp { guest: guest.into(), privlevel_floor, certificate_table })
    }

    pub fn tdx(options: &options::Tdx, roots: &Roots) -> Result<Self> {
        let key = |name| roots.key(name, Key::p256);
        let keys = tdx::Keys {
            root: key("intel-root")?,
            pck_ca: key("intel-pck-ca")?,
            pck: key("intel-pck")?,
            tcb_signer: key("intel-tcb-signer")?,
            attestation: Key::p256(),
        };
        let mut guest = tdx::Guest::with_keys(&keys, now()?);
        roots.pin("intel-root", &mut guest.root)?;
        guest.quote.version = options.quote_version;
        // Real quotes are followed by zeros, and a parser must expect them.
        guest.quote.padding = 70;
        guest.quote.body.mrtd = options.common.measurement.unwrap_or_else(default_measurement);
        for (number, value) in &options.rtmr {
            guest.quote.body.rtmrs[*number] = *value;
        }
        if options.common.debug {
            guest.quote.body.td_attributes |= tdx::ATTRIBUTE_DEBUG;
        }
        if options.common.old_tcb {
            guest.set_old_tcb();
        }
        Ok(Self::Tdx(guest.into()))
    }

    /// `None` on TDX, which has no levels.
    pub fn privlevel_floor(&self) -> Option<u32> {
        match self {
            Self::Snp { privlevel_floor, .. } => Some(*privlevel_floor),
            Self::Tdx(_) => None,
        }
    }

    /// An `outblob` and an `auxblob`.
    pub fn sign(&mut self, report_data: [u8; 64], privlevel: u32) -> (Vec<u8>, Vec<u8>) {
        match self {
            Self::Snp { guest, certificate_table, .. } => {
                (guest.report.report_data, guest.report.vmpl) = (report_data, privlevel);
                (guest.sign_report(), certificate_table.clone())
            }
            Self::Tdx(guest) => {
                guest.quote.body.report_data = report_data;
                (guest.sign_quote(), Vec::new())
            }
        }
    }

    pub fn write_files(&self, folder: &Path) -> Result<()> {
        let files = match self {
            Self::Snp { guest, privlevel_floor, .. } => snp_files(guest, *privlevel_floor),
            Self::Tdx(guest) => tdx_files(guest),
        };
        for name in EVERY_FILE {
            match files.iter().find(|file| file.0 == name) {
                Some((_, bytes)) => crate::replace(&folder.join(name), bytes)?,
                // An earlier run's would mislead.
                None => drop(fs::remove_file(folder.join(name))),
            }
        }
        Ok(())
    }
}

fn snp_files(guest: &snp::Guest, vmpl: u32) -> Files {
    let snp::Evidence { ark, ask, vek, crl, .. } = guest.sign();
    let Tcb { fmc, boot_loader, tee, snp, microcode } = Tcb::current(guest.product);
    let rules = format!(
        "[sev-snp]\nmeasurements = [\"{}\"]\nvmpl = {vmpl}\n\n[[sev-snp.floors]]\nproduct = \"{}\"\n\
         tcb = {{ fmc = {fmc}, boot_loader = {boot_loader}, tee = {tee}, snp = {snp}, microcode = {microcode} }}\n",
        hex::encode(guest.report.measurement),
        guest.product.name(),
    );
    let chain = [&vek, &ask, &ark].map(|der| pem("CERTIFICATE", der)).concat();
    [trust(&ark, &rules), vec![("certificates.pem", chain.into()), ("crl.der", crl)]].concat()
}

fn tdx_files(guest: &tdx::Guest) -> Files {
    let (tdx::Evidence { root, collateral, event_log, .. }, body) = (guest.sign(), &guest.quote.body);
    let mut rules = format!(
        "[tdx]\nmin_tcb_evaluation = {}\n\n[[tdx.images]]\nmrtd = \"{}\"\n",
        guest.tcb_info.evaluation_number,
        hex::encode(body.mrtd)
    );
    rules.extend((0..).zip(body.rtmrs).map(|(number, value)| format!("rtmr{number} = \"{}\"\n", hex::encode(value))));
    let mut files = trust(&root, &rules);
    files.push(("collateral.json", collateral.json().into()));
    files.extend((guest.event_log.replay() == body.rtmrs).then_some(("event-log.bin", event_log)));
    files
}

/// The policy is that of a sound guest, so that it refuses `--debug` and `--old-tcb`.
fn trust(root: &[u8], rules: &str) -> Files {
    let policy = format!(
        "# Admits a simulated guest, whose evidence proves nothing about hardware. Never use it in production.\n\
         test_roots = [\"sha256:{}\"]\n\n{rules}",
        hex::encode(sha256(root))
    );
    vec![("root.pem", pem("CERTIFICATE", root).into()), ("policy.toml", policy.into())]
}

fn now() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs())
}
