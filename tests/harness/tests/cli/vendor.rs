//! A loopback server in place of AMD's and Intel's.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use ca2ad_sim::{
    Algorithm, Key, snp, tdx,
    x509::{Attribute, Certificate, DIGITAL_SIGNATURE, Extension, Name, pem},
};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

pub const TCB: &str = "/tdx/certification/v4/tcb?fmspc=ca2ad0000000";
pub const QE: &str = "/tdx/certification/v4/qe/identity";
pub const PCK_CRL: &str = "/sgx/certification/v4/pckcrl?ca=platform&encoding=der";
pub const ROOT_CRL: &str = "/root.der";
pub const PCCS_ROOT_CRL: &str = "/sgx/certification/v4/rootcacrl";

pub struct Vendor {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The last answer for a path is repeated.
    answers: BTreeMap<String, VecDeque<Vec<u8>>>,
    requests: Vec<String>,
}

impl Vendor {
    pub fn plain() -> Self {
        Self::listen(None)
    }

    /// Returns its CA's certificate too.
    #[expect(deprecated, reason = "ring is the provider that ca2actl is built with")]
    pub fn secure() -> (Self, String) {
        let (name, key) = (|text| Name::new(&[(Attribute::CommonName, text)]), Key::p256());
        let ca = Certificate::root(1, name("Test CA"), &Key::p256(), Algorithm::EcdsaSha256);
        let address =
            Extension { oid: vec![2, 5, 29, 17], critical: false, value: vec![0x30, 6, 0x87, 4, 127, 0, 0, 1] };
        let leaf = Certificate {
            ca: Some(false),
            key_usage: Some(DIGITAL_SIGNATURE),
            extensions: vec![address],
            ..ca.child(2, name("Test server"), &key)
        };
        let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![leaf.der().into()], PrivateKeyDer::Pkcs8(key.to_pkcs8().into()));
        (Self::listen(Some(config.unwrap().into())), ca.pem())
    }

    fn listen(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client may well hang up on what a test sends it.
                let _ = match &tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream), &shared),
                    None => serve(stream, &shared),
                };
            }
        });
        Self { url, state }
    }

    /// Names this server for every URL, so that no test can reach a vendor.
    pub fn flags(&self) -> String {
        format!("--kds-url {0} --pcs-url {0} --root-crl-url {0}{ROOT_CRL}", self.url)
    }

    pub fn answer(&self, path: &str, response: Vec<u8>) {
        self.state.lock().unwrap().answers.insert(path.into(), [response].into());
    }

    /// Gives these answers once each, and then the usual one.
    pub fn answer_first(&self, path: &str, responses: &[Vec<u8>]) {
        let mut state = self.state.lock().unwrap();
        responses.iter().rev().for_each(|response| state.answers.get_mut(path).unwrap().push_front(response.clone()));
    }

    /// Since it was last asked.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    pub fn publish_tdx(&self, guest: &tdx::Guest) {
        let all = guest.collateral();
        // Spaced as no serialiser would, so that a signature survives only with its exact bytes.
        let signed = |member, body: &str, signer: &Key| {
            let body = body.replace(",\"", ",  \"");
            format!("{{\"{member}\":{body},\"signature\":\"{}\"}}", hex::encode(signer.sign_raw(body.as_bytes())))
        };
        let tcb = signed("tcbInfo", &all.tcb_info, &guest.tcb_info.signer).into_bytes();
        let qe = signed("enclaveIdentity", &all.qe_identity, &guest.qe_identity.signer).into_bytes();
        for (path, header, chain, body) in [
            (TCB, "TCB-Info-Issuer-Chain", all.tcb_info_issuer_chain, tcb),
            (QE, "SGX-Enclave-Identity-Issuer-Chain", all.qe_identity_issuer_chain, qe),
            (PCK_CRL, "SGX-PCK-CRL-Issuer-Chain", all.pck_crl_issuer_chain, guest.pck_crl.der()),
        ] {
            let encoded = chain.replace(' ', "%20").replace('\n', "%0A").replace('=', "%3D");
            self.answer(path, response(200, &format!("{header}: {encoded}\r\n"), &body));
        }
        self.answer(ROOT_CRL, ok(pem("X509 CRL", &guest.root_crl.der())));
        self.answer(PCCS_ROOT_CRL, ok(all.root_ca_crl));
    }

    /// Returns the paths of the chain, the CRL and the VCEK.
    pub fn publish_snp(&self, guest: &snp::Guest) -> [String; 3] {
        let (signed, tcb) = (guest.sign(), guest.report.reported_tcb);
        let kind = if guest.endorser == snp::Endorser::Vcek { "vcek" } else { "vlek" };
        let base = format!("/{kind}/v1/{}", guest.product.name());
        let levels =
            format!("blSPL={}&teeSPL={}&snpSPL={}&ucodeSPL={}", tcb.boot_loader, tcb.tee, tcb.snp, tcb.microcode);
        let vcek = match guest.product {
            snp::Product::Turin => format!("{}?fmcSPL={}&{levels}", hex::encode(&guest.report.chip_id[..8]), tcb.fmc),
            _ => format!("{}?{levels}", hex::encode(guest.report.chip_id)),
        };
        let paths = ["cert_chain", "crl", &vcek].map(|item| format!("{base}/{item}"));
        self.answer(&paths[0], ok(pem("CERTIFICATE", &signed.ask) + &pem("CERTIFICATE", &signed.ark)));
        self.answer(&paths[1], ok(signed.crl));
        self.answer(&paths[2], ok(signed.vek));
        paths
    }
}

pub fn ok(body: impl AsRef<[u8]>) -> Vec<u8> {
    response(200, "", body.as_ref())
}

pub fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// An empty answer is silence, until the client hangs up.
fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let mut state = state.lock().unwrap();
    state.requests.push(path.into());
    let answer = match state.answers.get_mut(path) {
        Some(answers) if answers.len() > 1 => answers.pop_front().unwrap(),
        Some(answers) => answers[0].clone(),
        None => response(400, "", b""),
    };
    drop(state);
    stream.get_mut().write_all(&answer).and_then(|()| stream.get_mut().flush())?;
    io::copy(&mut stream, &mut io::sink()).map(drop)
}
