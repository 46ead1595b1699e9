//! SEV-SNP: what is accepted, and one fault for each check.

use ca2ad_evidence::{Assurance, Check::*, Claims, Collateral, authenticate, decode};
use ca2ad_sim::{
    Algorithm as Scheme, DAY, Key,
    snp::{self, Endorser, Guest, POLICY_DEBUG},
    x509::{Attribute, CRL_SIGN, Extension},
};

use crate::fixture::{Case, Guest as _, NOW, case, guest, run_all, tampered};

/// The simulated Genoa meets it exactly.
const FLOOR: &str = "[[sev-snp.floors]]
    product = 'Genoa'
    tcb = { boot_loader = 12, tee = 1, snp = 28, microcode = 88 }
    firmware = '1.58.3'
    mitigations = 0xb";

pub fn cases() -> Vec<Case<Guest>> {
    [form(), certificates(), firmware(), guest_rules()].into_iter().flatten().collect()
}

fn form() -> Vec<Case<Guest>> {
    vec![
        tampered(Platform, |p| p.rules = "[tdx]\nimages = [{ mrtd = {a*48} }]".into()),
        tampered(Format, |p| p.raw.truncate(1183)),
        tampered(Format, |p| p.raw.splice(..0, *b"HCLA").for_each(drop)),
        tampered(Padding, |p| p.raw.push(0)),
        tampered(EventLog, |p| p.event_log = Some(Vec::new())),
        case(Version, |g| g.report.version = 6),
        case(Version, |g: &mut Guest| g.report.version = 1).given(|g| g.report.version = 2),
        case(Algorithm, |g| g.report.signature_algorithm = 2),
        case(SigningKey, |g| g.report.key_info = 7 << 2),
        case(Product, |g| g.report.cpuid = [0x1a, 0x50, 0]),
        case(ReservedBits, |g| g.report.policy &= !(1 << 17)),
        case(ReservedBits, |g| g.report.policy |= 1 << 26),
        case(ReservedBits, |g| g.report.platform_info |= 1 << 8),
        case(ReservedBits, |g| g.report.key_info |= 1 << 5),
        case(ReservedBits, |g| g.report.flips.push((0x182, 1))),
        case(ReservedBits, |g| g.report.flips.push((0x29f, 1))),
        case(ReservedBits, |g: &mut Guest| g.report.flips.push((0x1f8, 1))).given(|g| g.report.version = 4),
        tampered(ReservedBits, |p| p.raw[0x2d0] = 1),
        tampered(ReservedBits, |p| p.raw[1183] = 1),
        case(Signature, |g| g.report_signer = Key::p384()),
        tampered(Signature, |p| p.raw[0x140] ^= 1),
        case(ReportData, |g| g.report.report_data[63] = 1),
    ]
}

