//! Whom HTTPS trusts, and who it says we are.

use std::{path::Path, sync::Arc};

use ca2ad_profile::text::without_bom;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use crate::{
    failure::{Failure, Result},
    files,
};

const PEM_BYTES: usize = 4 << 20;

/// `client` is a certificate's file and its key's.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and what we send is public or sealed")]
pub fn config(ca_file: Option<&Path>, client: Option<(&Path, &Path)>) -> Result<TlsConfig> {
    let roots = ca_file.map(certificates).transpose()?.map_or(RootCerts::WebPki, RootCerts::from);
    let client = client.map(|(chain, key)| client_certificate(chain, key)).transpose()?;
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots).client_cert(client).build())
}

fn client_certificate(chain: &Path, key_file: &Path) -> Result<ClientCert> {
    let key = PrivateKey::from_pem(without_bom(&files::read(key_file, PEM_BYTES)?));
    let key = key.map_err(|_| unusable(key_file, "an unencrypted private key"))?;
    Ok(ClientCert::new_with_certs(&certificates(chain)?, key))
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    let mut found = Vec::new();
    for item in parse_pem(without_bom(&files::read(path, PEM_BYTES)?)) {
        if let PemItem::Certificate(certificate) = item.map_err(|_| unusable(path, "certificates"))? {
            found.push(certificate);
        }
    }
    if found.is_empty() { Err(unusable(path, "certificates")) } else { Ok(found) }
}

fn unusable(path: &Path, expected: &str) -> Failure {
    Failure::new("FILE_ERROR", format_args!("{} is not {expected} in PEM", files::name(path)))
}
