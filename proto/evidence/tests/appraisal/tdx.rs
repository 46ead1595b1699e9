//! TDX: what is accepted, and one fault for each check.

use ca2ad_evidence::{Assurance, Check::*, Claims, Collateral, authenticate};
use ca2ad_sim::{
    DAY, Key,
    tdx::{self, ATTRIBUTE_DEBUG, Event, Guest, STATUSES},
};

use crate::fixture::{Case, Guest as _, NOW, Presented, case, guest, run_all, tampered};

pub fn cases() -> Vec<Case<Guest>> {
    [signatures(), collateral(), td_rules()].into_iter().flatten().collect()
}

fn signatures() -> Vec<Case<Guest>> {
    let case = case::<Guest>;
    vec![
        tampered(Format, |p| p.raw.truncate(p.raw.len() - 1)),
        tampered(Format, |p| p.raw.resize((128 << 10) + 1, 0)),
        tampered(Format, |p| {
            // One byte more inside the signature data, which nothing signs.
            let length = u32::from_le_bytes(p.raw[632..636].try_into().unwrap()) + 1;
            p.raw[632..636].copy_from_slice(&length.to_le_bytes());
            p.raw.push(0);
        }),
        tampered(Format, |p| *p.raw.last_mut().unwrap() = b'x'),
        case(Format, |g| g.quote.tee_type = 0),
        case(Format, |g| g.quote.certification_types = [7, 5]),
        case(Format, |g| g.quote.body_type = 5).given(|g| g.quote.version = 5),
        case(Version, |g| g.quote.version = 6),
        case(Version, |g| g.quote.version = 3),
        case(Algorithm, |g| g.quote.key_type = 3),
        tampered(Padding, |p| p.raw.push(1)).given(|g| g.quote.padding = 3000),
        case(QeVendor, |g| g.quote.qe_vendor_id[0] ^= 1),
        tampered(Root, |p| p.root.0[0] ^= 1),
        case(CertificateChain, |g| g.pck.signer = Key::p256()),
        case(CertificateChain, |g| g.pck_ca.signer = Key::p256()),
        case(CertificateChain, |g| (g.pck_ca.ca, g.pck_ca.path_length) = (Some(false), None)),
        case(CertificateNames, |g| g.pck.subject = tdx::name("Intel SGX TCB Signing")),
        case(CertificateValidity, |g| g.pck.not_after = NOW - 1),
        case(CertificateValidity, |g| g.pck_ca.not_before = NOW + 1),
        case(CertificateValidity, |g| g.root.not_after = NOW - 1),
        case(QeReportSignature, |g| g.quote.qe_report_signer = Key::p256()),
        case(AttestationKey, |g| g.quote.qe_report.report_data = Some([0; 64])),
        case(AttestationKey, |g| {
            let binding = ca2ad_sim::sha256(&[g.quote.attestation_key.point(), g.quote.qe_auth_data.clone()].concat());
            g.quote.qe_report.report_data = [binding, [1; 32]].concat().try_into().ok();
        }),
        case(Signature, |g| g.quote.signer = Key::p256()),
        case(QuoteVerification, |g| g.quote.qe_auth_data.push(0)),
        case(ReportData, |g| g.quote.body.report_data[63] = 1),
    ]
}

