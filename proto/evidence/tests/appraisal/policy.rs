//! Policy files: reading them, their warnings, and the ones made from evidence.

use ca2ad_evidence::{Check, Collateral, Platform, Policy, appraise};
use ca2ad_sim::{default_measurement, snp, tdx};

use crate::fixture::{Guest, NOW, Presented, expand, guest};

const SNP: &str = "[sev-snp]\nmeasurements = [{a*48}]\n";
const TDX: &str = "[tdx]\nimages = [{ mrtd = {a*48} }]\n";

fn read(text: &str) -> Result<Policy, String> {
    Policy::from_file(expand(text).as_bytes()).map_err(|fault| fault.to_string())
}

#[test]
fn upper_case_a_prefix_a_byte_order_mark_and_crlf_make_no_difference() {
    let (root, measurement) = ("ab".repeat(32), "cd".repeat(48));
    let file = |root: &str, measurement: &str| {
        format!("test_roots = ['{root}']\n[sev-snp]\nmeasurements = ['{measurement}']\n")
    };
    let typed = file(&format!("SHA256:{}", root.to_uppercase()), &format!("sha384:{}", measurement.to_uppercase()));
    let clean = read(&file(&format!("sha256:{root}"), &measurement)).unwrap();
    assert_eq!(read(&format!("\u{feff}{}", typed.replace('\n', "\r\n"))), Ok(clean));
}

#[test]
fn a_policy_that_cannot_mean_what_it_says_is_refused_with_the_cause() {
    for (text, cause) in [
        (String::new(), "needs an [sev-snp] or a [tdx] table"),
        ("[sev-snp]".into(), "at least one measurement"),
        ("[tdx]".into(), "at least one measurement"),
        ("[sev_snp]".into(), "unknown field `sev_snp`"),
        (format!("{SNP}alow_debug = true"), "line 3: unknown field `alow_debug`"),
        (format!("{SNP}test_roots = []"), "unknown field `test_roots`"),
        (format!("{SNP}guest_policy.debug = true"), "unknown field `debug`"),
        (format!("{SNP}host_data = ['abc']"), "expected 64 hex digits, found 3"),
        (format!("{SNP}host_data = []"), "host_data is empty"),
        (format!("{SNP}id_key_digest = [{{0*48}}]"), "lists zeros"),
        (format!("{SNP}vmpl = 4"), "vmpl must be"),
        (format!("{SNP}min_abi = '1'"), "2 numbers"),
        (format!("{SNP}floors = [{{ product = 'Rome', tcb = {{}} }}]"), "unknown variant `Rome`"),
        (format!("{SNP}floors = [{{ product = 'Milan', tcb = {{ fmc = 1 }} }}]"), "Milan has no fmc"),
        (format!("{SNP}floors = [{{ product = 'Milan', tcb = {{ ucode = 1 }} }}]"), "unknown field `ucode`"),
        (format!("{TDX}tcb_statuses = ['Revoked']"), "cannot allow Revoked"),
        (format!("{TDX}tcb_statuses = []"), "at least one status"),
        ("[[tdx.images]]\nrtmr1 = {a*48}".into(), "missing field `mrtd`"),
        ("[[tdx.images]]\nmrtd = {a*48}\nrtmr4 = {a*48}".into(), "unknown field `rtmr4`"),
        (format!("test_roots = ['abcd']\n{TDX}"), "64 hex digits"),
        ("[\0t\0d\0x\0]\0".into(), "not UTF-8"),
        (format!("{TDX}#{}", "x".repeat(1 << 20)), "over the limit"),
    ] {
        let fault = read(&text).unwrap_err();
        assert!(fault.contains(cause), "{cause}: {fault}");
    }
}

#[test]
fn a_policy_warns_where_it_proves_less_than_it_seems_to() {
    let snp = format!("{SNP}floors = [{{ product = 'Milan', tcb = {{ snp = 1 }} }}]\n");
    let tdx = |rtmrs| format!("[tdx]\nmin_tcb_evaluation = 1\nimages = [{{ mrtd = {{a*48}}{rtmrs} }}]\n");
    let whole = tdx(", rtmr1 = {a*48}, rtmr2 = {a*48}");
    for quiet in [&snp, &whole, &format!("{snp}min_guest_svn = 1\nauthor_key_digest = [{{a*48}}]")] {
        assert_eq!(read(quiet).unwrap().warnings(), [""; 0]);
    }
    for (text, warning) in [
        (tdx(""), "pins MRTD alone, which is the firmware and does not identify the image"),
        (tdx(", rtmr1 = {a*48}"), "pin both"),
        (whole.replace("evaluation = 1", "evaluation = 0"), "kinder"),
        (format!("{whole}allow_debug = true"), "tdx.allow_debug"),
        (format!("test_roots = ['sha256:{}']\n{whole}", "0".repeat(64)), "simulated"),
        (SNP.to_owned(), "no floors"),
        (format!("{snp}allow_debug = true"), "sev-snp.allow_debug"),
        (format!("{snp}min_guest_svn = 1"), "min_guest_svn means nothing"),
        (format!("{snp}family_id = [{{a*16}}]"), "family_id means nothing"),
        (format!("{snp}image_id = [{{a*16}}]"), "image_id means nothing"),
    ] {
        let warnings = read(&text).unwrap().warnings();
        assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{warning}: {warnings:?}");
    }
}

