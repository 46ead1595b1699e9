//! Guests that are run only through their gateways, and the upgrade of one's image.

use ca2ad_profile::{crypto::PublicKey, json::to_value, revocation::Statement};
use ca2ad_tests::{Administrator, Auditor, Relay, ca2ad, code, now, uid};

use super::*;

const OLD: &str = "11";
const NEW: &str = "22";

/// The simulator's arguments for the image whose measurement repeats this byte.
fn image(platform: &str, byte: &str) -> String {
    format!("{platform} --measurement {}", byte.repeat(48))
}

struct Managed {
    guest: Guest,
    relay: Relay,
}

impl Managed {
    /// Its config trusts no root and no measurement, and no local uid may administer it or install a chain.
    async fn boot(name: &str, peer: &str, simulator: &str, administrator: &Administrator) -> Self {
        let mut guest = Guest::new(name, simulator).await;
        guest.settings()["peers"][peer] = json!({"assurance": "simulated", "mutual": true});
        guest.settings()["require_caller_attestation"] = json!("simulated");
        guest.node.config["grants"] =
            json!([{"uid": uid(), "agent": name, "verbs": ["offer", "admit", "call", "secret"]}]);
        guest.node.config["attestation"]["measured"] = json!(true);
        guest.node.config["state_key"] = json!({"source": "none"});
        if guest.simulator().platform() == "sev-snp" {
            guest.node.program = Some(ca2ad().with_file_name("examples/ca2ad-with-chip"));
            guest.node.env.insert("CHIP", guest.node.path("").display().to_string());
            guest.node.config["state_key"] = json!({"source": "sev-snp", "on_change": "rotate"});
            fs::write(guest.node.path("secret"), [1; 32]).unwrap();
        }
        administrator.pin(&mut guest.node);
        guest.node.start().await;
        Self { relay: Relay::start(&guest.node).await, guest }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.guest.node.path(name), content).unwrap();
    }

    fn policy(&self) -> String {
        fs::read_to_string(self.guest.simulator().file("policy.toml")).unwrap()
    }

    fn collateral_flags(&self) -> String {
        self.guest.simulator().collateral().iter().map(|file| format!(" --collateral {}", file.display())).collect()
    }

    /// Runs a verb under the policy of the image that is running.
    async fn admin(&self, verb: &str, flags: &str) -> Value {
        self.write("own.toml", self.policy());
        self.relay.admin(format!("{verb} GUEST --policy own.toml {flags}").trim_end()).await.unwrap()
    }

    /// Signs a document for this node and delivers it to the appraised guest.
    async fn apply(&self, flags: &str) {
        let _ = fs::remove_file(self.guest.node.path("next.json"));
        let node = self.guest.node.status().await.log_id;
        self.relay.admin(&format!("sign --key admin.key --node {node} --out next.json {flags}")).await.unwrap();
        self.admin("apply", &format!("next.json{}", self.collateral_flags())).await;
    }

    /// Lets the peer run what this policy admits, as caller and as callee.
    async fn allow(&self, peer: &str, policy: &str, more: &str) {
        self.write("peer.toml", policy);
        let agent = &self.guest.agent.agent;
        self.apply(&format!("--peer-policy {agent}/{peer}=peer.toml --caller-policy {agent}=peer.toml{more}")).await;
    }

    /// Reads the identity from outside, and installs a chain for it.
    async fn enrol(&self, root: &Root) -> (PublicKey, Chain) {
        let identity = self.admin("status", "").await["agents"][0]["identity_key"].as_str().unwrap().parse().unwrap();
        let chain = root.issue(identity, &["search"]);
        self.write("chain.json", chain.to_bytes());
        self.apply("--chain chain.json").await;
        (identity, chain)
    }

    async fn calls(&self, peer: &Self) {
        call(&self.guest.agent, &peer.guest.agent, task("search", SECRET), Some(b"done")).await;
    }

    async fn secret(&self) -> ca2ad_tests::Rpc<Vec<u8>> {
        Ok(self
            .guest
            .agent
            .get_secret(GetSecretRequest { name: "model-key".into(), ..Default::default() })
            .await?
            .value)
    }
}

