//! Holds an authentic report to a policy.

use sev::firmware::guest::GuestPolicy;

use super::{Product, SnpClaims};
use crate::{
    Bits, Check, Refusal, Version,
    policy::{Floor, SnpPolicy, check_pin},
    refusal::ensure,
    values::either,
};

pub(super) fn check(report: &SnpClaims, product: Product, policy: &SnpPolicy) -> Result<(), Refusal> {
    check_guest(report, policy)?;
    check_firmware(report, policy.allow_uncommitted_firmware)?;
    check_floors(report, product, &policy.floors)?;
    check_identity(report, policy)
}

fn check_guest(report: &SnpClaims, policy: &SnpPolicy) -> Result<(), Refusal> {
    let guest = GuestPolicy(report.guest_policy.0);
    let allows = |what| format!("the guest policy {}, which allows {what}", report.guest_policy);
    ensure!(policy.allow_debug || !report.debug, Debug, "a guest that cannot be debugged", allows("debugging"));
    ensure!(
        policy.allow_migration_agent || !guest.migrate_ma_allowed(),
        MigrationAgent,
        "a guest that can have no migration agent",
        allows("one"),
    );
    ensure!(policy.allow_cxl || !guest.cxl_allowed(), GuestPolicy, "a guest that cannot use CXL", allows("it"));
    let [minor, major, ..] = report.guest_policy.0.to_le_bytes();
    let abi = Version([major, minor]);
    ensure!(abi >= policy.min_abi, Abi, format!("a guest that demands ABI {} or later", policy.min_abi), abi);
    check_flags(Check::GuestPolicy, report.guest_policy, policy.guest_policy.by_bit())?;
    check_flags(Check::PlatformInfo, report.platform_info, policy.platform_info.by_bit())?;
    ensure!(report.vmpl == policy.vmpl, Vmpl, format!("VMPL {}", policy.vmpl), format!("VMPL {}", report.vmpl));
    check_pin(Check::SigningKey, policy.signing_keys.as_deref(), &report.signing_key)
}

fn check_flags<const N: usize>(check: Check, bits: Bits, rules: [(u32, &str, Option<bool>); N]) -> Result<(), Refusal> {
    for (bit, name, wanted) in rules {
        let found = bits.has(bit);
        if wanted == Some(!found) {
            return Err(check.refusal(format_args!("{name} = {}", !found), format_args!("{name} = {found} in {bits}")));
        }
    }
    Ok(())
}

fn check_firmware(report: &SnpClaims, allow_uncommitted: bool) -> Result<(), Refusal> {
    let SnpClaims { current_tcb, committed_tcb, current_firmware, committed_firmware, .. } = *report;
    for (name, tcb) in [("reported", report.reported_tcb), ("committed", committed_tcb)] {
        ensure!(current_tcb.meets(tcb), TcbOrder, format!("a {name} TCB at most the current {current_tcb}"), tcb);
    }
    let expected = format!("committed firmware at most the current {current_firmware}");
    ensure!(committed_firmware <= current_firmware, TcbOrder, expected, committed_firmware);
    // The host can roll firmware back as far as what is committed.
    ensure!(
        allow_uncommitted || (committed_firmware, committed_tcb) == (current_firmware, current_tcb),
        CommittedFirmware,
        format!("the current firmware {current_firmware} with TCB {current_tcb} to be committed"),
        format!("{committed_firmware} with TCB {committed_tcb}"),
    );
    Ok(())
}

fn check_floors(report: &SnpClaims, product: Product, floors: &[Floor]) -> Result<(), Refusal> {
    // A version 2 report names no model, so it must meet the floors of them all.
    let model = report.cpuid.map(|cpuid| cpuid.model);
    let applies = |floor: &&Floor| floor.product == product && floor.model.zip(model).is_none_or(|(a, b)| a == b);
    let name = |product, model: Option<u8>| match model {
        Some(model) => format!("{product} model {model:#04x}"),
        None => format!("{product}"),
    };
    ensure!(
        floors.is_empty() || floors.iter().any(|floor| applies(&floor)),
        TcbFloor,
        format!("a processor that has a floor: {}", either(floors.iter().map(|one| name(one.product, one.model)))),
        name(product, model),
    );
    for floor in floors.iter().filter(applies) {
        let launch_floor = floor.launch_tcb.unwrap_or(floor.tcb);
        for (name, tcb, floor) in
            [("reported", report.reported_tcb, floor.tcb), ("launch", report.launch_tcb, launch_floor)]
        {
            ensure!(tcb.meets(floor), TcbFloor, format!("a {name} TCB of at least {floor}"), tcb);
        }
        if let Some(least) = floor.firmware {
            let found = report.current_firmware;
            ensure!(found >= least, FirmwareFloor, format!("firmware {least} or later"), found);
        }
        for (name, vector, wanted) in [
            ("current", report.current_mitigations, floor.mitigations),
            ("launch", report.launch_mitigations, floor.launch_mitigations.unwrap_or(floor.mitigations)),
        ] {
            ensure!(vector.covers(wanted), Mitigations, format!("a {name} vector with the bits {wanted}"), vector);
        }
    }
    Ok(())
}

fn check_identity(report: &SnpClaims, policy: &SnpPolicy) -> Result<(), Refusal> {
    check_pin(Check::Measurement, Some(&policy.measurements), &report.measurement)?;
    check_pin(Check::HostData, policy.host_data.as_deref(), &report.host_data)?;
    check_pin(Check::ChipId, policy.chip_id.as_deref(), &report.chip_id)?;
    check_pin(Check::ReportId, policy.report_id.as_deref(), &report.report_id)?;
    check_pin(Check::ReportIdMa, policy.report_id_ma.as_deref(), &report.report_id_ma)?;
    check_pin(Check::IdKey, policy.id_key_digest.as_deref(), &report.id_key_digest)?;
    if let Some(allowed) = &policy.author_key_digest {
        let digest =
            report.author_key_digest.ok_or_else(|| Check::AuthorKey.refusal(either(allowed), "no author key"))?;
        check_pin(Check::AuthorKey, Some(allowed), &digest)?;
    }
    check_pin(Check::FamilyId, policy.family_id.as_deref(), &report.family_id)?;
    check_pin(Check::ImageId, policy.image_id.as_deref(), &report.image_id)?;
    let least = policy.min_guest_svn;
    ensure!(report.guest_svn >= least, GuestSvn, format!("a guest SVN of at least {least}"), report.guest_svn);
    Ok(())
}
