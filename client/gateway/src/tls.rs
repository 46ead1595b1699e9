//! The listener's certificates.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use crate::config::{Source, Tls};

/// Reads the files. A new acceptor resumes no session of an older one, so a dropped root counts at once.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, as does the sealed channel inside")]
pub fn acceptor(tls: &Tls) -> Result<TlsAcceptor> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = match &tls.client_ca {
        Some(source) => {
            let mut roots = RootCertStore::empty();
            for root in certificates(source).with_context(|| named("client_ca", source))? {
                roots.add(root).with_context(|| named("client_ca", source))?;
            }
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            if tls.require_client_certificate { verifier } else { verifier.allow_unauthenticated() }.build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let chain = certificates(&tls.certificate).with_context(|| named("certificate", &tls.certificate))?;
    let key = key(&tls.key).with_context(|| named("key", &tls.key))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)
        .context("tls.key does not fit the first certificate of tls.certificate")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

fn certificates(source: &Source) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(source.read()?.as_bytes()).collect();
    let found = found.ok().context("its PEM is damaged")?;
    ensure!(!found.is_empty(), "it has no certificate in PEM");
    Ok(found)
}

fn key(source: &Source) -> Result<PrivateKeyDer<'static>> {
    // The library's error can quote the file.
    PrivateKeyDer::from_pem_slice(source.read()?.as_bytes()).ok().context("it has no unencrypted private key in PEM")
}

fn named(key: &str, source: &Source) -> String {
    format!("tls.{key} {source}")
}
