//! `collateral`, against a loopback server that has the simulator's collateral.

use std::fs;

use ca2ad_evidence::{Collateral, Digest, Evidence, Platform, Policy, appraise};
use ca2ad_sim::{
    DAY, Key,
    snp::{self, Endorser, Product},
    tdx,
};
use ca2ad_tests::{Node, now};
use serde_json::json;

use crate::{
    Ran, Shell, assert_has, from_windows,
    vendor::{PCCS_ROOT_CRL, PCK_CRL, QE, ROOT_CRL, TCB, Vendor, ok, response},
};

/// A shell whose folder holds `evidence`, and a server for it.
struct Site {
    shell: Shell,
    vendor: Vendor,
    root: Digest,
}

impl Site {
    fn new(vendor: Vendor, evidence: &[u8], root: &[u8]) -> Self {
        let shell = Shell::offline();
        shell.write("evidence", evidence);
        Self { shell, vendor, root: Digest::of(root) }
    }

    fn tdx(vendor: Vendor, guest: &tdx::Guest) -> Self {
        vendor.publish_tdx(guest);
        Self::new(vendor, &guest.sign_quote(), &guest.root.der())
    }

    fn snp(guest: &snp::Guest) -> (Self, [String; 3]) {
        let site = Self::new(Vendor::plain(), &guest.sign_report(), &guest.ark.der());
        let paths = site.vendor.publish_snp(guest);
        (site, paths)
    }

    fn line(&self, more: &str) -> String {
        let (servers, root) = (self.vendor.flags(), self.root);
        format!("collateral fetch --evidence evidence --cache-dir cache --test-root {root} {servers}{more}")
    }

    /// Fetches what a strict appraisal accepts.
    #[track_caller]
    fn fetch(&self, more: &str) -> Ran {
        let ran = self.shell.run(&self.line(&format!(" --out -{more}")));
        assert_eq!(ran.code, Some(0), "{ran:?}");
        let (raw, collateral) =
            (fs::read(self.shell.path("evidence")).unwrap(), Collateral::from_file(&ran.bytes).unwrap());
        let evidence = Evidence { platform: Platform::of(&raw).unwrap(), raw: &raw, event_log: None };
        let pinned = Policy::pin(&evidence, &collateral, now()).unwrap();
        assert_eq!(pinned.loosened.len(), 1, "only the test root: {pinned:?}");
        let data = ca2ad_evidence::decode(&evidence).unwrap().report_data();
        let policy = Policy::from_file(pinned.toml.as_bytes()).unwrap();
        assert_eq!(appraise(&evidence, &collateral, &policy, &data, now()).unwrap().root(), self.root);
        ran
    }

    #[track_caller]
    fn fails(&self, more: &str, code: &str) -> String {
        let ran = self.shell.run(&self.line(&format!(" --out out.json --json{more}")));
        let error = &serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap()["error"];
        assert!(ran.code != Some(0) && error["code"] == code, "{ran:?}");
        assert_eq!(self.shell.path("out.json").exists(), code == "COLLATERAL_INCOMPLETE");
        error["message"].as_str().unwrap().to_owned()
    }

