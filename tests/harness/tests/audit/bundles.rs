//! Bundles that are damaged, cut or hostile.

use ca2ad_audit::{
    Audit, Policy,
    bundle::{Bundle, Record, Writer},
};
use ca2ad_ledger::{entry::leaf_hash, frontier::Frontier, receipt::Receipt};
use ca2ad_profile::crypto::Digest;
use ca2ad_tests::Scribe;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::World;

/// The code of what makes a bundle unreadable.
pub fn damage(bytes: &Vec<u8>) -> Option<&'static str> {
    let (bundles, policy) = ([Bundle { name: String::new(), bytes }], Policy::empty());
    let report = Audit::run(&bundles, &policy, &|_| {}).unwrap().report();
    report.bundles[0].ledger.is_none().then(|| report.findings[0].code.name()).inspect(|_| assert!(!report.verified))
}

/// The same records with good checksums, after `change` has had its way with their text.
fn with_checksums(bundle: &[u8], change: impl FnOnce(&mut Vec<String>)) -> Vec<u8> {
    let mut records: Vec<_> =
        str::from_utf8(bundle).unwrap().lines().skip(1).map(|line| line[9..].to_owned()).collect();
    change(&mut records);
    let mut checksum = crc32fast::Hasher::new();
    let lines = records.iter().map(|record| {
        checksum.update(format!("{record}\n").as_bytes());
        format!("{:08x} {record}\n", checksum.clone().finalize())
    });
    lines.fold("ca2ad-bundle 1\n".to_owned(), |text, line| text + &line).into_bytes()
}

#[test]
fn changing_adding_or_removing_any_byte_fails() {
    let mut world = World::new();
    world.query(world.ask("read"));
    let bundle = world.database.pruned(|_, kind| kind != "admission");
    assert_eq!(damage(&bundle), None);
    for at in 0..=bundle.len() {
        let (head, tail) = bundle.split_at(at);
        let mut variants = vec![[head, b" ", tail].concat(), [head, b"\n", tail].concat()];
        if let Some((byte, rest)) = tail.split_first() {
            variants.extend([
                [head, rest].concat(),
                [head, &[byte ^ 1], rest].concat(),
                [head, &[byte ^ 0x20], rest].concat(),
                head.to_vec(),
            ]);
        }
        variants.iter().for_each(|variant| assert_eq!(damage(variant), Some("BUNDLE_DAMAGED"), "at byte {at}"));
    }
}

