//! The attestation report of AMD's SEV-SNP firmware ABI, versions 2 to 5.
//!
//! `sev`'s own parser is not used: it refuses a version 2 report with a masked chip id, and drops the reserved
//! bytes of each TCB.

use std::{fmt, ops::Range};

use aws_lc_rs::signature::ECDSA_P384_SHA384_FIXED;
use serde::{Deserialize, Serialize};
use sev::{
    Generation,
    firmware::guest::{GuestPolicy, KeyInfo},
};

use crate::{Bits, Check, Hex, Refusal, Version, claims::refuse_paravisor, pki::Certificate, refusal::ensure};

pub(crate) const REPORT_BYTES: usize = 1184;
const SIGNED_BYTES: usize = 0x2a0;
/// r and s are 72-byte little-endian fields, of which P-384 fills 48.
const SCALARS: [Range<usize>; 2] = [0x2a0..0x2d0, 0x2e8..0x318];
/// The current, reported, committed and launch TCB.
const TCB_OFFSETS: [usize; 4] = [0x38, 0x180, 0x1e0, 0x1f0];
const ECDSA_P384_SHA384: u32 = 1;

pub(crate) struct Report<'a> {
    raw: &'a [u8; REPORT_BYTES],
    pub claims: SnpClaims,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SnpClaims {
    pub version: u32,
    /// A version 2 report does not tell Milan from Genoa. An appraisal fills this in from the certificates.
    pub product: Option<Product>,
    pub cpuid: Option<Cpuid>,
    pub measurement: Hex<48>,
    pub report_data: Hex<64>,
    pub host_data: Hex<32>,
    pub debug: bool,
    pub vmpl: u32,
    pub guest_policy: Bits,
    pub platform_info: Bits,
    pub signing_key: KeyKind,
    /// Zero when the host masks it.
    pub chip_id: Hex<64>,
    pub reported_tcb: Tcb,
    pub current_tcb: Tcb,
    pub committed_tcb: Tcb,
    pub launch_tcb: Tcb,
    pub current_firmware: Version<3>,
    pub committed_firmware: Version<3>,
    /// Zero before version 5.
    pub current_mitigations: Bits,
    pub launch_mitigations: Bits,
    pub guest_svn: u32,
    pub family_id: Hex<16>,
    pub image_id: Hex<16>,
    pub id_key_digest: Hex<48>,
    pub author_key_digest: Option<Hex<48>>,
    pub report_id: Hex<32>,
    pub report_id_ma: Hex<32>,
    #[serde(skip)]
    pub(crate) signature: [u8; 144],
}

/// Displayed as AMD's key distribution service spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Product {
    #[serde(alias = "milan")]
    Milan,
    #[serde(alias = "genoa")]
    Genoa,
    #[serde(alias = "turin")]
    Turin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyKind {
    Vcek,
    Vlek,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Cpuid {
    pub family: u8,
    pub model: u8,
    pub stepping: u8,
}

/// Security versions, which are compared one by one and never as a whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tcb {
    /// Zero before Turin.
    pub fmc: u8,
    pub boot_loader: u8,
    pub tee: u8,
    pub snp: u8,
    pub microcode: u8,
}

impl<'a> Report<'a> {
    pub fn parse(raw: &'a [u8]) -> Result<Self, Refusal> {
        refuse_paravisor(raw)?;
        let Ok(raw) = <&[u8; REPORT_BYTES]>::try_from(raw) else {
            let check = if raw.len() < REPORT_BYTES { Check::Format } else { Check::Padding };
            return Err(
                check.refusal(format_args!("a report of {REPORT_BYTES} bytes"), format_args!("{} bytes", raw.len()))
            );
        };
        let word = |offset| u32::from_le_bytes(field(raw, offset));
        let bits = |offset| Bits(u64::from_le_bytes(field(raw, offset)));
        let firmware = |offset: usize| Version([raw[offset + 2], raw[offset + 1], raw[offset]]);

        let version = word(0);
        ensure!((2..=5).contains(&version), Version, "a report of version 2 to 5", format!("version {version}"));
        let algorithm = word(0x34);
        ensure!(algorithm == ECDSA_P384_SHA384, Algorithm, "signature algorithm 1, ECDSA P-384", algorithm);
        let key_info = KeyInfo(word(0x48));
        let signing_key = match key_info.signing_key() {
            0 => KeyKind::Vcek,
            1 => KeyKind::Vlek,
            other => return Err(Check::SigningKey.refusal("a VCEK or a VLEK", format_args!("key kind {other}"))),
        };
        let chip_id = Hex(field(raw, 0x1a0));
        let cpuid = (version >= 3).then(|| Cpuid { family: raw[0x188], model: raw[0x189], stepping: raw[0x18a] });
        let product = match cpuid {
            Some(cpuid) => Some(cpuid.product()?),
            None => (!chip_id.is_zero() && chip_id.0[8..] == [0; 56]).then_some(Product::Turin),
        };
        let [current_tcb, reported_tcb, committed_tcb, launch_tcb] =
            TCB_OFFSETS.map(|offset| Tcb::read(field(raw, offset), product));
        let claims = SnpClaims {
            version,
            product,
            cpuid,
            measurement: Hex(field(raw, 0x90)),
            report_data: Hex(field(raw, 0x50)),
            host_data: Hex(field(raw, 0xc0)),
            debug: GuestPolicy(bits(0x08).0).debug_allowed(),
            vmpl: word(0x30),
            guest_policy: bits(0x08),
            platform_info: bits(0x40),
            signing_key,
            chip_id,
            reported_tcb,
            current_tcb,
            committed_tcb,
            launch_tcb,
            current_firmware: firmware(0x1e8),
            committed_firmware: firmware(0x1ec),
            current_mitigations: bits(0x200),
            launch_mitigations: bits(0x1f8),
            guest_svn: word(0x04),
            family_id: Hex(field(raw, 0x10)),
            image_id: Hex(field(raw, 0x20)),
            id_key_digest: Hex(field(raw, 0xe0)),
            author_key_digest: key_info.author_key_en().then(|| Hex(field(raw, 0x110))),
            report_id: Hex(field(raw, 0x140)),
            report_id_ma: Hex(field(raw, 0x160)),
            signature: field(raw, SIGNED_BYTES),
        };
        Ok(Self { raw, claims })
    }

