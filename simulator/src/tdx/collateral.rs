//! The TCB info and the QE identity, as Intel's PCS signs them. Times are Unix seconds.

use hex::encode_upper;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Body, QeReport, SgxExtension};
use crate::{DAY, Key, rfc3339};

/// As `dcap-qvl` reads it: chains in PEM, CRLs and signatures in hex, and the two documents as they were signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Collateral {
    pub pck_crl_issuer_chain: String,
    pub root_ca_crl: String,
    pub pck_crl: String,
    pub tcb_info_issuer_chain: String,
    pub tcb_info: String,
    pub tcb_info_signature: String,
    pub qe_identity_issuer_chain: String,
    pub qe_identity: String,
    pub qe_identity_signature: String,
}

#[derive(Debug, Clone)]
pub struct TcbInfo {
    pub signer: Key,
    pub id: String,
    pub version: u32,
    pub issue_date: u64,
    pub next_update: u64,
    pub fmspc: [u8; 6],
    pub pce_id: [u8; 2],
    pub tcb_type: u32,
    pub evaluation_number: u32,
    pub module: Module,
    pub module_identities: Vec<ModuleIdentity>,
    /// At first: the guest's own, `UpToDate`, and an older one, `OutOfDate`. So with every list of levels here.
    pub levels: Vec<PlatformLevel>,
}

#[derive(Debug, Clone)]
pub struct Module {
    pub mrsigner: [u8; 48],
    pub attributes: [u8; 8],
    pub attributes_mask: [u8; 8],
}

#[derive(Debug, Clone)]
pub struct ModuleIdentity {
    pub id: String,
    pub module: Module,
    pub levels: Vec<Level>,
}

#[derive(Debug, Clone)]
pub struct PlatformLevel {
    pub sgx_components: [u8; 16],
    pub pce_svn: u16,
    pub tdx_components: [u8; 16],
    pub date: u64,
    pub status: String,
    pub advisories: Vec<String>,
}

/// Of a TDX module or the quoting enclave.
#[derive(Debug, Clone)]
pub struct Level {
    pub svn: u16,
    pub date: u64,
    pub status: String,
    pub advisories: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct QeIdentity {
    pub signer: Key,
    pub id: String,
    pub version: u32,
    pub issue_date: u64,
    pub next_update: u64,
    pub evaluation_number: u32,
    pub miscselect: [u8; 4],
    pub miscselect_mask: [u8; 4],
    pub attributes: [u8; 16],
    pub attributes_mask: [u8; 16],
    pub mrsigner: [u8; 32],
    pub product_id: u16,
    pub levels: Vec<Level>,
}

const EVALUATION_NUMBER: u32 = 20;

impl Collateral {
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("strings make JSON")
    }
}

impl TcbInfo {
    pub(super) fn new(signer: &Key, now: u64) -> Self {
        let (sgx, body) = (SgxExtension::default(), Body::default());
        let module = Module { mrsigner: body.mrsignerseam, attributes: [0; 8], attributes_mask: [0xff; 8] };
        // Byte 1 names the module, and is not a level.
        let mut tdx_components = body.tee_tcb_svn;
        tdx_components[..2].copy_from_slice(&[5, 0]);
        let platform = |Level { svn, date, status, advisories }| {
            let mut sgx_components = sgx.components;
            sgx_components[..2].fill(svn as u8);
            PlatformLevel { sgx_components, pce_svn: sgx.pce_svn, tdx_components, date, status, advisories }
        };
        let module_levels = Level::pair(body.tee_tcb_svn[0].into(), now);
        Self {
            signer: signer.clone(),
            id: "TDX".into(),
            version: 3,
            issue_date: now - DAY,
            next_update: now + 29 * DAY,
            fmspc: sgx.fmspc,
            pce_id: sgx.pce_id,
            tcb_type: 0,
            evaluation_number: EVALUATION_NUMBER,
            module: module.clone(),
            module_identities: vec![ModuleIdentity { id: "TDX_01".into(), module, levels: module_levels }],
            levels: Level::pair(sgx.components[0].into(), now).into_iter().map(platform).collect(),
        }
    }

