//! SEV-SNP reports, TDX quotes, event logs and collateral, under the simulator's roots.

use std::sync::LazyLock;

use ca2ad_evidence::{Assurance, Collateral, Digest, Evidence, Hex, Platform, Policy, appraise, decode};
use ca2ad_profile::json;
use ca2ad_sim::{Key, default_measurement, snp, tdx};
use ca2ad_tsm::Provider;

use crate::{Case, NOW, Printable, assert_printable, byte_seeds, parse, text};

pub const CASES: &[Case] = &[
    Case { letter: b'u', read: unsigned, seeds: || vec![SNP.guest.sign_report(), TDX.guest.sign_quote()] },
    Case { letter: b's', read: report, seeds: || byte_seeds(&[&SNP.guest.sign_report()[..SIGNED_REPORT_BYTES]]) },
    Case { letter: b'q', read: quote, seeds: || [4, 5].map(|version| signed_part(&of_version(version))).into() },
    Case { letter: b'l', read: event_log, seeds: || vec![tdx::EventLog { size: 900, ..Default::default() }.encode()] },
    Case {
        letter: b'd',
        read: document,
        seeds: || byte_seeds(&[TDX.guest.tcb_info.json(), TDX.guest.qe_identity.json()]),
    },
    Case { letter: b'c', read: collateral, seeds: collateral_seeds },
];

const SIGNED_REPORT_BYTES: usize = 0x2a0;

struct Machine<G> {
    guest: G,
    collateral: Collateral,
    policy: Policy,
}

static SNP: LazyLock<Machine<snp::Guest>> = LazyLock::new(|| {
    let keys = snp::Keys { ark: Key::rsa2048(), ask: Key::rsa2048(), vek: Key::p384() };
    let guest = snp::Guest::with_keys(&keys, snp::Product::Genoa, snp::Endorser::Vcek, NOW);
    let signed = guest.sign();
    let mut collateral = Collateral::from_certificate_table(&signed.certificate_table).unwrap();
    collateral.merge(Collateral::from_file(&signed.crl).unwrap());
    let table = format!("[sev-snp]\nmeasurements = ['{}']", Hex(default_measurement()));
    Machine { guest, collateral, policy: policy(&signed.ark, &table) }
});

static TDX: LazyLock<Machine<tdx::Guest>> = LazyLock::new(|| {
    let guest = tdx::Guest::new(NOW);
    let collateral = Collateral::from_file(guest.collateral().json().as_bytes()).unwrap();
    let table = format!("[[tdx.images]]\nmrtd = '{}'", Hex(default_measurement()));
    Machine { policy: policy(&guest.root.der(), &table), guest, collateral }
});

fn policy(root: &[u8], table: &str) -> Policy {
    Policy::from_file(format!("test_roots = ['{}']\n{table}", Digest::of(root)).as_bytes()).unwrap()
}

fn judge(evidence: &Evidence<'_>, collateral: &Collateral, policy: &Policy) -> Option<()> {
    let appraisal = appraise(evidence, collateral, policy, &[0; 64], NOW).or_printable()?;
    let claims = appraisal.claims();
    assert_eq!((appraisal.assurance(), claims.measurement()), (Assurance::Simulated, default_measurement()));
    assert!(!claims.is_debug() && appraisal.valid_until() >= NOW);
    Some(())
}

/// Any bytes. The daemon's own look at a report must find the data where the appraiser does.
fn unsigned(raw: &[u8]) -> Option<()> {
    let platform = Platform::of(raw).or_printable()?;
    let evidence = Evidence { platform, raw, event_log: None };
    let claims = decode(&evidence).or_printable()?;
    let provider = if platform == Platform::SevSnp { Provider::SevGuest } else { Provider::TdxGuest };
    assert_eq!(provider.check_evidence(raw, &claims.report_data()), Ok(()));
    assert!(parse(&json::to_bytes(&claims)).is_some());
    let pinned = Policy::pin(&evidence, &Collateral::default(), NOW).unwrap();
    Policy::from_file(pinned.toml.as_bytes()).or_printable();
    Some(())
}