    /// A bit that we do not know may mean something that a policy would refuse.
    pub fn check_reserved(&self) -> Result<(), Refusal> {
        let SnpClaims { version, product, guest_policy, platform_info, .. } = self.claims;
        let expected = "a guest policy with bit 17 set and none above 25";
        ensure!(guest_policy.has(17) && guest_policy.0 >> 26 == 0, ReservedBits, expected, guest_policy);
        ensure!(platform_info.0 >> 8 == 0, ReservedBits, "PLATFORM_INFO with no bit above 7", platform_info);
        let key_info = Bits(u64::from_le_bytes(field(self.raw, 0x48)));
        ensure!(key_info.0 >> 5 == 0, ReservedBits, "KEY_INFO with no bit above 4", key_info);

        let in_tcb = if product == Some(Product::Turin) { 4..7 } else { 2..6 };
        let in_tcbs = TCB_OFFSETS.map(|offset| offset + in_tcb.start..offset + in_tcb.end);
        let after_cpuid = if version >= 3 { 0x18b } else { 0x188 }..0x1a0;
        let after_vectors = if version >= 5 { 0x208 } else { 0x1f8 }..SIGNED_BYTES;
        let around_scalars = [SCALARS[0].end..SCALARS[1].start, SCALARS[1].end..REPORT_BYTES];
        let reserved = [after_cpuid, 0x1eb..0x1ec, 0x1ef..0x1f0, after_vectors];
        for offset in reserved.into_iter().chain(in_tcbs).chain(around_scalars).flatten() {
            let byte = self.raw[offset];
            ensure!(byte == 0, ReservedBits, format!("zero in the reserved byte {offset:#x}"), format!("{byte:#04x}"));
        }
        Ok(())
    }

    pub fn is_signed_by(&self, leaf: &Certificate) -> bool {
        let signature: Vec<u8> = SCALARS.into_iter().flat_map(|range| self.raw[range].iter().rev().copied()).collect();
        leaf.verifies(&ECDSA_P384_SHA384_FIXED, &self.raw[..SIGNED_BYTES], &signature)
    }
}

fn field<const N: usize>(raw: &[u8; REPORT_BYTES], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| raw[offset + index])
}

impl SnpClaims {
    /// The part of the chip id by which AMD's key distribution service knows the chip.
    pub fn hardware_id(&self) -> &[u8] {
        &self.chip_id.0[..if self.product == Some(Product::Turin) { 8 } else { 64 }]
    }
}

impl Cpuid {
    fn product(self) -> Result<Product, Refusal> {
        let Self { family, model, .. } = self;
        match Generation::identify_cpu(family, model) {
            Ok(Generation::Milan) => Ok(Product::Milan),
            Ok(Generation::Genoa) => Ok(Product::Genoa),
            Ok(Generation::Turin) => Ok(Product::Turin),
            _ => Err(Check::Product
                .refusal("Milan, Genoa or Turin", format_args!("CPU family {family:#04x}, model {model:#04x}"))),
        }
    }
}

impl Tcb {
    fn read(bytes: [u8; 8], product: Option<Product>) -> Self {
        match (product, bytes) {
            (Some(Product::Turin), [fmc, boot_loader, tee, snp, .., microcode]) => {
                Self { fmc, boot_loader, tee, snp, microcode }
            }
            (_, [boot_loader, tee, .., snp, microcode]) => Self { fmc: 0, boot_loader, tee, snp, microcode },
        }
    }

    pub fn meets(self, floor: Self) -> bool {
        let parts = |tcb: Self| [tcb.fmc, tcb.boot_loader, tcb.tee, tcb.snp, tcb.microcode];
        parts(self).into_iter().zip(parts(floor)).all(|(ours, floor)| ours >= floor)
    }
}

/// As a policy file spells it.
impl fmt::Display for Tcb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fmc, boot_loader, tee, snp, microcode } = self;
        let fmc = if *fmc == 0 { String::new() } else { format!("fmc = {fmc}, ") };
        write!(f, "{{ {fmc}boot_loader = {boot_loader}, tee = {tee}, snp = {snp}, microcode = {microcode} }}")
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for KeyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl KeyKind {
    pub(crate) fn acronym(self) -> &'static str {
        match self {
            Self::Vcek => "VCEK",
            Self::Vlek => "VLEK",
        }
    }
}