fn certificates() -> Vec<Case<Guest>> {
    vec![
        tampered(CollateralFormat, |p| p.files[0].truncate(500)),
        tampered(CollateralMissing, |p| drop(p.files.remove(0))),
        tampered(CollateralMissing, |p| drop(p.files.remove(3))).unless("require_crl = false"),
        tampered(CollateralMissing, |p| drop(p.files.remove(1))).given(|g| *g = vlek()),
        case(CollateralMissing, |g| g.crl.signer = g.ask.key.clone()),
        case(CollateralValidity, |g| g.crl.next_update = Some(NOW - 1)),
        case(CollateralValidity, |g: &mut Guest| g.crl.next_update = Some(NOW - 1)).under("require_crl = false"),
        case(CollateralValidity, |g| g.crl.this_update = NOW + DAY),
        case(Revocation, |g| g.crl.revoked = vec![7, g.ask.serial]),
        case(Revocation, |g: &mut Guest| g.crl.revoked = vec![g.ask.serial]).given(|g| *g = vlek()),
        tampered(Root, |p| p.root.0[0] ^= 1),
        case(CertificateChain, |g| g.vek.signer = g.ark.key.clone()),
        case(CertificateChain, |g| g.ask.signer = g.ask.key.clone()),
        case(CertificateChain, |g| (g.ask.ca, g.ask.path_length) = (Some(false), None)),
        case(CertificateChain, |g| g.ask.key_usage = Some(CRL_SIGN)),
        case(CertificateChain, |g| g.ask.extensions.push(unknown_critical())),
        case(CertificateChain, |g| g.vek.extensions.push(unknown_critical())),
        case(CertificateChain, |g| g.vek.ca = Some(true)),
        case(CertificateChain, |g| g.vek.algorithm = Scheme::RsaPkcs1Sha384),
        case(CertificateChain, |g| g.vek.algorithm = Scheme::RsaPssSha256),
        case(Algorithm, |g| {
            g.ask.key = Key::p256();
            (g.vek.signer, g.vek.algorithm) = (g.ask.key.clone(), Scheme::EcdsaSha256);
        }),
        case(CertificateNames, |g| g.vek.subject.set(Attribute::Organization, "Another")),
        case(CertificateNames, |g| g.ask.crl_address = Some("https://example.com/crl".into())),
        case(CertificateNames, |g| (g.ask.subject, g.vek.issuer) = (vlek().ask.subject, vlek().ask.subject)),
        case(CertificateValidity, |g| g.vek.not_after = NOW - 1),
        case(CertificateValidity, |g: &mut Guest| g.vek.not_before += 1).given(|g| g.vek.not_before = NOW + 300),
        case(CertificateValidity, |g| g.ask.not_after = NOW - 1),
        case(CertificateValidity, |g| g.ark.not_after = NOW - 1),
        case(SigningKey, |g| g.report.key_info = 1 << 2),
        case(SigningKey, |g| *g = vlek()).under("signing_keys = ['vcek']"),
        case(Product, |g| g.report.cpuid = [0x19, 0x01, 1]),
        case(CertificateTcb, |g| g.endorsement.tcb = Some(snp::Tcb::old(g.product))),
        case(CertificateTcb, |g| g.endorsement.tcb = None),
        case(CertificateTcb, |g: &mut Guest| g.report.reported_tcb.fmc = 0).given(|g| *g = turin()),
        case(CertificateChip, |g| g.report.chip_id[63] ^= 1),
        case(CertificateChip, |g| g.endorsement.hardware_id = None),
        case(CertificateChip, |g: &mut Guest| g.report.chip_id[8] = 1).given(|g| *g = turin()),
    ]
}

fn firmware() -> Vec<Case<Guest>> {
    const UNCOMMITTED: &str = "allow_uncommitted_firmware = true";
    const BY_MODEL: &str = "floors = [
        { product = 'Genoa', tcb = { snp = 28 } }, { product = 'Genoa', model = 0xa0, tcb = { microcode = 200 } }]";
    vec![
        case(TcbOrder, |g| (g.report.current_tcb.tee, g.report.committed_tcb.tee) = (0, 0)),
        case(TcbOrder, |g: &mut Guest| g.report.committed_tcb.snp += 1).under(UNCOMMITTED),
        case(TcbOrder, |g: &mut Guest| g.report.committed_firmware.build += 1).under(UNCOMMITTED),
        case(CommittedFirmware, |g: &mut Guest| g.report.committed_tcb.snp -= 1).unless(UNCOMMITTED),
        case(CommittedFirmware, |g: &mut Guest| g.report.committed_firmware.build -= 1).unless(UNCOMMITTED),
        // As one number, this TCB is above the floor.
        case(TcbFloor, |g: &mut Guest| {
            g.set_tcb(snp::Tcb { boot_loader: 11, microcode: 255, ..g.report.reported_tcb })
        })
        .under(FLOOR),
        case(TcbFloor, |g: &mut Guest| {
            g.report.reported_tcb.snp -= 1;
            g.endorsement.tcb = Some(g.report.reported_tcb);
        })
        .under(FLOOR),
        case(TcbFloor, |g: &mut Guest| g.report.launch_tcb.microcode -= 1)
            .under(FLOOR)
            .unless("floors = [{ product = 'Genoa', tcb = { microcode = 88 }, launch_tcb = { microcode = 87 } }]"),
        case(TcbFloor, |g| *g = turin()).under(FLOOR),
        case(TcbFloor, |g: &mut Guest| g.set_tcb(snp::Tcb { fmc: 0, ..g.report.reported_tcb }))
            .given(|g| *g = turin())
            .under("floors = [{ product = 'turin', tcb = { fmc = 1 } }]"),
        case(TcbFloor, |g: &mut Guest| g.report.cpuid[1] = 0xa0).under(BY_MODEL),
        case(TcbFloor, |g: &mut Guest| g.report.version = 2).under(BY_MODEL),
        case(FirmwareFloor, |g: &mut Guest| {
            g.report.current_firmware = snp::Firmware { major: 1, minor: 57, build: 99 };
            g.report.committed_firmware = g.report.current_firmware;
        })
        .under(FLOOR),
        case(Mitigations, |g: &mut Guest| g.report.current_mitigations = 0x1d).under(FLOOR),
        case(Mitigations, |g: &mut Guest| g.report.launch_mitigations = 0x3).under(FLOOR),
        case(Mitigations, |g: &mut Guest| g.report.version = 3).under(FLOOR),
    ]
}

