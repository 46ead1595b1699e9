//! The fields of a quote.

use super::{Keys, SgxExtension};
use crate::{Key, default_measurement, flipped, sha256, sha384};

pub const ATTRIBUTE_DEBUG: u64 = 1;
const SEPT_VE_DISABLE: u64 = 1 << 28;
const INTEL_QE_VENDOR: [u8; 16] = 0x939a7233_f79c_4ca9_940a_0db3957f0607_u128.to_be_bytes();

#[derive(Debug, Clone)]
pub struct Quote {
    pub version: u16,
    pub key_type: u16,
    pub tee_type: u32,
    pub qe_vendor_id: [u8; 16],
    pub user_data: [u8; 20],
    /// From version 5: 2, 3 or 4. Earlier versions have the body of type 2.
    pub body_type: u16,
    pub body: Body,
    /// `(offset, mask)`: bits of the header and body that are flipped before signing.
    pub flips: Vec<(usize, u8)>,
    pub signer: Key,
    /// The key that the quote shows.
    pub attestation_key: Key,
    pub qe_report: QeReport,
    pub qe_report_signer: Key,
    pub qe_auth_data: Vec<u8>,
    /// Of the outer and the inner certification data.
    pub certification_types: [u16; 2],
    /// Zero bytes after the quote.
    pub padding: usize,
}

#[derive(Debug, Clone)]
pub struct Body {
    pub tee_tcb_svn: [u8; 16],
    pub mrseam: [u8; 48],
    pub mrsignerseam: [u8; 48],
    pub seam_attributes: u64,
    pub td_attributes: u64,
    pub xfam: u64,
    pub mrtd: [u8; 48],
    pub mrconfigid: [u8; 48],
    pub mrowner: [u8; 48],
    pub mrownerconfig: [u8; 48],
    pub rtmrs: [[u8; 48]; 4],
    pub report_data: [u8; 64],
    /// Types 3 and 4.
    pub tee_tcb_svn2: [u8; 16],
    /// Types 3 and 4.
    pub mrservicetd: [u8; 48],
    /// The rest of type 4.
    pub extended: [u8; 237],
}

/// The quoting enclave's own SGX report.
#[derive(Debug, Clone)]
pub struct QeReport {
    pub cpu_svn: [u8; 16],
    pub miscselect: u32,
    pub attributes: [u8; 16],
    pub mrenclave: [u8; 32],
    pub mrsigner: [u8; 32],
    pub product_id: u16,
    pub svn: u16,
    /// `None` binds the attestation key and the auth data, as it should.
    pub report_data: Option<[u8; 64]>,
}

impl Quote {
    pub(super) fn new(keys: &Keys, rtmrs: [[u8; 48]; 4]) -> Self {
        Self {
            version: 4,
            key_type: 2,
            tee_type: 0x81,
            qe_vendor_id: INTEL_QE_VENDOR,
            user_data: [0; 20],
            body_type: 3,
            body: Body { rtmrs, ..Body::default() },
            flips: Vec::new(),
            signer: keys.attestation.clone(),
            attestation_key: keys.attestation.clone(),
            qe_report: QeReport::default(),
            qe_report_signer: keys.pck.clone(),
            qe_auth_data: (0..32).collect(),
            certification_types: [6, 5],
            padding: 0,
        }
    }

    /// `pck_chain` is PEM, leaf first.
    pub fn sign(&self, pck_chain: &str) -> Vec<u8> {
        let (signed, key) = (self.signed_part(), self.attestation_key.point());
        let binding = sha256(&[&key[..], &self.qe_auth_data].concat());
        let qe_report = self.qe_report.bytes(binding);
        let [outer, inner] = self.certification_types.map(u16::to_le_bytes);
        let certification = [
            &qe_report[..],
            &self.qe_report_signer.sign_raw(&qe_report),
            &(self.qe_auth_data.len() as u16).to_le_bytes(),
            &self.qe_auth_data,
            &inner,
            &with_length(&[pck_chain.as_bytes(), &[0]]),
        ];
        let signature = with_length(&[&self.signer.sign_raw(&signed), &key, &outer, &with_length(&certification)]);
        [signed, signature, vec![0; self.padding]].concat()
    }

    fn signed_part(&self) -> Vec<u8> {
        let header: [&[u8]; _] = [
            &self.version.to_le_bytes(),
            &self.key_type.to_le_bytes(),
            &self.tee_type.to_le_bytes(),
            &[0; 4],
            &self.qe_vendor_id,
            &self.user_data,
        ];
        let body = match self.version {
            ..5 => self.body.bytes(2),
            _ => [&self.body_type.to_le_bytes()[..], &with_length(&[&self.body.bytes(self.body_type)])].concat(),
        };
        flipped([header.concat(), body].concat(), &self.flips)
    }
}

impl Default for Body {
    fn default() -> Self {
        let tee_tcb_svn = [8, 1, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        Self {
            tee_tcb_svn,
            mrseam: sha384(b"ca2ad-sim TDX module"),
            mrsignerseam: [0; 48],
            seam_attributes: 0,
            td_attributes: SEPT_VE_DISABLE,
            xfam: 0x6_02e7,
            mrtd: default_measurement(),
            mrconfigid: [0; 48],
            mrowner: [0; 48],
            mrownerconfig: [0; 48],
            rtmrs: [[0; 48]; 4],
            report_data: [0; 64],
            tee_tcb_svn2: tee_tcb_svn,
            mrservicetd: [0; 48],
            extended: [0; 237],
        }
    }
}

impl Body {
    fn bytes(&self, body_type: u16) -> Vec<u8> {
        let fields: [&[u8]; _] = [
            &self.tee_tcb_svn,
            &self.mrseam,
            &self.mrsignerseam,
            &self.seam_attributes.to_le_bytes(),
            &self.td_attributes.to_le_bytes(),
            &self.xfam.to_le_bytes(),
            &self.mrtd,
            &self.mrconfigid,
            &self.mrowner,
            &self.mrownerconfig,
            self.rtmrs.as_flattened(),
            &self.report_data,
            &self.tee_tcb_svn2,
            &self.mrservicetd,
            &self.extended,
        ];
        let length = match body_type {
            3 => 648,
            4 => 885,
            _ => 584,
        };
        fields.concat()[..length].to_vec()
    }
}

impl Default for QeReport {
    fn default() -> Self {
        Self {
            cpu_svn: SgxExtension::default().components,
            miscselect: 0,
            attributes: [0x15, 0, 0, 0, 0, 0, 0, 0, 0xe7, 0, 0, 0, 0, 0, 0, 0],
            mrenclave: sha256(b"ca2ad-sim quoting enclave"),
            mrsigner: sha256(b"ca2ad-sim enclave signer"),
            product_id: 2,
            svn: 6,
            report_data: None,
        }
    }
}

impl QeReport {
    fn bytes(&self, binding: [u8; 32]) -> [u8; 384] {
        let mut bytes = [0; 384];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        put(0, &self.cpu_svn);
        put(16, &self.miscselect.to_le_bytes());
        put(48, &self.attributes);
        put(64, &self.mrenclave);
        put(128, &self.mrsigner);
        put(256, &self.product_id.to_le_bytes());
        put(258, &self.svn.to_le_bytes());
        put(320, self.report_data.as_ref().map_or(&binding[..], |data| data));
        bytes
    }
}

fn with_length(parts: &[&[u8]]) -> Vec<u8> {
    let bytes = parts.concat();
    [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()
}