    pub fn json(&self) -> String {
        let identity = |identity: &ModuleIdentity| {
            let mut json = identity.module.json();
            json["id"] = json!(identity.id);
            json["tcbLevels"] = identity.levels.iter().map(Level::json).collect();
            json
        };
        let json = json!({
            "id": self.id,
            "version": self.version,
            "issueDate": rfc3339(self.issue_date),
            "nextUpdate": rfc3339(self.next_update),
            "fmspc": encode_upper(self.fmspc),
            "pceId": encode_upper(self.pce_id),
            "tcbType": self.tcb_type,
            "tcbEvaluationDataNumber": self.evaluation_number,
            "tdxModule": self.module.json(),
            "tdxModuleIdentities": self.module_identities.iter().map(identity).collect::<Value>(),
            "tcbLevels": self.levels.iter().map(PlatformLevel::json).collect::<Value>(),
        });
        json.to_string()
    }
}

impl QeIdentity {
    pub(super) fn new(signer: &Key, now: u64) -> Self {
        let enclave = QeReport::default();
        let attributes_mask = (0xfbff_ffff_ffff_ffff_u128 << 64).to_be_bytes();
        Self {
            signer: signer.clone(),
            id: "TD_QE".into(),
            version: 2,
            issue_date: now - DAY,
            next_update: now + 29 * DAY,
            evaluation_number: EVALUATION_NUMBER,
            miscselect: [0; 4],
            miscselect_mask: [0xff; 4],
            attributes: std::array::from_fn(|at| enclave.attributes[at] & attributes_mask[at]),
            attributes_mask,
            mrsigner: enclave.mrsigner,
            product_id: enclave.product_id,
            levels: Level::pair(enclave.svn, now),
        }
    }

    pub fn json(&self) -> String {
        let json = json!({
            "id": self.id,
            "version": self.version,
            "issueDate": rfc3339(self.issue_date),
            "nextUpdate": rfc3339(self.next_update),
            "tcbEvaluationDataNumber": self.evaluation_number,
            "miscselect": encode_upper(self.miscselect),
            "miscselectMask": encode_upper(self.miscselect_mask),
            "attributes": encode_upper(self.attributes),
            "attributesMask": encode_upper(self.attributes_mask),
            "mrsigner": encode_upper(self.mrsigner),
            "isvprodid": self.product_id,
            "tcbLevels": self.levels.iter().map(Level::json).collect::<Value>(),
        });
        json.to_string()
    }
}

impl Module {
    fn json(&self) -> Value {
        json!({
            "mrsigner": encode_upper(self.mrsigner),
            "attributes": encode_upper(self.attributes),
            "attributesMask": encode_upper(self.attributes_mask),
        })
    }
}

impl PlatformLevel {
    fn json(&self) -> Value {
        let components = |svns: [u8; 16]| svns.map(|svn| json!({ "svn": svn }));
        let tcb = json!({
            "sgxtcbcomponents": components(self.sgx_components),
            "pcesvn": self.pce_svn,
            "tdxtcbcomponents": components(self.tdx_components),
        });
        level(tcb, self.date, &self.status, &self.advisories)
    }
}

impl Level {
    /// `svn` is up to date, and the two below it are not.
    fn pair(svn: u16, now: u64) -> Vec<Self> {
        let advisories = vec!["SIMULATED-SA-00001".into()];
        vec![
            Self { svn, date: now - 100 * DAY, status: "UpToDate".into(), advisories: Vec::new() },
            Self { svn: svn - 2, date: now - 500 * DAY, status: "OutOfDate".into(), advisories },
        ]
    }

    fn json(&self) -> Value {
        level(json!({ "isvsvn": self.svn }), self.date, &self.status, &self.advisories)
    }
}

fn level(tcb: Value, date: u64, status: &str, advisories: &[String]) -> Value {
    let mut json = json!({ "tcb": tcb, "tcbDate": rfc3339(date), "tcbStatus": status });
    if !advisories.is_empty() {
        json["advisoryIDs"] = json!(advisories);
    }
    json
}
