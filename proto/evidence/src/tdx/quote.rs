//! A TDX quote of version 4 or 5, and the signatures that lead from it to a root.

use std::{fmt, sync::Arc};

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use dcap_qvl::{
    INTEL_QE_VENDOR_ID,
    intel::{self, PckExtension},
    quote::{AuthDataV3, Quote as Decoded},
};
use serde::Serialize;

use super::TcbVerdict;
use crate::{
    Bits, Check, Digest, Hex, Refusal,
    claims::refuse_paravisor,
    limits,
    pki::{self, Certificate, Trust},
    refusal::ensure,
    values::Reader,
};

const ECDSA_P256: u16 = 2;
const TEE_TDX: u32 = 0x81;
/// The types of certification data: the quoting enclave's report, and within it the PCK chain.
const QE_REPORT: u16 = 6;
const PCK_CHAIN: u16 = 5;
/// Debugging, and the profiling bits, which also let the host look into the TD.
pub(super) const UNDER_DEBUG: u64 = 0x71;

pub(crate) struct Quote<'a> {
    pub claims: TdxClaims,
    pub(super) raw: &'a [u8],
    pub(super) pck: Certificate,
    pub(super) ca: Certificate,
    pub(super) root: Arc<Certificate>,
    signed: &'a [u8],
    padding: &'a [u8],
    qe_vendor: [u8; 16],
    auth: AuthDataV3,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TdxClaims {
    pub version: u16,
    pub mrtd: Hex<48>,
    pub rtmr: [Hex<48>; 4],
    pub report_data: Hex<64>,
    pub debug: bool,
    pub td_attributes: Bits,
    pub xfam: Bits,
    pub mrconfigid: Hex<48>,
    pub mrowner: Hex<48>,
    pub mrownerconfig: Hex<48>,
    /// Only in the bodies of TDX 1.5, as is `tee_tcb_svn2`.
    pub mrservicetd: Option<Hex<48>>,
    pub mrseam: Hex<48>,
    pub tee_tcb_svn: Hex<16>,
    pub tee_tcb_svn2: Option<Hex<16>>,
    /// From the quoting enclave's report and the PCK certificate: real headers leave both at zero.
    pub qe_svn: u16,
    pub pce_svn: u16,
    pub pce_id: Hex<2>,
    pub fmspc: Hex<6>,
    pub pck_ca: PckCa,
    /// What Intel's collateral says. Only an appraisal fills it in.
    pub tcb: Option<TcbVerdict>,
    #[serde(skip)]
    pub(crate) signature: [u8; 64],
}

/// Which of Intel's CAs issued the PCK certificate. Displayed as the PCS spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PckCa {
    Platform,
    Processor,
}

/// True of an SGX quote too, so that it is refused by name.
pub(crate) fn has_quote_header(raw: &[u8]) -> bool {
    raw.get(4..8) == Some(&TEE_TDX.to_le_bytes()) && raw.get(2..4) != Some(&[0, 0])
        || raw.get(12..28) == Some(&INTEL_QE_VENDOR_ID)
}

impl<'a> Quote<'a> {
    pub fn parse(raw: &'a [u8]) -> Result<Self, Refusal> {
        refuse_paravisor(raw)?;
        let (length, limit) = (raw.len(), limits::QUOTE_BYTES);
        ensure!(length <= limit, Format, format!("a quote of at most {limit} bytes"), format!("{length} bytes"));
        let malformed =
            || Check::Format.refusal("a whole TDX quote", format_args!("{length} bytes, cut short or altered"));

        let mut header = Reader(raw);
        let (version, key_type, tee) =
            (|| Some((header.u16()?, header.u16()?, header.u32()?)))().ok_or_else(malformed)?;
        ensure!(matches!(version, 4 | 5), Version, "a quote of version 4 or 5", format!("version {version}"));
        ensure!(tee == TEE_TDX, Format, "TEE type 0x81, TDX", format!("TEE type {tee:#x}"));
        ensure!(key_type == ECDSA_P256, Algorithm, "attestation key type 2, ECDSA P-256", key_type);

        let decoded = Decoded::parse(raw).map_err(|_| malformed())?;
        let (signed, rest) = raw.split_at_checked(decoded.signed_length()).ok_or_else(malformed)?;
        let padding = after_signature_data(rest).ok_or_else(malformed)?;
        let auth = decoded.auth_data.clone().into_v3();
        let [pck, ca, root] = pck_chain(&auth.certification_data.body.data).ok_or_else(|| {
            Check::Format.refusal("a PCK certificate, its CA and its root in the quote", "other certification data")
        })?;
        let platform = intel::parse_pck_extension(&pck.der)
            .map_err(|cause| Check::Format.refusal("Intel's extension in the PCK certificate", cause))?;
        let claims = claims(&decoded, &auth, &platform, &ca).ok_or_else(malformed)?;
        Ok(Self {
            claims,
            raw,
            pck,
            ca,
            root: root.into(),
            signed,
            padding,
            qe_vendor: decoded.header.qe_vendor_id,
            auth,
        })
    }

    pub fn chain(&self) -> [&Certificate; 3] {
        [&self.pck, &self.ca, &self.root]
    }