#[test]
fn the_baseline_admits_no_test_root() {
    for presented in [snp::Guest::sound().present(), tdx::Guest::sound().present()] {
        let baseline = Policy::baseline(presented.platform, default_measurement(), [None; 4]);
        let refusal = appraise(&presented.evidence(), &presented.collateral(), &baseline, &[0; 64], NOW).unwrap_err();
        assert_eq!(refusal.check, Check::Root);
    }
}

#[test]
fn the_manuals_example_is_a_policy() {
    let manual = include_str!("../../../../docs/appraisal.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let example = example.replace("\"<96 hex digits>\"", "{a*48}").replace("\"<the next release>\"", "{b*48}");
    assert_eq!(read(&example).unwrap().warnings(), [""; 0]);
}

#[test]
fn a_pinned_policy_admits_its_evidence_and_names_all_that_it_loosens() {
    let amd = guest(|g: &mut snp::Guest| {
        (g.report.policy, g.report.vmpl) = (0x2f_0000, 2);
        (g.report.host_data, g.report.id_key_digest, g.report.guest_svn) = ([1; 32], [2; 48], 3);
        (g.report.launch_tcb.snp, g.report.committed_tcb.snp, g.report.launch_mitigations) = (1, 1, 1);
    });
    let mut amd = amd.present();
    amd.files.pop();
    let intel = guest(|g: &mut tdx::Guest| {
        (g.quote.version, g.quote.body.td_attributes, g.quote.body.xfam) = (5, 0x8000_0000_1802_0001, 0xe_02e7);
        g.quote.body.mrowner = [1; 48];
        g.set_old_tcb();
    });
    let loose_amd = "allow_debug require_crl vmpl allow_migration_agent allow_cxl allow_uncommitted_firmware launch_tcb launch_mitigations";
    for (presented, loosened) in [
        (snp::Guest::sound().present(), ""),
        (guest(|g: &mut snp::Guest| g.report.version = 2).present(), ""),
        (snp::Guest::new(snp::Product::Turin, snp::Endorser::Vlek, NOW).present(), ""),
        (tdx::Guest::sound().present(), ""),
        (amd, loose_amd),
        (intel.present(), "allow_debug tcb_statuses allow_service_td td_attributes xfam"),
    ] {
        let pinned = Policy::pin(&presented.evidence(), &presented.collateral(), NOW).unwrap();
        let keys: Vec<_> = pinned.loosened.iter().map(|setting| setting.split(':').next().unwrap()).collect();
        assert_eq!(keys.join(" "), format!("test_roots {loosened}").trim());
        assert_eq!(pinned.toml.matches("# LOOSENED").count(), keys.len());
        assert_eq!(refusal(&presented, &pinned.toml), None, "{}", pinned.toml);
    }
}

#[test]
fn a_pinned_policy_refuses_other_images_and_older_firmware() {
    let pinned = |presented: Presented| Policy::pin(&presented.evidence(), &presented.collateral(), NOW).unwrap().toml;
    let (amd, intel) = (pinned(snp::Guest::sound().present()), pinned(tdx::Guest::sound().present()));
    let amd = |change: fn(&mut snp::Guest)| refusal(&guest(change).present(), &amd);
    let intel = |change: fn(&mut tdx::Guest)| refusal(&guest(change).present(), &intel);
    assert_eq!(amd(|g| g.report.measurement[0] ^= 1), Some(Check::Measurement));
    assert_eq!(amd(|g| g.set_tcb(snp::Tcb::old(g.product))), Some(Check::TcbFloor));
    assert_eq!(intel(|g| g.quote.body.rtmrs[2][0] ^= 1), Some(Check::Rtmr));
    assert_eq!(intel(|g| g.tcb_info.evaluation_number -= 1), Some(Check::TcbEvaluation));
}

#[test]
fn a_report_that_came_with_no_certificates_is_pinned_to_the_vendors_roots() {
    let presented = guest(|g: &mut snp::Guest| g.report.version = 2).present();
    assert_eq!(Platform::of(&presented.raw), Ok(Platform::SevSnp));
    let pinned = Policy::pin(&presented.evidence(), &Collateral::default(), NOW).unwrap();
    assert_eq!(refusal(&presented, &pinned.toml), Some(Check::Root));
}

fn refusal(presented: &Presented, policy: &str) -> Option<Check> {
    let policy = Policy::from_file(policy.as_bytes()).unwrap();
    appraise(&presented.evidence(), &presented.collateral(), &policy, &[0; 64], NOW).err().map(|refusal| refusal.check)
}