fn collateral() -> Vec<Case<Guest>> {
    let case = case::<Guest>;
    vec![
        tampered(CollateralMissing, |p| p.files.clear()),
        case(CollateralMissing, |g| g.tcb_info.fmspc[5] ^= 1),
        case(CollateralMissing, |g| g.root_crl.signer = Key::p256()),
        case(CollateralMissing, |g| g.pck_crl.signer = Key::p256()),
        case(CollateralFormat, |g| g.tcb_info.id = "SGX".into()),
        case(CollateralFormat, |g| g.tcb_info.version = 4),
        case(CollateralFormat, |g| g.qe_identity.id = "QE".into()),
        case(CollateralFormat, |g| g.pck_crl.next_update = None),
        case(CollateralSignature, |g| g.tcb_info.signer = Key::p256()),
        case(CollateralSignature, |g| g.qe_identity.signer = Key::p256()),
        case(CollateralSignature, |g| g.tcb_signer.subject = tdx::name("Intel SGX Other")),
        // A platform must not be able to rate itself.
        case(CollateralSignature, |g| {
            (g.tcb_signer.issuer, g.tcb_signer.signer) = (g.pck.issuer.clone(), g.pck.signer.clone())
        }),
        case(CollateralValidity, |g| g.tcb_info.next_update = NOW - 1),
        case(CollateralValidity, |g| g.tcb_info.issue_date = NOW + 1),
        case(CollateralValidity, |g| g.qe_identity.next_update = NOW - 1),
        case(CollateralValidity, |g| g.root_crl.next_update = Some(NOW - 1)),
        case(CollateralValidity, |g| g.pck_crl.next_update = Some(NOW - 1)),
        case(CollateralValidity, |g| g.pck_crl.next_update = Some(NOW)),
        case(CertificateValidity, |g| g.tcb_signer.not_after = NOW - 1),
        case(Revocation, |g| g.pck_crl.revoked = vec![g.pck.serial]),
        case(Revocation, |g| g.root_crl.revoked = vec![g.pck_ca.serial]),
        case(Revocation, |g| g.root_crl.revoked = vec![g.tcb_signer.serial]),
        case(QeIdentity, |g| g.quote.qe_report.mrsigner[0] ^= 1),
        case(QeIdentity, |g| g.quote.qe_report.product_id += 1),
        case(QeIdentity, |g| g.quote.qe_report.miscselect = 1),
        case(QeIdentity, |g| g.quote.qe_report.attributes[1] = 1),
        case(QeIdentity, |g| g.quote.qe_report.attributes[0] |= 2),
        case(QeIdentity, |g| g.quote.qe_report.svn = 1),
        case(PceId, |g| g.tcb_info.pce_id = [0, 1]),
        case(TdxModule, |g| g.quote.body.mrsignerseam[0] = 1),
        case(TdxModule, |g| g.quote.body.seam_attributes = 1),
        case(TcbLevel, |g| g.sgx.components[0] = 1),
        case(TcbLevel, |g| g.sgx.pce_svn = 1),
        case(TcbLevel, |g| g.quote.body.tee_tcb_svn[0] = 1),
        case(TcbLevel, |g| g.quote.body.tee_tcb_svn[1] = 9),
        case(TcbLevel, |g| g.quote.body.tee_tcb_svn[2] = 1),
        case(TcbLevel, |g| g.quote.body.tee_tcb_svn2[2] = 1).given(|g| g.quote.version = 5),
        case(TcbStatus, Guest::set_old_tcb).unless("tcb_statuses = ['OutOfDate']"),
        case(TcbStatus, |g| g.quote.body.tee_tcb_svn[0] -= 1),
        case(TcbStatus, |g| g.quote.qe_report.svn -= 1),
        case(TcbEvaluation, |g| g.tcb_info.evaluation_number = 19).under("min_tcb_evaluation = 20"),
        case(TcbEvaluation, |g| g.qe_identity.evaluation_number = 19).under("min_tcb_evaluation = 20"),
        case(Advisory, |g| g.tcb_info.levels[0].advisories = vec!["SA-1".into(), "SA-2".into()])
            .under("denied_advisories = ['sa-2']"),
    ]
}

