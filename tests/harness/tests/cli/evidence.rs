//! `appraise` and `inspect`, on simulated evidence.

use ca2ad_sim::{default_measurement, snp, tdx, x509::pem};
use serde_json::{Value, json};

use crate::{Shell, assert_has, from_windows, text};

const NOW: u64 = 1_800_000_000;
const AMD: &str = "--cert vcek.der --cert chain.pem --crl crl.der --at-time 1800000000";
const INTEL: &str = "--collateral collateral.json --at-time 1800000000";

/// Holds `report.bin`, `quote.bin` and what vouches for them.
fn shell_with(amd: fn(&mut snp::Guest), intel: fn(&mut tdx::Guest)) -> Shell {
    let shell = Shell::offline();
    let mut guest = snp::Guest::new(snp::Product::Genoa, snp::Endorser::Vcek, NOW);
    amd(&mut guest);
    let signed = guest.sign();
    shell.write("report.bin", signed.report);
    shell.write("vcek.der", signed.vek);
    shell.write("chain.pem", from_windows(&(pem("CERTIFICATE", &signed.ask) + &pem("CERTIFICATE", &signed.ark))));
    shell.write("crl.der", signed.crl);
    shell.write("auxblob", signed.certificate_table);

    let mut guest = tdx::Guest::new(NOW);
    intel(&mut guest);
    let signed = guest.sign();
    shell.write("quote.bin", signed.quote);
    shell.write("collateral.json", signed.collateral.json());
    shell.write("ccel.bin", signed.event_log);
    shell
}

/// Also holds `snp.toml` and `tdx.toml`, which pin the two.
fn pinned_shell() -> Shell {
    let shell = shell_with(|_| (), |_| ());
    shell.write("snp.toml", shell.ok(&format!("inspect report.bin {AMD} --policy-only")));
    shell.write("tdx.toml", from_windows(&shell.ok(&format!("inspect quote.bin {INTEL} --policy-only"))));
    shell
}

fn report(rest: &str) -> String {
    format!("appraise --platform sev-snp --evidence report.bin --report-data {} {rest}", "00".repeat(64))
}

fn quote(rest: &str) -> String {
    format!("appraise --platform tdx --evidence quote.bin --report-data {} {INTEL} {rest}", "00".repeat(64))
}

/// The JSON, which must agree with the exit status.
#[track_caller]
fn verdict(shell: &Shell, line: &str) -> Value {
    let ran = shell.run(line);
    let verdict: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    assert_eq!(ran.code, verdict["verified"].as_bool().map(|verified| i32::from(!verified)), "{ran:?}");
    verdict
}

#[test]
fn the_policy_that_inspect_prints_admits_the_evidence_as_simulated() {
    let shell = pinned_shell();
    let measurement = hex::encode(default_measurement());
    for (line, key) in [
        (report(&format!("{AMD} --policy snp.toml")), "measurement"),
        (report("--cert auxblob --crl crl.der --at-time 1800000000 --policy snp.toml --json"), "measurement"),
        (
            quote(&format!("--policy tdx.toml --event-log ccel.bin --measurement {}", measurement.to_uppercase())),
            "mrtd",
        ),
    ] {
        let verdict = verdict(&shell, &line);
        assert_eq!((&verdict["verified"], &verdict["assurance"]), (&json!(true), &json!("simulated")), "{verdict}");
        assert_eq!(
            (text(&verdict["claims"][key]), &verdict["valid_until"]),
            (&*measurement, &json!(NOW + 29 * 86_400))
        );
        assert_has(text(&verdict["warnings"][0]), "test_roots admits simulated evidence");
    }
}

#[test]
fn a_refusal_exits_1_and_names_the_check() {
    let shell = pinned_shell();
    let (usual, other) = (hex::encode(default_measurement()), "ab".repeat(48));
    shell.write("lax.toml", shell.read("snp.toml").replace("[sev-snp]", "[sev-snp]\nrequire_crl = false"));
    shell.write("other.crl", tdx::Guest::new(NOW).root_crl.der());
    let lax = "--cert auxblob --at-time 1800000000 --policy lax.toml";
    assert_eq!(verdict(&shell, &report(lax))["verified"], true);
    for (line, check) in [
        (report(&format!("{AMD} --measurement {usual}")), "root"),
        (quote(&format!("--measurement {usual}")), "root"),
        (report(&format!("{lax} --crl other.crl")), "collateral_missing"),
        (report(&format!("{lax} --cert report.bin")), "collateral_format"),
        (report(&format!("{AMD} --policy tdx.toml")), "platform"),
        (report(lax).replace(" 00", " 01"), "report_data"),
        (report(lax).replace("report.bin", "quote.bin"), "padding"),
        (quote(&format!("--policy tdx.toml --measurement {other}")), "measurement"),
        (quote(&format!("--policy tdx.toml --rtmr 3={other}")), "rtmr"),
        (quote("--policy tdx.toml --event-log quote.bin"), "event_log"),
        (quote("--policy tdx.toml").replace("1800000000", "2027-06-01"), "collateral_validity"),
    ] {
        let verdict = verdict(&shell, &line);
        assert_eq!((&verdict["verified"], &verdict["refusal"]["check"]), (&json!(false), &json!(check)), "{line}");
        for part in ["check", "expected", "found"] {
            assert_has(text(&verdict["error"]["message"]), text(&verdict["refusal"][part]));
        }
    }
    assert_eq!(verdict(&shell, &report(&format!("{lax} --cert absent")))["error"]["code"], "FILE_ERROR");
    assert_has(&verdict(&shell, &quote(&format!("--measurement {usual}")))["warnings"].to_string(), "MRTD alone");
}

