//! The `[sev-snp]` table.

use serde::Deserialize;

use super::{Invalid, refuse_empty, require};
use crate::{Bits, Hex, KeyKind, Product, Tcb, Version};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SnpPolicy {
    pub measurements: Vec<Hex<48>>,
    pub floors: Vec<Floor>,
    pub vmpl: u32,
    pub require_crl: bool,
    pub allow_debug: bool,
    pub allow_migration_agent: bool,
    pub allow_cxl: bool,
    pub allow_uncommitted_firmware: bool,
    pub min_abi: Version<2>,
    pub guest_policy: GuestFlags,
    pub platform_info: PlatformFlags,
    pub signing_keys: Option<Vec<KeyKind>>,
    pub host_data: Option<Vec<Hex<32>>>,
    pub chip_id: Option<Vec<Hex<64>>>,
    pub report_id: Option<Vec<Hex<32>>>,
    pub report_id_ma: Option<Vec<Hex<32>>>,
    pub id_key_digest: Option<Vec<Hex<48>>>,
    pub author_key_digest: Option<Vec<Hex<48>>>,
    pub family_id: Option<Vec<Hex<16>>>,
    pub image_id: Option<Vec<Hex<16>>>,
    pub min_guest_svn: u32,
}

/// The least firmware for a product, or for one model of it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Floor {
    pub product: Product,
    pub model: Option<u8>,
    pub tcb: Tcb,
    pub launch_tcb: Option<Tcb>,
    pub firmware: Option<Version<3>>,
    #[serde(default)]
    pub mitigations: Bits,
    pub launch_mitigations: Option<Bits>,
}

/// The value that each flag must have. One that is left out may have either.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GuestFlags {
    smt: Option<bool>,
    single_socket: Option<bool>,
    aes_256_xts: Option<bool>,
    rapl_disabled: Option<bool>,
    ciphertext_hiding: Option<bool>,
    page_swap_disabled: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlatformFlags {
    smt: Option<bool>,
    tsme: Option<bool>,
    ecc: Option<bool>,
    rapl_disabled: Option<bool>,
    ciphertext_hiding: Option<bool>,
    alias_check_complete: Option<bool>,
    iommu_write_safe: Option<bool>,
    tio: Option<bool>,
}

impl Default for SnpPolicy {
    fn default() -> Self {
        Self {
            measurements: Vec::new(),
            floors: Vec::new(),
            vmpl: 0,
            require_crl: true,
            allow_debug: false,
            allow_migration_agent: false,
            allow_cxl: false,
            allow_uncommitted_firmware: false,
            min_abi: Version([0, 0]),
            guest_policy: GuestFlags::default(),
            platform_info: PlatformFlags::default(),
            signing_keys: None,
            host_data: None,
            chip_id: None,
            report_id: None,
            report_id_ma: None,
            id_key_digest: None,
            author_key_digest: None,
            family_id: None,
            image_id: None,
            min_guest_svn: 0,
        }
    }
}

impl SnpPolicy {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        require(!self.measurements.is_empty(), "sev-snp.measurements must list at least one measurement")?;
        require(self.vmpl <= 3, "sev-snp.vmpl must be 0, 1, 2 or 3")?;
        refuse_empty("sev-snp.signing_keys", &self.signing_keys)?;
        refuse_empty("sev-snp.host_data", &self.host_data)?;
        refuse_empty("sev-snp.chip_id", &self.chip_id)?;
        refuse_empty("sev-snp.report_id", &self.report_id)?;
        refuse_empty("sev-snp.report_id_ma", &self.report_id_ma)?;
        refuse_empty("sev-snp.family_id", &self.family_id)?;
        refuse_empty("sev-snp.image_id", &self.image_id)?;
        for (key, digests) in [("id_key_digest", &self.id_key_digest), ("author_key_digest", &self.author_key_digest)] {
            refuse_empty(&format!("sev-snp.{key}"), digests)?;
            let has_zero = digests.iter().flatten().any(Hex::is_zero);
            require(!has_zero, format_args!("sev-snp.{key} lists zeros, which a guest with no such key reports"))?;
        }
        for Floor { product, tcb, launch_tcb, .. } in &self.floors {
            let has_fmc = launch_tcb.iter().chain([tcb]).any(|tcb| tcb.fmc != 0);
            require(!has_fmc || *product == Product::Turin, format_args!("sev-snp.floors: {product} has no fmc"))?;
        }
        Ok(())
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.allow_debug {
            warnings.push("sev-snp.allow_debug admits guests whose memory the host can read".to_owned());
        }
        if self.floors.is_empty() {
            warnings.push("sev-snp has no floors, so it admits any firmware that AMD ever certified".to_owned());
        }
        if self.id_key_digest.is_none() && self.author_key_digest.is_none() {
            let from_id_block = [
                ("family_id", self.family_id.is_some()),
                ("image_id", self.image_id.is_some()),
                ("min_guest_svn", self.min_guest_svn > 0),
            ];
            warnings.extend(from_id_block.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| {
                format!("sev-snp.{key} means nothing without id_key_digest or author_key_digest: the host chooses it")
            }));
        }
        warnings
    }
}

impl GuestFlags {
    pub fn by_bit(&self) -> [(u32, &str, Option<bool>); 6] {
        [
            (16, "smt", self.smt),
            (20, "single_socket", self.single_socket),
            (22, "aes_256_xts", self.aes_256_xts),
            (23, "rapl_disabled", self.rapl_disabled),
            (24, "ciphertext_hiding", self.ciphertext_hiding),
            (25, "page_swap_disabled", self.page_swap_disabled),
        ]
    }
}

impl PlatformFlags {
    pub fn by_bit(&self) -> [(u32, &str, Option<bool>); 8] {
        [
            (0, "smt", self.smt),
            (1, "tsme", self.tsme),
            (2, "ecc", self.ecc),
            (3, "rapl_disabled", self.rapl_disabled),
            (4, "ciphertext_hiding", self.ciphertext_hiding),
            (5, "alias_check_complete", self.alias_check_complete),
            (6, "iommu_write_safe", self.iommu_write_safe),
            (7, "tio", self.tio),
        ]
    }
}