fn td_rules() -> Vec<Case<Guest>> {
    const IMAGES: &str = "images = [
        { mrtd = {a*48}, rtmr1 = {a*48}, rtmr2 = {a*48} }, { mrtd = {a*48}, rtmr1 = {b*48}, rtmr2 = {b*48} }]";
    const TEE_FLOOR: &str = "min_tee_tcb_svn = '08010500000000000000000000000000'";
    let case = case::<Guest>;
    let second_image = |g: &mut Guest| (g.quote.body.mrtd, g.quote.body.rtmrs) = ([0xaa; 48], [[0xbb; 48]; 4]);
    let newer_module = |g: &mut Guest| {
        (g.quote.version, g.quote.body.tee_tcb_svn[2], g.quote.body.tee_tcb_svn2[2]) = (5, 5, 5);
    };
    vec![
        case(Debug, |g| g.quote.body.td_attributes |= ATTRIBUTE_DEBUG).unless("allow_debug = true"),
        case(Debug, |g| g.quote.body.td_attributes |= 1 << 4).unless("allow_debug = true"),
        case(Debug, |g| g.quote.body.td_attributes |= 1).under("td_attributes = [0x10000000, 0x10000001]"),
        case(TdAttributes, |g| g.quote.body.td_attributes = 0),
        case(TdAttributes, |g| g.quote.body.td_attributes |= 1 << 29).under("td_attributes = [0x10000000, 0x30000000]"),
        case(TdAttributes, |g| g.quote.body.td_attributes |= 1 << 40),
        case(TdAttributes, |g| g.quote.body.td_attributes |= 1 << 27).unless("td_attributes = [0x18000000]"),
        case(TdAttributes, |g| g.quote.body.td_attributes |= 1 << 63)
            .under("td_attributes = [0x10000000]")
            .unless("td_attributes = [0x8000000010000000]"),
        case(ServiceTd, |g| g.quote.body.mrservicetd[0] = 1)
            .given(|g| g.quote.version = 5)
            .unless("allow_service_td = true"),
        case(ServiceTd, |g| g.quote.body.td_attributes |= 1 << 17).given(|g| g.quote.version = 5),
        case(Xfam, |g| g.quote.body.xfam &= !2),
        case(Xfam, |g| g.quote.body.xfam |= 1 << 19).unless("xfam = [0xe02e7]"),
        case(Xfam, |g| g.quote.body.xfam = 0xe7).under("xfam = [0x602e7]"),
        case(Measurement, |g| g.quote.body.mrtd[47] ^= 1),
        case(Rtmr, |g| g.quote.body.rtmrs[1] = [0xaa; 48]).given(second_image).under(IMAGES),
        case(Rtmr, |g| g.quote.body.rtmrs[0][0] = 0)
            .given(second_image)
            .under("images = [{ mrtd = {a*48}, rtmr0 = {b*48} }]"),
        case(Rtmr, |g| g.quote.body.rtmrs[3][0] = 0)
            .given(second_image)
            .under("images = [{ mrtd = {a*48}, rtmr3 = {b*48} }]"),
        case(Mrseam, |g| g.quote.body.mrseam[0] = 0)
            .given(|g| g.quote.body.mrseam = [0xaa; 48])
            .under("mrseam = [{a*48}]"),
        case(Mrconfigid, |g| g.quote.body.mrconfigid[0] = 1).under("mrconfigid = [{0*48}]"),
        case(Mrowner, |g| g.quote.body.mrowner[0] = 1).under("mrowner = [{0*48}]"),
        case(Mrownerconfig, |g| g.quote.body.mrownerconfig[0] = 1).under("mrownerconfig = [{0*48}]"),
        case(SvnFloor, |g| g.quote.body.tee_tcb_svn[..3].copy_from_slice(&[9, 1, 4]))
            .given(newer_module)
            .under(TEE_FLOOR),
        case(SvnFloor, |g| g.quote.body.tee_tcb_svn2[2] = 4).given(newer_module).under(TEE_FLOOR),
        case(SvnFloor, |g| g.quote.qe_report.svn = 6).given(|g| g.quote.qe_report.svn = 7).under("min_qe_svn = 7"),
        case(SvnFloor, |g| g.sgx.pce_svn = 13).given(|g| g.sgx.pce_svn = 14).under("min_pce_svn = 14"),
        tampered(EventLog, |p| p.rules = "require_event_log = true".into()),
    ]
}

#[test]
fn each_fault_is_refused_by_its_own_check() {
    run_all(&cases());
}

