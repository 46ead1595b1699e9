//! Seeded properties: nothing panics, and no change to what is signed goes unnoticed.

use std::sync::LazyLock;

use ca2ad_evidence::{Collateral, Evidence, Platform, Policy, appraise, authenticate, decode};
use ca2ad_sim::{snp, tdx};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use crate::fixture::{Guest, NOW, Presented, guest};

/// A report, and quotes of both versions. Each with its collateral read once.
static SOUND: LazyLock<[(Presented, Collateral); 3]> = LazyLock::new(|| {
    let newer = guest(|g: &mut tdx::Guest| (g.quote.version, g.quote.body_type) = (5, 4));
    [snp::Guest::sound().present(), tdx::Guest::sound().present(), newer.present()].map(|presented| {
        let collateral = presented.collateral();
        (presented, collateral)
    })
});

#[derive(Debug, Clone)]
enum Edit {
    Flip(Index, u8),
    /// What a hostile length field holds.
    Saturate(Index),
    Insert(Index, Vec<u8>),
    Cut(Index),
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let edit = prop_oneof![
        6 => (any::<Index>(), 1..=u8::MAX).prop_map(|(at, mask)| Edit::Flip(at, mask)),
        2 => any::<Index>().prop_map(Edit::Saturate),
        1 => (any::<Index>(), vec(any::<u8>(), 1..9)).prop_map(|(at, bytes)| Edit::Insert(at, bytes)),
        1 => any::<Index>().prop_map(Edit::Cut),
    ];
    vec(edit, 1..4)
}

fn edited(bytes: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for edit in edits {
        let length = bytes.len();
        match edit {
            Edit::Flip(at, mask) => bytes[at.index(length)] ^= mask,
            Edit::Saturate(at) => bytes.iter_mut().skip(at.index(length)).take(4).for_each(|byte| *byte = 0xff),
            Edit::Insert(at, more) => bytes.splice(at.index(length)..at.index(length), more.clone()).for_each(drop),
            Edit::Cut(at) => bytes.truncate(at.index(length).max(1)),
        }
    }
    bytes
}

/// Every entry point. Returns whether the evidence is accepted.
fn exercise(evidence: &Evidence<'_>, collateral: &Collateral, sound: &Presented, at: u64) -> bool {
    let _ = (Platform::of(evidence.raw), authenticate(evidence, collateral, at));
    let _ = (collateral.for_evidence(evidence), collateral.chain_pem(evidence));
    if let Ok(pinned) = Policy::pin(evidence, collateral, at) {
        Policy::from_file(pinned.toml.as_bytes()).unwrap();
    }
    // The evidence's own report data, so that a mismatch cannot stand in for a signature.
    let data = decode(evidence).map_or([0; 64], |claims| claims.report_data());
    appraise(evidence, collateral, &sound.policy(), &data, at).is_ok()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 192, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn altered_evidence_is_refused(which in 0..3usize, edits in edits()) {
        let (sound, collateral) = &SOUND[which];
        let raw = edited(&sound.raw, &edits);
        // The line ends of a quote's PEM are not signed.
        let content = |raw: &[u8]| raw.iter().copied().filter(|byte| !b"\r\n\0".contains(byte)).collect::<Vec<_>>();
        let is_accepted = exercise(&Evidence { raw: &raw, ..sound.evidence() }, collateral, sound, NOW);
        prop_assert!(!is_accepted || content(&raw) == content(&sound.raw));
    }

    #[test]
    fn arbitrary_bytes_are_refused(which in 0..3usize, kept in 0..700usize, rest in vec(any::<u8>(), 0..1300)) {
        let (sound, collateral) = &SOUND[which];
        let mut raw = [&sound.raw[..kept], &rest].concat();
        for length in [raw.len(), 1184] {
            raw.resize(length, 1);
            let evidence = Evidence { raw: &raw, ..sound.evidence() };
            prop_assert!(!exercise(&evidence, collateral, sound, NOW));
        }
        let _ = (Collateral::from_file(&rest), Collateral::from_peer(&rest), Collateral::from_certificate_table(&rest));
        prop_assert!(Policy::from_file(&rest).is_err());
    }

    #[test]
    fn an_altered_item_added_to_good_collateral_changes_nothing(which in 0..2usize, file: Index, edits in edits()) {
        let (sound, collateral) = &SOUND[which];
        let bundle = tdx::Guest::sound().collateral();
        let items = match sound.platform {
            Platform::SevSnp => sound.files.clone(),
            Platform::Tdx => vec![
                tdx::Guest::sound().tcb_signer.der(),
                hex::decode(bundle.pck_crl).unwrap(),
                format!(r#"{{"tcbInfo":{},"signature":"{}"}}"#, bundle.tcb_info, bundle.tcb_info_signature).into(),
            ],
        };
        if let Ok(mut merged) = Collateral::from_file(&edited(file.get::<Vec<u8>>(&items), &edits)) {
            let _ = (merged.items(), merged.check(collateral, &[sound.root], NOW));
            merged.merge(collateral.clone());
            prop_assert_eq!(&Collateral::from_bytes(&merged.to_bytes()).unwrap(), &merged);
            prop_assert!(exercise(&sound.evidence(), &merged, sound, NOW));
            merged.prune(NOW);
            prop_assert!(exercise(&sound.evidence(), &merged, sound, NOW));
        }
    }

    #[test]
    fn altered_tables_logs_and_files_never_panic(edits in edits()) {
        let (sound, collateral) = &SOUND[1];
        let log = edited(&tdx::EventLog { size: 700, ..tdx::EventLog::default() }.encode(), &edits);
        let evidence = Evidence { event_log: Some(&log), ..sound.evidence() };
        if let Err(refusal) = appraise(&evidence, collateral, &sound.policy(), &[0; 64], NOW) {
            prop_assert_eq!(refusal.check, ca2ad_evidence::Check::EventLog);
        }
        let table = snp::certificate_table(&[(snp::VCEK_GUID, &SOUND[0].0.files[0]), ([7; 16], b"x")]);
        let _ = Collateral::from_certificate_table(&[&edited(&table[..72], &edits), &table[72..]].concat());
        let _ = Collateral::from_peer(&edited(&collateral.to_bytes(), &edits));
        let pinned = Policy::pin(&sound.evidence(), collateral, NOW).unwrap();
        let _ = Policy::from_file(&edited(pinned.toml.as_bytes(), &edits)).map(|policy| policy.warnings());
    }

    #[test]
    fn evidence_holds_only_within_its_collaterals_dates(which in 0..2usize, at in prop_oneof![Just(0), Just(u64::MAX), any::<u64>(), NOW - 4_000_000..NOW + 4_000_000]) {
        let (sound, collateral) = &SOUND[which];
        let skew = if sound.platform == Platform::SevSnp { 300 } else { 0 };
        let dates = NOW - ca2ad_sim::DAY - skew..NOW + 29 * ca2ad_sim::DAY;
        prop_assert_eq!(exercise(&sound.evidence(), collateral, sound, at), dates.contains(&at));
        collateral.clone().prune(at);
    }
}