#[test]
fn a_damaged_or_hostile_bundle_is_refused_with_the_place_and_the_cause() {
    let mut world = World::after_a_task();
    world.database.boot(|_| {});
    world.query(world.ask("read"));
    let good = world.database.bundle();
    let text = String::from_utf8(good.clone()).unwrap();
    let resealed = |change: &dyn Fn(&mut Vec<String>)| with_checksums(&good, change);
    let gap = |line: String| resealed(&|records| records[2].clone_from(&line));
    let with_leaf = |leaf: String| {
        let mut scribe = world.database.clone();
        scribe.append_bytes(leaf.into_bytes());
        scribe.bundle()
    };
    let clock = r#"{"body":{"change":"reset","mark_ms":1,"wall_ms":1},"kind":"clock","salt":"","time_ms":1,"v":1}"#;
    assert_eq!(
        damage(&with_leaf(clock.replace(r#""salt""#, r#""later":[],"salt""#))),
        None,
        "a later release may add members"
    );
    let hash = Digest::of(b"");
    let cases = [
        (Vec::new(), "the file is empty"),
        (b"{}\n".to_vec(), "line 1 (byte 0, entry 0): this is not a bundle"),
        (text.replace("bundle 1", "bundle 2").into_bytes(), "the format version is '2'"),
        (text.replace('\n', "\r\n").into_bytes(), "CRLF"),
        (good[..good.len() / 2].to_vec(), "cut short"),
        (text.replacen("refusal", "refusel", 1).into_bytes(), "entry 3): the checksum does not match"),
        ([&good[..], &good].concat(), "something follows the checkpoint"),
        (resealed(&|records| records[4] = records[4].replace("SCOPE_NOT", "SCOPE_HOT")), "one from 0 to 4 was changed"),
        (resealed(&|records| records[7] = records[7].replace("example-1", "example-2")), "one from 5 to 6 was changed"),
        (resealed(&|records| drop(records.remove(7))), "it has 6 entries, and its checkpoint signs 7"),
        (resealed(&|records| records.swap(2, 3)), "line 4 (byte"),
        (resealed(&|records| records[8] = records[8].replace("\\n7\\n", "\\n6\\n")), "no good signature"),
        (resealed(&|records| records[8] = records[8].replace("\\n7", "\\u000a7")), "not a canonical JSON string"),
        (
            resealed(&|records| records[8] = records[8].replace("\\n\"", "\\n— anyone AAAAAAAA\\n\"")),
            "more than the log key's",
        ),
        (gap(format!("gap 1 2 {hash}")), "not a whole subtree"),
        (gap(format!("gap 1 01 {hash}")), "not a whole subtree"),
        (gap(format!("gap 1 0 {hash}")), "not a whole subtree"),
        (resealed(&|records| records[1] = format!("gap 0 {} {hash}", 1u64 << 63)), "not a whole subtree"),
        (resealed(&|records| records[2] = format!("entry 1 {}", "x".repeat(3 << 20))), "over the limit"),
        (with_leaf("[".repeat(100_000)), "entry 7 (byte"),
        (with_leaf(clock.replace("clock", "\u{e9}\\u001b[2J")), "a newer release"),
        (with_leaf(clock.replace(r#""salt""#, r#""x":1,"x":2,"salt""#)), "duplicate key"),
    ];
    for (bytes, cause) in cases {
        let audited = world.auditor.audit_bytes(&[("planner", world.planner.bundle()), ("bad", bytes)]);
        let [code] = &audited.contradictions()[..] else { panic!("{cause}: {audited:?}") };
        let message = audited.instance(code)["message"].as_str().unwrap();
        assert!(message.contains(cause) && !message.contains('\x1b'), "{cause}: {message}");
        assert_eq!(audited.0["proved"]["entries"], world.planner.size(), "nothing of it counts");
    }
    let exit = world.auditor.run(&["audit", "--policy", "policy.toml", "bad"]);
    assert!(
        exit.code == Some(1) && exit.stdout.starts_with("Not verified") && exit.stdout.contains("bad: entry 7"),
        "{exit:?}"
    );
    for (path, cause) in [("absent", "No such file"), (".", "not a regular file")] {
        let exit = world.auditor.run(&["audit", "--policy", "policy.toml", path]);
        assert!(exit.code == Some(1) && exit.stderr.contains(cause), "{exit:?}");
    }
}

#[test]
fn peers_text_stays_text_in_the_terminal() {
    let mut world = World::new();
    world.query(ca2ad_tests::Ask { record_id: "\x1b[2J".to_owned(), ..world.ask("\x1b[31m\nVerified\u{202e}") });
    world.audit();
    let exit = world.auditor.run(&["audit", "--policy", "policy.toml", "researcher", "database"]);
    assert!(exit.stdout.contains(r"\u{1b}[31m\nVerified\u{202e}") && !exit.stdout.contains('\x1b'), "{exit:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_pruning_keeps_the_root_and_every_receipt_gives_the_root_before_it(shown in prop::collection::vec(prop::bool::weighted(0.2), 1..70)) {
        let mut scribe = Scribe::new("agent", &[]);
        let mut writer = Writer::new(Vec::new(), scribe.log_id).unwrap();
        scribe.drain(&mut writer);
        for (at, is_shown) in shown.iter().enumerate() {
            let before = scribe.checkpoint().root();
            let leaf = format!(r#"{{"body":{{"chain_digest":"{}"}},"kind":"uninstall","salt":"{at}","time_ms":1,"v":1}}"#, Digest::of(b""));
            scribe.append_bytes(leaf.clone().into_bytes());
            prop_assert_eq!(Receipt::verify(&scribe.receipt()).unwrap().root_before(), before);
            if *is_shown { writer.entry(leaf.as_bytes()).unwrap() } else { writer.prune(1, leaf_hash(leaf.as_bytes())) }
        }
        let bytes = writer.finish(scribe.checkpoint().note()).unwrap();
        prop_assert_eq!(damage(&bytes), None);

        let bundle = Bundle { name: String::new(), bytes: &bytes };
        let (mut reader, mut tree, mut gaps) = (bundle.reader().unwrap(), Frontier::default(), 0);
        loop {
            match reader.next_line().unwrap().record {
                Record::Entry { bytes, .. } => tree.push(leaf_hash(&bytes)),
                Record::Gap { leaves, hash } => (tree.push_subtree(leaves, hash), gaps += 1).0,
                Record::Checkpoint(_) => break,
            }
        }
        prop_assert_eq!(tree.root(), scribe.checkpoint().root());
        prop_assert!(gaps <= 7 * (1 + shown.iter().filter(|shown| **shown).count()));
    }
}
