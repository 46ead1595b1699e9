//! Where AMD and Intel publish each item.

use ca2ad_evidence::{KeyKind, PckCa, Product, SnpClaims, Tcb, TdxClaims};
use clap::Args;
use ureq::http::Uri;

use crate::values;

const KDS: &str = "https://kdsintf.amd.com";
const PCS: &str = "https://api.trustedservices.intel.com";
const ROOT_CRL: &str = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der";

#[derive(Args)]
#[command(next_help_heading = "Servers")]
pub struct Servers {
    /// AMD's key distribution service, or a mirror of it
    #[arg(long, value_name = "URL", value_parser = base, default_value = KDS)]
    kds_url: String,
    /// Intel's provisioning certification service
    #[arg(long, value_name = "URL", value_parser = base, default_value = PCS)]
    pcs_url: String,
    /// The CRL of Intel's root
    #[arg(long, value_name = "URL", value_parser = url, default_value = ROOT_CRL)]
    root_crl_url: String,
    /// A PCCS, in place of both of Intel's servers
    #[arg(long, value_name = "URL", value_parser = base, conflicts_with_all = ["pcs_url", "root_crl_url"])]
    pccs_url: Option<String>,
}

/// What is fetched, checked and cached as one.
pub struct Source {
    /// How the name of the item that we are after starts.
    pub name: String,
    pub urls: Vec<String>,
    /// The response header that holds the issuers' certificates.
    pub chain_header: Option<&'static str>,
}

impl Servers {
    /// The chain is renewed with the CRL, since a CRL that revokes an ASK comes with a new ASK.
    pub fn amd_chain_and_crl(&self, product: Product, key: KeyKind) -> Source {
        let urls = ["cert_chain", "crl"].map(|item| format!("{}/{key}/v1/{product}/{item}", self.kds_url));
        Source { name: format!("AMD {product} CRL"), urls: urls.into(), chain_header: None }
    }

    pub fn vcek(&self, product: Product, report: &SnpClaims) -> Source {
        let Tcb { fmc, boot_loader, tee, snp, microcode } = report.reported_tcb;
        let fmc = if product == Product::Turin { format!("fmcSPL={fmc}&") } else { String::new() };
        let url = format!(
            "{}/vcek/v1/{product}/{}?{fmc}blSPL={boot_loader}&teeSPL={tee}&snpSPL={snp}&ucodeSPL={microcode}",
            self.kds_url,
            hex::encode(report.hardware_id()),
        );
        Source { name: format!("AMD {product} VCEK"), urls: vec![url], chain_header: None }
    }

    /// The root's CRL comes with no chain, and so goes last.
    pub fn intel(&self, quote: &TdxClaims) -> [Source; 4] {
        let TdxClaims { fmspc, pck_ca, .. } = quote;
        let base = self.pccs_url.as_ref().unwrap_or(&self.pcs_url);
        let ca_name = if *pck_ca == PckCa::Platform { "Platform" } else { "Processor" };
        let root_crl = match &self.pccs_url {
            Some(pccs) => format!("{pccs}/sgx/certification/v4/rootcacrl"),
            None => self.root_crl_url.clone(),
        };
        let source = |name, url, chain_header| Source { name, urls: vec![url], chain_header };
        [
            source(
                format!("Intel TCB info for FMSPC {fmspc}"),
                format!("{base}/tdx/certification/v4/tcb?fmspc={fmspc}"),
                Some("TCB-Info-Issuer-Chain"),
            ),
            source(
                "Intel QE identity".to_owned(),
                format!("{base}/tdx/certification/v4/qe/identity"),
                Some("SGX-Enclave-Identity-Issuer-Chain"),
            ),
            source(
                format!("Intel SGX PCK {ca_name} CA CRL"),
                format!("{base}/sgx/certification/v4/pckcrl?ca={pck_ca}&encoding=der"),
                Some("SGX-PCK-CRL-Issuer-Chain"),
            ),
            source("Intel SGX Root CA CRL".to_owned(), root_crl, None),
        ]
    }
}

fn url(text: &str) -> Result<String, &'static str> {
    let uri = values::trimmed(text).parse::<Uri>().ok();
    match uri.filter(|uri| matches!(uri.scheme_str(), Some("https" | "http"))) {
        // Progress and errors show each URL.
        Some(uri) if uri.authority().is_some_and(|host| host.as_str().contains('@')) => Err("it must hold no password"),
        Some(uri) => Ok(uri.to_string()),
        None => Err("expected a URL that starts with https:// or http://"),
    }
}

/// Intel's own tools are configured with the API's path at the end.
fn base(text: &str) -> Result<String, &'static str> {
    let url = url(text)?;
    if url.contains('?') {
        return Err("it must have no query");
    }
    let url = url.trim_end_matches('/');
    Ok(url.trim_end_matches("/sgx/certification/v4").trim_end_matches("/tdx/certification/v4").to_owned())
}