/// The part of a report that the chip signs. Whatever passes must also pass the policy that is pinned from it.
fn report(signed: &[u8]) -> Option<()> {
    let mut raw = signed.to_vec();
    raw.resize(SIGNED_REPORT_BYTES, 0);
    for half in SNP.guest.report_signer.sign_raw(&raw).chunks(48) {
        raw.extend(half.iter().rev().chain(&[0; 24]));
    }
    raw.resize(1184, 0);
    let evidence = Evidence { platform: Platform::SevSnp, raw: &raw, event_log: None };
    judge(&evidence, &SNP.collateral, &SNP.policy)?;
    assert_eq!((&raw[0x50..0x90], &raw[0x90..0xc0]), (&[0; 64][..], &default_measurement()[..]));
    let pinned = Policy::from_file(Policy::pin(&evidence, &SNP.collateral, NOW).unwrap().toml.as_bytes()).unwrap();
    appraise(&evidence, &SNP.collateral, &pinned, &[0; 64], NOW).unwrap();
    Some(())
}

fn of_version(version: u16) -> tdx::Quote {
    tdx::Quote { version, body_type: 3, ..TDX.guest.quote.clone() }
}

fn signed_part(quote: &tdx::Quote) -> Vec<u8> {
    quote.sign("")[..if quote.version == 5 { 48 + 6 + 648 } else { 48 + 584 }].to_vec()
}

/// The part of a quote that the attestation key signs.
fn quote(signed: &[u8]) -> Option<()> {
    static CHAIN: LazyLock<String> = LazyLock::new(|| TDX.guest.pck_chain());
    let mut quote = of_version(if signed.first() == Some(&5) { 5 } else { 4 });
    quote.flips = signed_part(&quote).iter().zip(signed).map(|(sound, wanted)| sound ^ wanted).enumerate().collect();
    judge(
        &Evidence { platform: Platform::Tdx, raw: &quote.sign(&CHAIN), event_log: None },
        &TDX.collateral,
        &TDX.policy,
    )
}

static QUOTE: LazyLock<Vec<u8>> = LazyLock::new(|| TDX.guest.sign_quote());

fn event_log(log: &[u8]) -> Option<()> {
    judge(&Evidence { platform: Platform::Tdx, raw: &QUOTE, event_log: Some(log) }, &TDX.collateral, &TDX.policy)
}

/// A TCB info or a QE identity, which gets signed.
fn document(bytes: &[u8]) -> Option<()> {
    static FILES: LazyLock<tdx::Collateral> = LazyLock::new(|| TDX.guest.collateral());
    let (body, mut files) = (text(bytes)?.to_owned(), FILES.clone());
    let signature = hex::encode(TDX.guest.tcb_info.signer.sign_raw(bytes));
    if parse(bytes)?["id"] == "TDX" {
        (files.tcb_info, files.tcb_info_signature) = (body, signature);
    } else {
        (files.qe_identity, files.qe_identity_signature) = (body, signature);
    }
    let collateral = Collateral::from_file(files.json().as_bytes()).or_printable()?;
    judge(&Evidence { platform: Platform::Tdx, raw: &QUOTE, event_log: None }, &collateral, &TDX.policy)
}

/// A file in any of the formats, or what comes with an offer.
fn collateral(bytes: &[u8]) -> Option<()> {
    let from_peer = Collateral::from_peer(bytes).or_printable();
    let mut collateral = Collateral::from_file(bytes).or_printable().or(from_peer)?;
    assert_eq!(Collateral::from_bytes(&collateral.to_bytes()).as_ref(), Ok(&collateral));
    collateral.items().iter().for_each(|item| assert_printable(&format!("the {}", item.name)));
    let is_trusted = collateral.check(&Collateral::default(), &[], NOW).or_printable().is_some();
    assert!(!is_trusted || collateral.is_empty(), "collateral passed under no root");
    collateral.prune(NOW);
    Some(())
}

fn collateral_seeds() -> Vec<Vec<u8>> {
    let (snp, files) = (SNP.guest.sign(), TDX.guest.collateral());
    let reply = format!(r#"{{"tcbInfo":{},"signature":"{}"}}"#, files.tcb_info, files.tcb_info_signature);
    let texts = [files.json(), reply, files.pck_crl, files.pck_crl_issuer_chain].map(String::into_bytes);
    [snp.vek, snp.crl, snp.certificate_table, TDX.collateral.to_bytes()].into_iter().chain(texts).collect()
}