fn guest_rules() -> Vec<Case<Guest>> {
    let case = case::<Guest>;
    vec![
        case(Debug, |g| g.report.policy |= POLICY_DEBUG).unless("allow_debug = true"),
        case(MigrationAgent, |g| g.report.policy |= 1 << 18).unless("allow_migration_agent = true"),
        case(GuestPolicy, |g| g.report.policy |= 1 << 21).unless("allow_cxl = true"),
        case(GuestPolicy, |g| g.report.policy |= 1 << 20).under("guest_policy.single_socket = false"),
        case(Abi, |g| g.report.policy = 0x3_00ff).given(|g| g.report.policy |= 0x0133).under("min_abi = '1.51'"),
        case(PlatformInfo, |g| g.report.platform_info &= !4).under("platform_info.ecc = true"),
        case(Vmpl, |g| g.report.vmpl = 1).unless("vmpl = 1"),
        case(Measurement, |g| g.report.measurement = [0xaa; 48]).unless("measurements = [{b*48}, {a*48}]"),
        case(HostData, |g| g.report.host_data[31] = 1).under("host_data = [{a*32}, {0*32}]"),
        case(FamilyId, |g| g.report.family_id[15] = 1).under("family_id = [{0*16}]"),
        case(ImageId, |g| g.report.image_id[15] = 1).under("image_id = [{0*16}]"),
        case(GuestSvn, |g| g.report.guest_svn = 1).given(|g| g.report.guest_svn = 2).under("min_guest_svn = 2"),
        case(ReportId, |g| g.report.report_id[0] = 0)
            .given(|g| g.report.report_id = [0xaa; 32])
            .under("report_id = [{a*32}]"),
        case(ReportIdMa, |g| g.report.report_id_ma[0] = 0)
            .given(|g| g.report.report_id_ma = [0xaa; 32])
            .under("report_id_ma = [{a*32}]"),
        case(ChipId, |g| g.report.chip_id = [0; 64])
            .given(|g| (g.report.chip_id, g.endorsement.hardware_id) = ([0xaa; 64], Some(vec![0xaa; 64])))
            .under("chip_id = [{a*64}]"),
        case(IdKey, |g| g.report.id_key_digest = [0; 48])
            .given(|g| g.report.id_key_digest = [0xaa; 48])
            .under("id_key_digest = [{a*48}]"),
        case(AuthorKey, |g| g.report.author_key_digest[0] = 0).given(with_author).under("author_key_digest = [{a*48}]"),
        case(AuthorKey, |g| g.report.key_info = 0).given(with_author).under("author_key_digest = [{a*48}]"),
    ]
}

fn vlek() -> Guest {
    Guest::new(snp::Product::Genoa, Endorser::Vlek, NOW)
}

fn turin() -> Guest {
    Guest::new(snp::Product::Turin, Endorser::Vcek, NOW)
}

fn with_author(guest: &mut Guest) {
    (guest.report.key_info, guest.report.author_key_digest) = (1, [0xaa; 48]);
}

fn unknown_critical() -> Extension {
    Extension { oid: vec![1, 2, 3], critical: true, value: vec![5, 0] }
}

#[test]
fn each_fault_is_refused_by_its_own_check() {
    run_all(&cases());
}

