//! The fields of an attestation report.

use super::{Endorser, Product};
use crate::{default_measurement, flipped};

pub const POLICY_DEBUG: u64 = 1 << 19;

#[derive(Debug, Clone)]
pub struct Report {
    /// Version 2 leaves out `cpuid`, and versions before 5 the mitigation vectors.
    pub version: u32,
    pub guest_svn: u32,
    pub policy: u64,
    pub family_id: [u8; 16],
    pub image_id: [u8; 16],
    pub vmpl: u32,
    pub signature_algorithm: u32,
    pub current_tcb: Tcb,
    pub platform_info: u64,
    /// Bit 0: there is an author key. Bit 1: the chip key is masked. Bits 4:2: 0 VCEK, 1 VLEK, 7 none.
    pub key_info: u32,
    pub report_data: [u8; 64],
    pub measurement: [u8; 48],
    pub host_data: [u8; 32],
    pub id_key_digest: [u8; 48],
    pub author_key_digest: [u8; 48],
    pub report_id: [u8; 32],
    pub report_id_ma: [u8; 32],
    pub reported_tcb: Tcb,
    /// Family, model and stepping.
    pub cpuid: [u8; 3],
    pub chip_id: [u8; 64],
    pub committed_tcb: Tcb,
    pub current_firmware: Firmware,
    pub committed_firmware: Firmware,
    pub launch_tcb: Tcb,
    pub launch_mitigations: u64,
    pub current_mitigations: u64,
    /// `(offset, mask)`: bits that are flipped before signing, to reach reserved ones.
    pub flips: Vec<(usize, u8)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tcb {
    /// Turin only.
    pub fmc: u8,
    pub boot_loader: u8,
    pub tee: u8,
    pub snp: u8,
    pub microcode: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Firmware {
    pub major: u8,
    pub minor: u8,
    pub build: u8,
}

impl Report {
    /// Version 5 at VMPL 0, allowing SMT and nothing else.
    pub fn new(product: Product, endorser: Endorser) -> Self {
        let (tcb, firmware) = (Tcb::current(product), Firmware { major: 1, minor: 58, build: 3 });
        let id_length = match (endorser, product) {
            (Endorser::Vlek, _) => 0,
            (Endorser::Vcek, Product::Turin) => 8,
            (Endorser::Vcek, _) => 64,
        };
        Self {
            version: 5,
            guest_svn: 0,
            policy: 0x3_0000,
            family_id: [0; 16],
            image_id: [0; 16],
            vmpl: 0,
            signature_algorithm: 1,
            current_tcb: tcb,
            platform_info: if product == Product::Turin { 0x65 } else { 0x25 },
            key_info: if endorser == Endorser::Vlek { 1 << 2 } else { 0 },
            report_data: [0; 64],
            measurement: default_measurement(),
            host_data: [0; 32],
            id_key_digest: [0; 48],
            author_key_digest: [0; 48],
            report_id: [0x1d; 32],
            report_id_ma: [0xff; 32],
            reported_tcb: tcb,
            cpuid: [[0x19, 0x01, 1], [0x19, 0x11, 1], [0x1a, 0x02, 1]][product as usize],
            chip_id: std::array::from_fn(|at| if at < id_length { 0x80 + at as u8 + product as u8 } else { 0 }),
            committed_tcb: tcb,
            current_firmware: firmware,
            committed_firmware: firmware,
            launch_tcb: tcb,
            launch_mitigations: 0x0b,
            current_mitigations: 0x0b,
            flips: Vec::new(),
        }
    }

    pub(super) fn signed_part(&self, product: Product) -> Vec<u8> {
        let mut bytes = vec![0; 0x2a0];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        put(0x000, &self.version.to_le_bytes());
        put(0x004, &self.guest_svn.to_le_bytes());
        put(0x008, &self.policy.to_le_bytes());
        put(0x010, &self.family_id);
        put(0x020, &self.image_id);
        put(0x030, &self.vmpl.to_le_bytes());
        put(0x034, &self.signature_algorithm.to_le_bytes());
        put(0x038, &self.current_tcb.bytes(product));
        put(0x040, &self.platform_info.to_le_bytes());
        put(0x048, &self.key_info.to_le_bytes());
        put(0x050, &self.report_data);
        put(0x090, &self.measurement);
        put(0x0c0, &self.host_data);
        put(0x0e0, &self.id_key_digest);
        put(0x110, &self.author_key_digest);
        put(0x140, &self.report_id);
        put(0x160, &self.report_id_ma);
        put(0x180, &self.reported_tcb.bytes(product));
        put(0x1a0, &self.chip_id);
        put(0x1e0, &self.committed_tcb.bytes(product));
        put(0x1e8, &self.current_firmware.bytes());
        put(0x1ec, &self.committed_firmware.bytes());
        put(0x1f0, &self.launch_tcb.bytes(product));
        if self.version >= 3 {
            put(0x188, &self.cpuid);
        }
        if self.version >= 5 {
            put(0x1f8, &self.launch_mitigations.to_le_bytes());
            put(0x200, &self.current_mitigations.to_le_bytes());
        }
        flipped(bytes, &self.flips)
    }
}

impl Tcb {
    pub fn current(product: Product) -> Self {
        match product {
            Product::Milan => Self { fmc: 0, boot_loader: 4, tee: 1, snp: 29, microcode: 222 },
            Product::Genoa => Self { fmc: 0, boot_loader: 12, tee: 1, snp: 28, microcode: 88 },
            Product::Turin => Self { fmc: 1, boot_loader: 3, tee: 2, snp: 5, microcode: 97 },
        }
    }

    pub fn old(product: Product) -> Self {
        let current = Self::current(product);
        Self { snp: current.snp / 2, microcode: current.microcode / 2, ..current }
    }

    pub fn bytes(self, product: Product) -> [u8; 8] {
        match product {
            Product::Milan | Product::Genoa => [self.boot_loader, self.tee, 0, 0, 0, 0, self.snp, self.microcode],
            Product::Turin => [self.fmc, self.boot_loader, self.tee, self.snp, 0, 0, 0, self.microcode],
        }
    }
}

impl Firmware {
    fn bytes(self) -> [u8; 3] {
        [self.build, self.minor, self.major]
    }
}
