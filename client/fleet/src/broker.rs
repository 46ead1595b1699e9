//! The connection to NATS, and the names of what we keep there.

use std::{path::Path, time::Duration};

use async_nats::{
    Client, ConnectOptions, Event, ServerAddr,
    jetstream::{
        self,
        stream::{self, DiscardPolicy},
    },
};
use ca2ad_profile::{extension::identity::LogId, text::quoted};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::{Error, Result};

/// Holds every ledger, each on its own [`subject`].
pub const STREAM: &str = "ca2ad-ledgers";
/// Holds what the administrator signs.
pub const BUCKET: &str = "ca2ad-documents";
/// How long the broker may take over one request.
pub const PATIENCE: Duration = Duration::from_secs(5);

const BUCKETS: [&str; 1] = [BUCKET];
const SUBJECT_PREFIX: &str = "ca2ad.ledger.";

/// Reconnects by itself, for ever. A request that is made meanwhile fails after [`PATIENCE`].
#[derive(Clone)]
pub struct Broker {
    pub client: Client,
    pub jetstream: jetstream::Context,
    /// The first DNS name of our certificate, with `_` for each dot. It is a node's name in its subject.
    pub user: String,
}

/// Either part may be `*`.
pub fn subject(node: &str, log_id: impl std::fmt::Display) -> String {
    format!("{SUBJECT_PREFIX}{node}.{log_id}")
}

pub fn parse_subject(subject: &str) -> Option<(&str, LogId)> {
    let (node, log_id) = subject.strip_prefix(SUBJECT_PREFIX)?.split_once('.')?;
    Some((node, log_id.parse().ok()?)).filter(|_| is_name(node))
}

fn is_name(name: &str) -> bool {
    (1..=253).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Broker {
    /// `credentials` is a folder with `ca.pem`, `cert.pem` and `key.pem`, which each reconnection reads again.
    /// A service does not wait for the first connection, and logs each that it makes or loses.
    pub async fn connect(servers: &[ServerAddr], credentials: &Path, is_service: bool) -> Result<Self> {
        let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| credentials.join(name));
        CertificateDer::from_pem_file(&ca).map_err(unusable(&ca, "a certificate"))?;
        PrivateKeyDer::from_pem_file(&key).map_err(unusable(&key, "an unencrypted private key"))?;
        let user = user_of(&cert)?;
        let mut options = ConnectOptions::new()
            .require_tls(true)
            .add_root_certificates(ca)
            .add_client_certificate(cert, key)
            // Otherwise the broker could send us to any address.
            .ignore_discovered_servers()
            .name(&user)
            .custom_inbox_prefix(format!("_INBOX.{user}"))
            .ping_interval(PATIENCE)
            .request_timeout(Some(PATIENCE))
            .event_callback(async |event| match event {
                Event::Connected => tracing::info!("connected to the broker"),
                event => tracing::warn!(event = event.to_string(), "trouble with the broker"),
            });
        if is_service {
            options = options.retry_on_initial_connect();
        }
        let client = options.connect(servers).await.map_err(Error::of_broker("connect to the broker"))?;
        let jetstream = jetstream::ContextBuilder::new().timeout(PATIENCE).build(client.clone());
        Ok(Self { client, jetstream, user })
    }

    /// Makes the stream and the bucket, or changes their number of replicas and the stream's limit.
    pub async fn set_up(&self, replicas: usize, max_bytes: Option<i64>) -> Result<()> {
        let ledgers = stream::Config {
            name: STREAM.to_owned(),
            subjects: vec![subject("*", "*")],
            num_replicas: replicas,
            max_bytes: max_bytes.unwrap_or(-1),
            // A full stream refuses what is new, which the nodes still have, and drops nothing old.
            discard: DiscardPolicy::New,
            deny_delete: true,
            deny_purge: true,
            ..Default::default()
        };
        self.jetstream.create_or_update_stream(ledgers).await.map_err(Error::of_broker("set up the stream"))?;
        // The client's own call for this cannot read the account's details as nats-server 2.9 gives them.
        for name in BUCKETS {
            let bucket = stream::Config {
                name: format!("KV_{name}"),
                subjects: vec![format!("$KV.{name}.>")],
                num_replicas: replicas,
                max_messages_per_subject: 1,
                discard: DiscardPolicy::New,
                deny_delete: true,
                deny_purge: true,
                ..Default::default()
            };
            self.jetstream.create_or_update_stream(bucket).await.map_err(Error::of_broker("set up a bucket"))?;
        }
        Ok(())
    }
}

fn user_of(path: &Path) -> Result<String> {
    let der = CertificateDer::from_pem_file(path).map_err(unusable(path, "a certificate"))?;
    let certificate = webpki::EndEntityCert::try_from(&der).map_err(unusable(path, "a certificate"))?;
    let name = certificate.valid_dns_names().next().map(|name| name.replace('.', "_")).filter(|name| is_name(name));
    name.ok_or_else(|| unusable(path, "a user's name")("it needs a DNS name among its subject alternative names"))
}

fn unusable<E: std::fmt::Display>(path: &Path, what: &str) -> impl Fn(E) -> Error {
    move |cause| Error::Credentials(format!("cannot read {what} from {}: {cause}", quoted(&path.to_string_lossy())))
}