#[test]
fn every_version_product_and_kind_of_key_is_accepted_as_simulated() {
    for product in snp::Product::ALL {
        for (endorser, version) in
            [Endorser::Vcek, Endorser::Vlek].into_iter().flat_map(|key| (2..=5).map(move |v| (key, v)))
        {
            let mut guest = Guest::new(product, endorser, NOW);
            guest.report.version = version;
            let outcome = guest.present().appraise();
            // Nothing in such a report says that its TCB has Turin's layout.
            if (product, endorser, version) == (snp::Product::Turin, Endorser::Vlek, 2) {
                assert!(outcome.is_err());
                continue;
            }
            let appraisal = outcome.unwrap();
            let Claims::SevSnp(report) = appraisal.claims() else { panic!("{appraisal:?}") };
            assert_eq!(appraisal.assurance(), Assurance::Simulated);
            assert_eq!((report.version, report.product.unwrap().to_string()), (version, product.name().to_owned()));
        }
    }
}

#[test]
fn a_vcek_is_found_for_a_masked_chip_a_wrapped_id_and_a_wrong_product_extension() {
    let changes: [fn(&mut Guest); 4] = [
        |g| g.report.chip_id = [0; 64],
        |g| (g.report.chip_id, g.report.version) = ([0; 64], 2),
        |g| g.endorsement.hardware_id = Some([&[4, 64], &g.report.chip_id[..]].concat()),
        |g| g.endorsement.product_name = Some("Milan-B0".into()),
    ];
    for change in changes {
        assert_eq!(guest(change).present().refusal(), None);
    }
}

#[test]
fn each_flag_of_a_policy_reads_its_own_bit() {
    let guest_flags = [
        "smt",
        "",
        "",
        "",
        "single_socket",
        "",
        "aes_256_xts",
        "rapl_disabled",
        "ciphertext_hiding",
        "page_swap_disabled",
    ];
    for (bit, name) in (16..).zip(guest_flags).filter(|(_, name)| !name.is_empty()) {
        let presented = guest(|g: &mut Guest| g.report.policy = 1 << 17 | 1 << bit).present();
        let refusal = |value| presented.clone().under(&format!("guest_policy.{name} = {value}")).refusal();
        assert_eq!([true, false].map(refusal), [None, Some(GuestPolicy)], "{name}");
    }
    let platform_flags =
        ["smt", "tsme", "ecc", "rapl_disabled", "ciphertext_hiding", "alias_check_complete", "iommu_write_safe", "tio"];
    for (bit, name) in (0..).zip(platform_flags) {
        let presented = guest(|g: &mut Guest| g.report.platform_info = 1 << bit).present();
        let refusal = |value| presented.clone().under(&format!("platform_info.{name} = {value}")).refusal();
        assert_eq!([true, false].map(refusal), [None, Some(PlatformInfo)], "{name}");
    }
}

#[test]
fn an_appraisal_lasts_until_the_first_thing_that_it_relied_on_expires() {
    let changes: [fn(&mut Guest); 4] = [
        |g| g.crl.next_update = Some(NOW + 5),
        |g| g.vek.not_after = NOW + 5,
        |g| g.ask.not_after = NOW + 5,
        |g| g.ark.not_after = NOW + 5,
    ];
    for change in changes {
        assert_eq!(guest(change).present().appraise().unwrap().valid_until(), NOW + 5);
    }
}

#[test]
fn a_node_sees_its_own_root_and_chain_without_a_policy() {
    let signed = guest(|g: &mut Guest| g.report.policy |= POLICY_DEBUG).sign();
    let mut presented = Guest::sound().present();
    presented.raw.clone_from(&signed.report);
    let (evidence, table) =
        (presented.evidence(), Collateral::from_certificate_table(&signed.certificate_table).unwrap());

    assert_eq!(authenticate(&evidence, &table, NOW), Ok((presented.root, Assurance::Simulated)));
    assert_eq!(authenticate(&evidence, &Collateral::default(), NOW).unwrap_err().check, CollateralMissing);
    let chain = pem::parse_many(table.chain_pem(&evidence).unwrap()).unwrap();
    assert_eq!(chain.iter().map(pem::Pem::contents).collect::<Vec<_>>(), [&signed.vek, &signed.ask, &signed.ark]);
    let claims = decode(&evidence).unwrap();
    assert_eq!((claims.is_debug(), claims.signature()), (true, &signed.report[0x2a0..0x330]));
}