#[test]
fn every_version_and_body_is_accepted_as_simulated_with_or_without_zeros_after_it() {
    for (version, body_type, padding) in [(4, 2, 0), (4, 2, 3065), (5, 2, 0), (5, 3, 70), (5, 4, 0)] {
        let mut guest = Guest::sound();
        (guest.quote.version, guest.quote.body_type, guest.quote.padding) = (version, body_type, padding);
        let presented = guest.present();
        assert_eq!(presented.appraise().unwrap().assurance(), Assurance::Simulated);
        let nothing = Collateral::default();
        assert_eq!(authenticate(&presented.evidence(), &nothing, NOW), Ok((presented.root, Assurance::Simulated)));
        assert_eq!(nothing.chain_pem(&presented.evidence()).unwrap(), guest.pck_chain().as_bytes());
    }
}

#[test]
fn each_status_is_accepted_only_by_a_policy_that_lists_it_and_revoked_never() {
    let allowable: Vec<_> = STATUSES.into_iter().filter(|status| *status != "Revoked").collect();
    for status in STATUSES {
        let presented = guest(|g: &mut Guest| g.set_status(status)).present();
        let others: Vec<_> = allowable.iter().filter(|other| **other != status).collect();
        let refusal = presented.clone().under(&format!("tcb_statuses = {others:?}")).appraise().unwrap_err();
        assert_eq!((refusal.check, refusal.found.split(' ').next()), (TcbStatus, Some(status)));
        assert_eq!(presented.refusal().is_none(), status == "UpToDate");

        if allowable.contains(&status) {
            let appraisal = presented.under(&format!("tcb_statuses = [{status:?}]")).appraise().unwrap();
            let Claims::Tdx(quote) = appraisal.claims() else { panic!("{appraisal:?}") };
            assert_eq!(quote.tcb.as_ref().unwrap().status.to_string(), status);
        }
    }
}

#[test]
fn an_appraisal_lasts_until_the_first_thing_that_it_relied_on_expires() {
    let changes: [fn(&mut Guest); 8] = [
        |g| g.root.not_after = NOW + DAY,
        |g| g.pck_ca.not_after = NOW + DAY,
        |g| g.pck.not_after = NOW + DAY,
        |g| g.tcb_signer.not_after = NOW + DAY,
        |g| g.root_crl.next_update = Some(NOW + DAY),
        |g| g.pck_crl.next_update = Some(NOW + DAY),
        |g| g.tcb_info.next_update = NOW + DAY,
        |g| g.qe_identity.next_update = NOW + DAY,
    ];
    for change in changes {
        assert_eq!(guest(change).present().appraise().unwrap().valid_until(), NOW + DAY);
    }
}

#[test]
fn an_event_log_must_replay_to_every_rtmr() {
    let presented = Guest::sound().present().under("require_event_log = true");
    let refusal = |log: Vec<u8>| Presented { event_log: Some(log), ..presented.clone() }.appraise().err();
    let changed = |change: &dyn Fn(&mut tdx::EventLog)| {
        let mut log = tdx::EventLog { size: 0, ..tdx::EventLog::default() };
        change(&mut log);
        log.encode()
    };
    let bare = changed(&|_| ());
    for padding in [&[][..], &[0xff; 999], &[0; 999]] {
        assert_eq!(refusal([&bare, padding].concat()), None);
    }
    assert_eq!(refusal(changed(&|log| log.events.push(Event::new(3, 3, b"no action")))), None);

    for rtmr in 0..4 {
        let refusal = refusal(changed(&|log| log.events.push(Event::new(rtmr, 13, b"more")))).unwrap();
        assert!(refusal.check == EventLog && refusal.expected.contains(&format!("RTMR{rtmr}")), "{refusal}");
    }
    let faulty = [
        changed(&|log| log.events.swap(0, 1)),
        changed(&|log| log.events.push(Event::new(4, 13, b"no such register"))),
        changed(&|log| log.size = (4 << 20) + 1),
        [&bare, &[0xff; 99][..], b"behind the padding", &[0xff; 99]].concat(),
        bare[..bare.len() - 1].to_vec(),
        Vec::new(),
    ];
    for log in faulty {
        assert_eq!(refusal(log).map(|refusal| refusal.check), Some(EventLog));
    }
}