#[test]
fn bad_flags_and_unusable_policies_exit_2() {
    let shell = pinned_shell();
    let digest = "ab".repeat(48);
    shell.write("misspelt.toml", shell.read("tdx.toml").replace("rtmr2", "rtmr22"));
    for (line, cause) in [
        (report(AMD), "--measurement"),
        (report("--measurement abcd"), "expected 96 hex digits"),
        (report(&format!("--policy snp.toml --rtmr 0={digest}")), "are for --platform tdx"),
        (quote(&format!("--policy tdx.toml --rtmr 4={digest}")), "N is 0, 1, 2 or 3"),
        (quote(&format!("--policy tdx.toml --rtmr 1={digest} --rtmr 1={digest}")), "twice"),
        (quote("--policy misspelt.toml"), "unknown field `rtmr22`"),
        (quote("--policy absent.toml"), "cannot read 'absent.toml'"),
        (quote("--policy tdx.toml").replace("--platform tdx", "--platform sgx"), "expected sev-snp or tdx"),
    ] {
        let ran = shell.run(&line);
        assert_eq!(ran.code, Some(2), "{line}: {ran:?}");
        assert_has(&(ran.stdout + &ran.stderr), cause);
    }
}

#[test]
fn inspect_says_what_stands_behind_the_evidence() {
    let shell = shell_with(|_| (), |g| g.quote.flips.push((200, 1)));
    let bare = shell.run("inspect report.bin");
    assert!(bare.code == Some(0) && bare.stdout.starts_with("UNVERIFIED."), "{bare:?}");
    assert_has(&bare.stdout, &hex::encode(default_measurement()));
    assert_has(&bare.stderr, "the VCEK certificate for the chip 8182");
    assert!(!bare.stdout.contains("test_roots"));

    for line in [format!("inspect report.bin {AMD}"), format!("inspect quote.bin {INTEL}")] {
        assert!(shell.ok(&line).starts_with("SIMULATED."));
        let json = shell.json(&line);
        assert_eq!((&json["authentic"], &json["assurance"]), (&json!(false), &json!("simulated")));
        assert_has(text(&json["policy"]), text(&json["root"]));
    }
    let mut altered = std::fs::read(shell.path("quote.bin")).unwrap();
    altered[200] ^= 1;
    shell.write("altered.bin", altered);
    assert_eq!(shell.json(&format!("inspect altered.bin {INTEL}"))["refusal"]["check"], "signature");
}

#[test]
fn inspect_never_allows_debugging_or_a_test_root_silently() {
    let shell = shell_with(|g| g.report.policy |= snp::POLICY_DEBUG, |g| g.quote.body.td_attributes |= 1);
    for line in [format!("inspect report.bin {AMD} --policy-only"), format!("inspect quote.bin {INTEL} --policy-only")]
    {
        let ran = shell.run(&line);
        let lines: Vec<_> = ran.stdout.lines().collect();
        for key in ["allow_debug", "test_roots"] {
            let setting = lines.iter().position(|line| line.starts_with(key)).unwrap();
            assert!(lines[setting - 1].starts_with("# LOOSENED: "), "{ran:?}");
            assert_has(&ran.stderr, &format!("warning: the policy loosens {key}"));
        }
    }
}

#[test]
fn inspect_names_what_it_cannot_decode() {
    let shell = Shell::offline();
    shell.write("hcl.bin", [&b"HCLA"[..], &[0; 2596]].concat());
    shell.write("short.bin", [0; 100]);
    assert_has(
        &shell.fails("inspect hcl.bin", "ATTESTATION_FAILED"),
        "Azure paravisor guest, which is not supported yet",
    );
    assert_has(&shell.fails("inspect short.bin", "ATTESTATION_FAILED"), "100 bytes that are neither");
}
