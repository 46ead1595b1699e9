//! TLS, client certificates and reloading.

use std::{error::Error, fs, sync::Arc};

use bytes::Bytes;
use ca2ad_profile::crypto::Digest;
use ca2ad_tests::{Node, Signal, wait_for};
use http_body_util::Full;
use hyper::Request;
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{ClientConfig, RootCertStore, pki_types::PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use crate::{
    http::{self, Answer, JSON, V1},
    send,
    world::{Setup, World},
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Leaf(pub Certificate, KeyPair);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn issue(&self) -> Leaf {
        let key = KeyPair::generate().unwrap();
        Leaf(CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// Makes it the gateway's issuer, and the root of its clients.
    pub fn install(&self, setup: Setup, require_client_certificate: bool) {
        self.issue().write(setup.callee, "server");
        fs::write(setup.callee.path("ca.pem"), self.0.pem()).unwrap();
        setup.config["tls"] = json!({
            "certificate": "server.pem",
            "key": "server.key",
            "client_ca": "ca.pem",
            "require_client_certificate": require_client_certificate,
        });
    }
}

impl Leaf {
    pub fn write(&self, node: &Node, name: &str) {
        fs::write(node.path(&format!("{name}.pem")), self.0.pem()).unwrap();
        fs::write(node.path(&format!("{name}.key")), self.1.serialize_pem()).unwrap();
    }
}

async fn post(
    world: &World,
    trusted: &Authority,
    client: Option<&Leaf>,
    protocol: &str,
) -> Result<Answer, Box<dyn Error>> {
    let request = http::request("POST https://localhost/", &[JSON, V1], send("a", json!({})));
    exchange(world, trusted, client, protocol, request).await
}

#[expect(deprecated, reason = "the gateway uses ring too")]
pub async fn exchange(
    world: &World,
    trusted: &Authority,
    client: Option<&Leaf>,
    protocol: &str,
    request: Request<Full<Bytes>>,
) -> Result<Answer, Box<dyn Error>> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.0.der().clone())?;
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let mut config = match client {
        Some(Leaf(certificate, key)) => builder.with_client_auth_cert(
            vec![certificate.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![protocol.into()];
    let stream = TlsConnector::from(Arc::new(config)).connect("127.0.0.1".try_into()?, world.connect().await).await?;
    http::exchange(stream, protocol == "h2", request).await
}

#[tokio::test]
async fn a_verified_client_certificate_names_its_peer_over_either_protocol() {
    let authority = Authority::new();
    let (known, unknown) = (authority.issue(), authority.issue());
    let digest = Digest::of(known.0.der());
    let world = World::start_with(|setup| {
        setup.callee.config["agents"]["researcher"]["peers"] = json!({"billing": {"client_certificates": [digest]}});
        authority.install(setup, false);
    })
    .await;
    for protocol in ["h2", "http/1.1"] {
        for (client, peer) in [
            (Some(&known), json!({"name": "billing", "certificate": digest})),
            (Some(&unknown), Value::Null),
            (None, Value::Null),
        ] {
            assert!(post(&world, &authority, client, protocol).await.unwrap().json()["result"].is_object());
            let seen = world.agent.last_seen();
            let header =
                seen.headers.get("ca2a-peer").map(|value| serde_json::from_slice::<Value>(value.as_bytes()).unwrap());
            assert_eq!(
                [&seen.params["message"]["metadata"]["urn:ca2ad:a2a:v1/peer"], &header.unwrap_or_default()],
                [&peer; 2]
            );
            assert!(!seen.headers.contains_key("ca2a-caller"));
        }
        assert!(post(&world, &authority, Some(&Authority::new().issue()), protocol).await.is_err());
    }
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn sighup_brings_new_certificates_and_bad_ones_leave_the_old_in_force() {
    let (old, new) = (Authority::new(), Authority::new());
    let mut world = World::start_with(|setup| old.install(setup, true)).await;
    let (old_client, new_client) = (old.issue(), new.issue());
    assert!(post(&world, &old, None, "http/1.1").await.is_err());

    let reload = async |world: &mut World, outcome: &str| {
        world.gateway.signal(Signal::HUP);
        wait_for(outcome, async || world.gateway.stderr().contains(outcome).then_some(())).await;
    };
    fs::write(world.callee.path("server.key"), new_client.1.serialize_pem()).unwrap();
    reload(&mut world, "kept the old certificates: tls.key does not fit").await;
    post(&world, &old, Some(&old_client), "h2").await.unwrap();

    new.issue().write(&world.callee, "server");
    fs::write(world.callee.path("ca.pem"), new.0.pem()).unwrap();
    reload(&mut world, "reloaded the certificates").await;
    post(&world, &new, Some(&new_client), "h2").await.unwrap();
    assert!(post(&world, &new, Some(&old_client), "h2").await.is_err());
    assert!(post(&world, &old, Some(&new_client), "h2").await.is_err());
}
