//! What a PCK certificate says of its platform.

use crate::x509::{Extension, boolean, integer, octets, oid, sequence};

const SGX: [u64; 7] = [1, 2, 840, 113741, 1, 13, 1];

#[derive(Debug, Clone)]
pub struct SgxExtension {
    pub ppid: [u8; 16],
    /// The 16 SGX TCB components, which also make up the CPUSVN.
    pub components: [u8; 16],
    pub pce_svn: u16,
    pub pce_id: [u8; 2],
    pub fmspc: [u8; 6],
    pub sgx_type: u8,
    pub platform_instance_id: [u8; 16],
    pub dynamic_platform: bool,
    pub cached_keys: bool,
    pub smt_enabled: bool,
}

impl Default for SgxExtension {
    fn default() -> Self {
        Self {
            ppid: [0x99; 16],
            components: [5, 5, 2, 2, 4, 1, 0, 5, 0, 0, 0, 0, 0, 0, 0, 0],
            pce_svn: 13,
            pce_id: [0; 2],
            fmspc: [0xca, 0x2a, 0xd0, 0, 0, 0],
            sgx_type: 1,
            platform_instance_id: [0x11; 16],
            dynamic_platform: true,
            cached_keys: true,
            smt_enabled: true,
        }
    }
}

impl SgxExtension {
    pub(super) fn extension(&self) -> Extension {
        // Each list numbers its members from 1.
        let list = |under: &[u64], values: Vec<Vec<u8>>| {
            let member = |(number, value)| sequence(&[oid(&[&SGX, under, &[number]].concat()), value]);
            sequence(&(1..).zip(values).map(member).collect::<Vec<_>>())
        };
        let mut tcb = self.components.map(|svn| integer(svn.into())).to_vec();
        tcb.extend([integer(self.pce_svn.into()), octets(&self.components)]);
        let members = vec![
            octets(&self.ppid),
            list(&[2], tcb),
            octets(&self.pce_id),
            octets(&self.fmspc),
            yasna::construct_der(|der| der.write_enum(self.sgx_type.into())),
            octets(&self.platform_instance_id),
            list(&[7], [self.dynamic_platform, self.cached_keys, self.smt_enabled].map(boolean).to_vec()),
        ];
        Extension { oid: SGX.to_vec(), critical: false, value: list(&[], members) }
    }
}