    /// Follows the signatures down from the root to the TD's report.
    pub(super) fn authenticate(&self, trust: Trust<'_>, at: u64) -> Result<(), Refusal> {
        let Self { pck, ca, root, auth, .. } = self;
        ensure!(self.qe_vendor == INTEL_QE_VENDOR_ID, QeVendor, Hex(INTEL_QE_VENDOR_ID), Hex(self.qe_vendor));
        if !trust.accepts(root) {
            return Err(pki::unpinned(root));
        }
        for (issuer, certificate) in [(&**root, ca), (ca, pck)] {
            let expected = format!("{} to be signed by {}", certificate.name, issuer.name);
            ensure!(issuer.issued(&certificate.signed), CertificateChain, expected, "no such signature");
        }
        ensure!(pck.name.ends_with("PCK Certificate"), CertificateNames, "a PCK certificate", &pck.name);
        self.chain().into_iter().try_for_each(|certificate| certificate.check_dates(at, 0))?;

        ensure!(
            pck.verifies(&ECDSA_P256_SHA256_FIXED, &auth.qe_report, &auth.qe_report_signature),
            QeReportSignature,
            "a quoting enclave's report signed by the PCK",
            "a signature that fails",
        );
        let binding = Digest::of(&[&auth.ecdsa_attestation_key, &*auth.qe_auth_data.data].concat());
        let (binding, bound) = ([binding.0, [0; 32]].concat(), &auth.qe_report[320..]);
        let expected = format!("the quoting enclave to vouch for the attestation key with {}", hex::encode(&binding));
        ensure!(bound == binding, AttestationKey, expected, hex::encode(bound));

        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, [&[0x04], &auth.ecdsa_attestation_key[..]].concat());
        let is_signed = key.verify(self.signed, &auth.ecdsa_signature).is_ok();
        ensure!(is_signed, Signature, "a quote signed by its attestation key", "a signature that fails");
        Ok(())
    }

    /// Hosts hand over a whole buffer, so zeros may follow a quote. Nothing signs them.
    pub(super) fn check_padding(&self) -> Result<(), Refusal> {
        let others = self.padding.iter().filter(|byte| **byte != 0).count();
        ensure!(others == 0, Padding, "nothing but zeros after the quote", format!("{others} other bytes"));
        Ok(())
    }
}

/// Holds each length and type to its contents, which dcap-qvl does not, so that no unsigned byte hides inside.
fn after_signature_data(rest: &[u8]) -> Option<&[u8]> {
    let mut rest = Reader(rest);
    let mut data = Reader(rest.sized()?);
    data.bytes(64 + 64)?;
    let outer_type = data.u16()?;
    let mut outer = Reader(data.sized()?);
    outer.bytes(384 + 64)?;
    let auth_length = outer.u16()?;
    outer.bytes(auth_length.into())?;
    let inner_type = outer.u16()?;
    outer.sized()?;
    ((outer_type, inner_type) == (QE_REPORT, PCK_CHAIN) && data.0.is_empty() && outer.0.is_empty()).then_some(rest.0)
}

/// Three certificates in PEM and nothing else, but for line ends and a C string's terminator.
fn pck_chain(text: &[u8]) -> Option<[Certificate; 3]> {
    let blocks: [_; 3] = pem::parse_many(text).ok()?.try_into().ok()?;
    let [pck, ca, root] = blocks.map(|block| Certificate::parse(block.contents()).ok());
    let chain = [pck?, ca?, root?];
    let is_content = |byte: &u8| !b"\r\n\0".contains(byte);
    text.iter().copied().filter(is_content).eq(pki::to_pem(&chain).bytes().filter(is_content)).then_some(chain)
}

fn claims(quote: &Decoded, auth: &AuthDataV3, platform: &PckExtension, ca: &Certificate) -> Option<TdxClaims> {
    let (body, extended) = (quote.report.as_td10()?, quote.report.as_td15());
    let td_attributes = u64::from_le_bytes(body.td_attributes);
    Some(TdxClaims {
        version: quote.header.version,
        mrtd: Hex(body.mr_td),
        rtmr: [body.rt_mr0, body.rt_mr1, body.rt_mr2, body.rt_mr3].map(Hex),
        report_data: Hex(body.report_data),
        debug: td_attributes & UNDER_DEBUG != 0,
        td_attributes: Bits(td_attributes),
        xfam: Bits(u64::from_le_bytes(body.xfam)),
        mrconfigid: Hex(body.mr_config_id),
        mrowner: Hex(body.mr_owner),
        mrownerconfig: Hex(body.mr_owner_config),
        mrservicetd: extended.map(|body| Hex(body.mr_service_td)),
        mrseam: Hex(body.mr_seam),
        tee_tcb_svn: Hex(body.tee_tcb_svn),
        tee_tcb_svn2: extended.map(|body| Hex(body.tee_tcb_svn2)),
        qe_svn: Reader(&auth.qe_report[258..]).u16()?,
        pce_svn: platform.pce_svn,
        pce_id: Hex(platform.pce_id.as_slice().try_into().ok()?),
        fmspc: Hex(platform.fmspc),
        pck_ca: if ca.name.contains("Platform") { PckCa::Platform } else { PckCa::Processor },
        tcb: None,
        signature: auth.ecdsa_signature,
    })
}

impl fmt::Display for PckCa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