    fn cache(&self) -> Vec<std::path::PathBuf> {
        fs::read_dir(self.shell.path("cache")).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// A software node that trusts the test root.
    async fn node(&mut self) -> Node {
        let mut node = Node::new(json!({"a": {"caller_evidence_policy": "policy.toml"}}));
        let policy = format!("test_roots = [\"{}\"]\n[sev-snp]\nmeasurements = [\"{}\"]", self.root, "ab".repeat(48));
        fs::write(node.path("policy.toml"), policy).unwrap();
        node.start().await;
        self.shell.socket = node.socket();
        node
    }
}

fn genoa() -> snp::Guest {
    snp::Guest::new(Product::Genoa, Endorser::Vcek, now())
}

#[tokio::test]
async fn intels_collateral_comes_over_tls_and_reaches_the_daemon() {
    let (vendor, ca) = Vendor::secure();
    let mut site = Site::tdx(vendor, &tdx::Guest::new(now()));
    site.shell.write("ca.pem", from_windows(&ca));
    site.shell.write("other.pem", Vendor::secure().1);
    assert_has(&site.fails("", "FETCH_FAILED"), "--ca-file");
    assert_has(&site.fails(" --ca-file other.pem", "FETCH_FAILED"), "certificate");
    site.shell.write("junk.pem", "junk");
    site.fails(" --ca-file junk.pem", "FILE_ERROR");
    site.shell.fails(&site.line(" --ca-file ca.pem"), "DAEMON_UNREACHABLE");
    assert!(site.vendor.requests().is_empty());

    assert_has(&site.fetch(" --ca-file ca.pem").stderr, "Intel QE identity: fetching https://127.0.0.1");
    assert_eq!(site.vendor.requests(), [TCB, QE, PCK_CRL, ROOT_CRL]);
    let node = site.node().await;
    assert_eq!([true, false].map(|_| site.shell.json(&site.line(""))["changed"].take()), [true, false]);
    assert_eq!(node.status().await.collateral.len(), 7);
    assert!(site.vendor.requests().is_empty());
    let own = format!("collateral fetch --cache-dir cache {}", site.vendor.flags());
    assert_has(&site.shell.fails(&own, "ATTESTATION_UNAVAILABLE"), "software mode");
}

#[test]
fn a_pccs_serves_the_roots_crl_too() {
    let site = Site::tdx(Vendor::plain(), &tdx::Guest::new(now()));
    let Site { shell, vendor: Vendor { url, .. }, root } = &site;
    let servers = format!("--kds-url {url} --pccs-url {url}/sgx/certification/v4/");
    let line =
        format!("collateral fetch --evidence evidence --cache-dir cache --test-root {root} {servers} --out c.json");
    assert_eq!(shell.json(&line)["collateral"].as_array().unwrap().len(), 7);
    assert_eq!(site.vendor.requests(), [TCB, QE, PCK_CRL, PCCS_ROOT_CRL]);
    shell.fails(&line, "FILE_EXISTS");
}

#[test]
fn each_products_vcek_is_fetched_once() {
    for product in Product::ALL {
        let (site, paths) = Site::snp(&snp::Guest::new(product, Endorser::Vcek, now()));
        for (flags, wanted) in [("", &paths[..]), ("", &[]), (" --refresh", &paths[..2])] {
            site.fetch(flags);
            assert_eq!(site.vendor.requests(), wanted);
        }
    }
}

#[test]
fn a_version_2_report_needs_its_product() {
    let mut guest = genoa();
    guest.report.version = 2;
    let (site, _) = Site::snp(&guest);
    assert_has(&site.fails("", "USAGE"), "--product");
    site.fetch(" --product Genoa");
    assert_has(&Site::snp(&genoa()).0.fails(" --product milan", "USAGE"), "from Genoa");
}

#[test]
fn a_vlek_or_a_masked_chips_vcek_is_left_to_the_host() {
    let mut masked = genoa();
    masked.report.chip_id = [0; 64];
    for guest in [snp::Guest::new(Product::Milan, Endorser::Vlek, now()), masked] {
        let (site, paths) = Site::snp(&guest);
        let ran = site.shell.run(&site.line(" --out c.json"));
        assert!(ran.code == Some(0) && ran.stderr.contains("can only come from the host"), "{ran:?}");
        assert_eq!(site.vendor.requests(), paths[..2]);
    }
}

#[test]
fn what_is_past_half_its_life_is_fetched_again_and_serves_through_an_outage() {
    let mut guest = tdx::Guest::new(now());
    (guest.tcb_info.issue_date, guest.tcb_info.next_update) = (now() - 16 * DAY, now() + 14 * DAY);
    (guest.pck_crl.this_update, guest.pck_crl.next_update) = (now() - 14 * DAY, Some(now() + 16 * DAY));
    let site = Site::tdx(Vendor::plain(), &guest);
    site.fetch("");
    site.vendor.requests();
    site.vendor.answer(TCB, response(403, "", b""));
    assert_has(&site.fetch("").stderr, "warning: using the cached Intel TCB info");
    assert_eq!(site.vendor.requests(), [TCB]);
    assert_has(&site.fails(" --refresh", "FETCH_FAILED"), "403");
}

#[test]
fn a_cached_item_that_is_damaged_forged_expired_or_misplaced_is_fetched_again() {
    let guest = genoa();
    let (site, paths) = Site::snp(&guest);
    site.fetch("");
    let stored = |parts: &[Vec<u8>]| {
        let mut all = Collateral::default();
        parts.iter().for_each(|part| all.merge(Collateral::from_file(part).unwrap()));
        all.to_bytes()
    };
    let spoilt = |spoil: fn(&mut snp::Guest)| {
        let mut guest = guest.clone();
        spoil(&mut guest);
        guest.sign()
    };
    let forged = spoilt(|guest| guest.crl.signer = guest.ask.key.clone());
    let expired = spoilt(|guest| guest.crl.next_update = Some(now() - 3600));
    let other_chip = spoilt(|guest| guest.vek.key = Key::p384());
    for content in [
        b"{\"version\":1,\"cert".to_vec(),
        stored(&[]),
        stored(&[forged.ark, forged.ask, forged.crl]),
        stored(&[expired.ark, expired.ask, expired.crl]),
        stored(&[other_chip.ark, other_chip.ask, other_chip.vek]),
    ] {
        site.vendor.requests();
        site.cache().iter().for_each(|file| fs::write(file, &content).unwrap());
        assert_has(&site.fetch("").stderr, "ignoring the cached copy");
        assert_eq!(site.vendor.requests(), paths);
    }
    let untrusting = site.line(" --out -").replace(&site.root.to_string(), &Digest::of(b"").to_string());
    assert_has(&site.shell.run(&untrusting).stderr, "INVALID_COLLATERAL");
}

#[test]
fn a_bad_answer_is_neither_kept_nor_handed_on() {
    let mut guest = tdx::Guest::new(now());
    guest.tcb_info.signer = Key::p256();
    let site = Site::tdx(Vendor::plain(), &guest);
    assert_has(&site.fails("", "INVALID_COLLATERAL"), "collateral_signature");
    guest = tdx::Guest::new(now());
    guest.tcb_info.fmspc[5] = 1;
    site.vendor.publish_tdx(&guest);
    assert_has(&site.fails("", "INVALID_COLLATERAL"), "other than what was asked for");
    site.vendor.answer(TCB, ok("<html>"));
    assert_has(&site.fails("", "INVALID_COLLATERAL"), "no TCB-Info-Issuer-Chain header");
    site.vendor.answer(TCB, ok(vec![b' '; 2 << 20]));
    assert_has(&site.fails("", "FETCH_FAILED"), "over the limit");
    site.vendor.answer(TCB, Vec::new());
    assert_has(&site.fails(" --timeout 1s", "FETCH_FAILED"), "timeout");
    assert!(site.cache().is_empty());
}

#[test]
fn a_crl_that_revokes_the_guest_is_kept_and_the_fetch_fails() {
    let mut guest = genoa();
    guest.crl.revoked.push(guest.ask.serial);
    let (site, _) = Site::snp(&guest);
    assert_has(&site.fails("", "COLLATERAL_INCOMPLETE"), "revoked");
    let kept = Collateral::from_file(site.shell.read("out.json").as_bytes()).unwrap();
    assert!(kept.items().iter().any(|item| item.name == "AMD Genoa CRL"));
}

#[test]
fn throttling_and_outages_are_waited_out_within_the_timeout() {
    let site = Site::tdx(Vendor::plain(), &tdx::Guest::new(now()));
    site.vendor.answer_first(TCB, &[response(404, "", b""), response(503, "", b"")]);
    site.vendor.answer_first(QE, &[response(429, "Retry-After: 3\r\n", b"")]);
    let said = site.fetch("").stderr;
    for part in ["Found; trying again in 1 second", "Unavailable; trying again in 2 s", "Requests; trying again in 3 s"]
    {
        assert_has(&said, part);
    }
    assert_eq!(site.vendor.requests(), [TCB, TCB, TCB, QE, QE, PCK_CRL, ROOT_CRL]);

    for wait in ["3600", "18446744073709551615", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        site.vendor.answer(TCB, response(429, &format!("Retry-After: {wait}\r\n"), b""));
        assert_has(&site.fails(" --refresh", "FETCH_FAILED"), "past --timeout");
        assert_eq!(site.vendor.requests(), [TCB]);
    }
    site.vendor.answer(TCB, response(500, "", b""));
    assert_has(&site.fails(" --refresh --timeout 2s", "FETCH_FAILED"), "past --timeout");
    assert!(site.vendor.requests().len() <= 2);
}

#[test]
fn a_redirect_may_not_leave_https() {
    let (guest, plain, (vendor, ca)) = (tdx::Guest::new(now()), Vendor::plain(), Vendor::secure());
    plain.publish_tdx(&guest);
    let site = Site::tdx(vendor, &guest);
    site.shell.write("ca.pem", ca);
    let to = |url: &str| response(302, &format!("Location: {url}{PCCS_ROOT_CRL}\r\n"), b"");
    site.vendor.answer(ROOT_CRL, to(&plain.url));
    assert_has(&site.fails(" --ca-file ca.pem", "FETCH_FAILED"), "redirect from https");
    assert!(plain.requests().is_empty());
    site.vendor.answer(ROOT_CRL, to(&site.vendor.url));
    site.fetch(" --ca-file ca.pem");
}

#[tokio::test]
async fn added_files_are_listed_and_status_warns_before_one_expires() {
    let (mut guest, soon) = (genoa(), now() + 3600);
    guest.crl.next_update = Some(soon);
    let (mut site, _) = Site::snp(&guest);
    let _node = site.node().await;
    let shell = &site.shell;
    shell.write("crl.hex", from_windows(&hex::encode_upper(guest.crl.der())));
    shell.write("ark.pem", from_windows(&guest.ark.pem()));
    assert_has(&shell.ok("collateral list"), "none");
    shell.fails("collateral add crl.hex", "INVALID_COLLATERAL");
    assert_has(&shell.fails("collateral add ark.pem evidence", "INVALID_COLLATERAL"), "'evidence'");

    assert_has(&shell.ok("collateral add crl.hex ark.pem"), "took new collateral");
    let (listed, status) = (shell.json("collateral list"), shell.json("status"));
    assert_eq!(listed["collateral"][0], json!({"name": "AMD Genoa CRL", "expires_at": soon}));
    assert_eq!((&status["collateral"], &status["guest"]), (&listed["collateral"], &json!(null)));
    assert_has(&status["warnings"].to_string(), "AMD Genoa CRL expires at");
    for part in ["minutes)", "ARK-Genoa certificate", "warning: AMD Genoa CRL expires at", "ca2actl collateral fetch"] {
        assert_has(&shell.ok("status"), part);
    }
    shell.fails("evidence --out own", "ATTESTATION_UNAVAILABLE");
    assert!(!shell.path("own").exists());
}
