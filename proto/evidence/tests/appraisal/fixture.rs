//! Simulated guests, what they present, and tables of cases.

use ca2ad_evidence::{Appraisal, Check, Collateral, Digest, Evidence, Platform, Policy, Refusal, appraise};
use ca2ad_sim::{default_measurement, snp, tdx};

pub const NOW: u64 = 1_800_000_000;

/// Everything that an appraisal takes.
#[derive(Clone)]
pub struct Presented {
    pub platform: Platform,
    pub raw: Vec<u8>,
    pub event_log: Option<Vec<u8>>,
    /// Files of collateral. SEV-SNP: leaf, intermediate, root and CRL. TDX: one bundle.
    pub files: Vec<Vec<u8>>,
    pub root: Digest,
    /// Lines for the platform's table. `{a*n}` stands for `n` bytes that are all `0xaa`, in quotes.
    pub rules: String,
    pub at: u64,
}

pub trait Guest: Clone {
    fn sound() -> Self;
    fn present(&self) -> Presented;
}

impl Guest for snp::Guest {
    fn sound() -> Self {
        Self::new(snp::Product::Genoa, snp::Endorser::Vcek, NOW)
    }

    fn present(&self) -> Presented {
        let snp::Evidence { report, ark, ask, vek, crl, .. } = self.sign();
        Presented::new(Platform::SevSnp, report, Digest::of(&ark), vec![vek, ask, ark, crl])
    }
}

impl Guest for tdx::Guest {
    fn sound() -> Self {
        Self::new(NOW)
    }

    fn present(&self) -> Presented {
        let tdx::Evidence { quote, root, collateral, .. } = self.sign();
        Presented::new(Platform::Tdx, quote, Digest::of(&root), vec![collateral.json().into()])
    }
}

/// A sound guest with a change.
pub fn guest<G: Guest>(change: impl FnOnce(&mut G)) -> G {
    let mut guest = G::sound();
    change(&mut guest);
    guest
}

impl Presented {
    fn new(platform: Platform, raw: Vec<u8>, root: Digest, files: Vec<Vec<u8>>) -> Self {
        Self { platform, raw, event_log: None, files, root, rules: String::new(), at: NOW }
    }

    pub fn under(self, rules: &str) -> Self {
        Self { rules: rules.to_owned(), ..self }
    }

    /// With another's collateral as well.
    pub fn with(mut self, other: &Self) -> Self {
        self.files.extend(other.files.clone());
        self
    }

    pub fn evidence(&self) -> Evidence<'_> {
        Evidence { platform: self.platform, raw: &self.raw, event_log: self.event_log.as_deref() }
    }

    pub fn collateral(&self) -> Collateral {
        self.read_files().unwrap()
    }

    /// Admits the simulator's usual measurement, unless the rules list their own.
    pub fn policy(&self) -> Policy {
        let Self { platform, root, rules, .. } = self;
        let usual = hex::encode(default_measurement());
        let table = match platform {
            _ if rules.starts_with("[tdx]") => rules.clone(),
            Platform::SevSnp if rules.contains("measurements") => format!("[sev-snp]\n{rules}"),
            Platform::SevSnp => format!("[sev-snp]\nmeasurements = ['{usual}']\n{rules}"),
            Platform::Tdx if rules.contains("images") => format!("[tdx]\n{rules}"),
            Platform::Tdx => format!("[tdx]\nimages = [{{ mrtd = '{usual}' }}]\n{rules}"),
        };
        Policy::from_file(expand(&format!("test_roots = ['{root}']\n{table}")).as_bytes()).unwrap()
    }

    pub fn appraise(&self) -> Result<Appraisal, Refusal> {
        appraise(&self.evidence(), &self.read_files()?, &self.policy(), &[0; 64], self.at)
    }

    pub fn refusal(&self) -> Option<Check> {
        self.appraise().err().map(|refusal| refusal.check)
    }

    fn read_files(&self) -> Result<Collateral, Refusal> {
        let mut collateral = Collateral::default();
        for file in &self.files {
            collateral.merge(Collateral::from_file(file)?);
        }
        Ok(collateral)
    }
}

pub fn expand(text: &str) -> String {
    let mut text = text.to_owned();
    for (digit, length) in ["0", "a", "b"].into_iter().flat_map(|digit| [16, 32, 48, 64].map(|length| (digit, length)))
    {
        text = text.replace(&format!("{{{digit}*{length}}}"), &format!("'{}'", digit.repeat(2 * length)));
    }
    text
}

/// One fault, in evidence that is accepted without it.
pub struct Case<G> {
    pub check: Check,
    line: u32,
    rules: &'static str,
    prepare: fn(&mut G),
    fault: fn(&mut G),
    tamper: fn(&mut Presented),
    excuse: Option<&'static str>,
}

/// A fault in what is signed.
#[track_caller]
pub fn case<G>(check: Check, fault: fn(&mut G)) -> Case<G> {
    let line = std::panic::Location::caller().line();
    Case { check, line, rules: "", prepare: |_| (), fault, tamper: |_| (), excuse: None }
}

/// A fault that comes after the signing.
#[track_caller]
pub fn tampered<G>(check: Check, tamper: fn(&mut Presented)) -> Case<G> {
    Case { tamper, ..case(check, |_| ()) }
}

impl<G: Guest> Case<G> {
    pub fn under(self, rules: &'static str) -> Self {
        Self { rules, ..self }
    }

    /// A change that the accepted guest has too.
    pub fn given(self, prepare: fn(&mut G)) -> Self {
        Self { prepare, ..self }
    }

    /// Rules under which the fault is accepted.
    pub fn unless(self, excuse: &'static str) -> Self {
        Self { excuse: Some(excuse), ..self }
    }

    fn run(&self) -> Result<(), String> {
        let mut guest = guest(self.prepare);
        guest.present().under(self.rules).appraise().map_err(|refusal| format!("without the fault, {refusal}"))?;
        (self.fault)(&mut guest);
        let mut presented = guest.present().under(self.rules);
        (self.tamper)(&mut presented);
        match presented.appraise() {
            Ok(_) => return Err("accepted".to_owned()),
            Err(refusal) if refusal.check != self.check => return Err(refusal.to_string()),
            Err(Refusal { expected, found, .. }) if expected.is_empty() || found.is_empty() || expected == found => {
                return Err(format!("{expected:?} and {found:?} explain nothing"));
            }
            Err(_) => (),
        }
        let excused = self.excuse.map(|excuse| presented.under(excuse).appraise()).transpose();
        excused.map(drop).map_err(|refusal| format!("although allowed, {refusal}"))
    }
}

pub fn run_all<G: Guest>(cases: &[Case<G>]) {
    let failure = |case: &Case<G>| Some(format!("{} at line {}: {}", case.check, case.line, case.run().err()?));
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