/// The steps of the manual's "Upgrading an image", for `a`.
async fn upgrade(platform: &str) {
    let (administrator, root) = (Administrator::generate(), Root::generate());
    let (old_image, new_image) = (image(platform, OLD), image(platform, NEW));
    let (mut a, b) = tokio::join!(
        Managed::boot("a", "b", &old_image, &administrator),
        Managed::boot("b", "a", "tdx", &administrator)
    );
    for (guest, name) in [(&a, "a"), (&b, "b")] {
        guest.apply(&format!("--roots {name}={}{}", root.public(), guest.collateral_flags())).await;
    }
    let ((old_identity, old_chain), (b_identity, _)) = (a.enrol(&root).await, b.enrol(&root).await);
    let old_policy = a.policy();
    a.allow("b", &b.policy(), &format!(" --peer-identity a/b={b_identity}")).await;
    b.allow("a", &old_policy, &format!(" --peer-identity b/a={old_identity}")).await;
    a.write("key.txt", SECRET);
    a.admin("secret", "--agent a --name model-key --file key.txt").await;
    a.calls(&b).await;
    b.calls(&a).await;
    let log_id = a.admin("status", "").await["log_id"].take();

    // 1. Peers allow both.
    let (old, new) = (OLD.repeat(48), NEW.repeat(48));
    let new_policy = old_policy.replace(&old, &new);
    let both = match new_policy.split_once("[[tdx.images]]") {
        Some((_, image)) => format!("{old_policy}\n[[tdx.images]]{image}"),
        None => old_policy.replace(&old, &format!("{old}\", \"{new}")),
    };
    b.allow("a", &both, "").await;
    b.calls(&a).await;

    // 2. The new image boots on the old disk, and its chip derives another key.
    a.guest.node.kill().await;
    a.guest.simulator.as_mut().unwrap().restart(&new_image).await;
    a.write("secret", [2; 32]);
    a.guest.node.start().await;
    a.apply(a.collateral_flags().trim_start()).await;
    a.write("old.toml", &old_policy);
    let stale =
        a.relay.admin("secret GUEST --policy old.toml --agent a --name model-key --file key.txt").await.unwrap_err();
    assert!(stale.code == "ATTESTATION_FAILED" && stale.message.contains(&new), "{stale:?}");
    assert_eq!(code(a.secret().await), "NOT_FOUND");
    assert_eq!(code(a.guest.agent.prepare(&b.guest.agent, task("search", SECRET)).await), "NO_CHAIN");

    // 3. Chains and secrets again. The settings of the old image's documents still hold.
    let (new_identity, _) = a.enrol(&root).await;
    assert_ne!(new_identity, old_identity);
    a.admin("secret", "--agent a --name model-key --file key.txt").await;
    assert_eq!(a.secret().await.unwrap(), SECRET);
    a.calls(&b).await;
    assert_eq!(code(b.guest.agent.appraise(&a.guest.agent).await), "ATTESTATION_FAILED", "b pins the old identity");

    // 4. Peers drop the old.
    b.write("revoked.json", to_value(&Statement::sign(&root.key, old_chain.leaf().digest(), now())).to_string());
    b.allow("a", &new_policy, &format!(" --peer-identity b/a={new_identity} --revocations revoked.json")).await;
    a.calls(&b).await;
    b.calls(&a).await;

    // 5. One bundle spans both images.
    let mut auditor = Auditor::new(root.public());
    for (guest, name) in [(&a, "a"), (&b, "b")] {
        let exported = guest.admin("export", &format!("--out {}", auditor.path(name).display())).await;
        assert_eq!(exported["complete"], true);
    }
    assert_eq!(a.admin("status", "").await["log_id"], log_id);
    fs::write(auditor.path("a.toml"), both).unwrap();
    fs::write(auditor.path("b.toml"), b.policy()).unwrap();
    auditor.policy["identities"] = json!({"a": [old_identity, new_identity], "b": [b_identity]});
    (auditor.policy["assurance"], auditor.policy["evidence_policies"]) =
        (json!("simulated"), json!(["a.toml", "b.toml"]));
    let audited = auditor.audit(&["a", "b"]);
    audited.assert_finds(&[], &[]);
    assert!(audited.is_verified() && audited.hops().len() == 6, "{:#}", audited.0["shown_hops"]);
    for one_alone in [&old_policy, &new_policy] {
        fs::write(auditor.path("a.toml"), one_alone).unwrap();
        auditor.audit(&["a", "b"]).assert_finds(&[], &["LOW_ASSURANCE"]);
    }

    // Whoever boots the old image again is no longer let in.
    a.guest.node.stop().await;
    a.guest.simulator.as_mut().unwrap().restart(&old_image).await;
    a.write("secret", [1; 32]);
    a.guest.node.start().await;
    a.apply(a.collateral_flags().trim_start()).await;
    a.enrol(&root).await;
    let prepared = a.guest.agent.prepare(&b.guest.agent, task("search", SECRET)).await.unwrap();
    refused(b.guest.agent.decide(Binding::Reference, &prepared.message).await.unwrap(), "ATTESTATION_FAILED", &old);
}

#[tokio::test]
async fn an_snp_guest_is_upgraded_and_one_ledger_spans_both_images() {
    upgrade("sev-snp").await;
}

#[tokio::test]
async fn a_tdx_guest_is_upgraded_and_one_ledger_spans_both_images() {
    upgrade("tdx").await;
}

#[tokio::test]
async fn a_guest_that_lacks_its_certificates_is_given_them() {
    let guest = Managed::boot("a", "b", "sev-snp --empty-auxblob", &Administrator::generate()).await;
    guest.write("own.toml", guest.policy());
    assert_eq!(code(guest.relay.admin("status GUEST --policy own.toml").await), "ATTESTATION_FAILED");
    let saved = guest.relay.admin("evidence GUEST --unattested --out report.bin").await.unwrap();
    assert_eq!(
        (&saved["platform"], fs::read(guest.guest.node.path("report.bin")).unwrap().len()),
        (&json!("sev-snp"), 1184)
    );

    guest.apply(guest.collateral_flags().trim_start()).await;
    assert_eq!(guest.admin("status", "").await["assurance"], "simulated");
}

#[tokio::test]
async fn a_quote_is_saved_with_what_came_with_it() {
    let guest = Managed::boot("a", "b", "tdx", &Administrator::generate()).await;
    guest.apply(guest.collateral_flags().trim_start()).await;
    guest.admin("evidence", "--out quote.bin --collateral-out collateral.json --event-log-out log.bin").await;
    let read = |name| fs::read(guest.guest.node.path(name)).unwrap();
    assert_eq!(read("log.bin"), fs::read(guest.guest.simulator().file("event-log.bin")).unwrap());
    let evidence =
        ca2ad_evidence::Evidence { platform: ca2ad_evidence::Platform::Tdx, raw: &read("quote.bin"), event_log: None };
    assert!(ca2ad_evidence::Collateral::from_bytes(&read("collateral.json")).unwrap().is_complete_for(&evidence));
    ca2ad_evidence::decode(&evidence).unwrap();
}
