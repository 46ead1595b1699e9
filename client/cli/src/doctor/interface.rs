//! The checks of the way to a report: platform, kernel, mount, driver, rights and quoting service.

use std::path::Path;

use ca2ad_tsm::{Cause, DEFAULT_FOLDER, Fault, Guest, Provider};

use super::{Finding, Grade};
use crate::files;

const FIRST_KERNEL: (u32, u32) = (6, 7);

/// Blames one check for the fault of a report, if it had one. That check hides those after it.
pub fn diagnose(guest: &Guest, folder: &Path, provider: Provider, fault: Option<Fault>) -> Vec<Finding> {
    let is_kernels = folder == Path::new(DEFAULT_FOLDER);
    let fault = fault.map(|fault| guest.explain(provider, folder, fault));
    let blamed = fault.as_ref().map(|fault| match fault.cause {
        Cause::Azure => "platform",
        Cause::Missing if is_kernels && guest.kernel.is_some_and(|version| version < FIRST_KERNEL) => "kernel",
        Cause::Missing if !is_kernels || guest.configfs_mounted == Some(false) => "mount",
        Cause::Missing | Cause::NoProvider | Cause::WrongProvider | Cause::NotTsm => "driver",
        Cause::Denied => "rights",
        _ => "quoting",
    });
    let kernel = guest.kernel.filter(|_| is_kernels).map(|(major, minor)| format!("Linux {major}.{minor}"));
    let passed = [
        ("platform", is_kernels.then(|| "no Azure paravisor is in the way".to_owned())),
        ("kernel", kernel),
        (
            "mount",
            Some(if is_kernels { "configfs is mounted".into() } else { format!("{} exists", files::name(folder)) }),
        ),
        // Only an entry tells its provider, and it takes rights to make one.
        ("driver", (blamed != Some("rights")).then(|| provider.to_string())),
        ("rights", Some("this user can make reports".to_owned())),
        ("quoting", Some("one report was made, and its entry removed".to_owned())),
    ];
    let mut is_hidden = false;
    let finding = |(name, passed): (&'static str, Option<String>)| match (&fault, passed) {
        (Some(fault), _) if blamed == Some(name) => {
            is_hidden = true;
            Grade::Failed.of(name, fault)
        }
        (_, Some(passed)) if !is_hidden => Grade::Ok.of(name, passed),
        _ if is_hidden || name == "driver" => Finding::hidden(name),
        _ => Grade::Skipped.of(name, "it does not bear on this folder"),
    };
    passed.map(finding).into()
}

#[cfg(test)]
mod tests {
    use ca2ad_tsm::Step;
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn each_fault_of_the_kernels_folder_fails_its_own_check_with_a_remedy() {
        let sound = Guest { on_azure: false, kernel: Some((6, 8)), configfs_mounted: Some(true) };
        let (missing, folder) = ((Step::Folder, Errno::NOENT), Path::new(DEFAULT_FOLDER));
        for (guest, (step, errno), check, remedy) in [
            (Guest { on_azure: true, ..sound }, missing, "platform", "not supported yet"),
            (Guest { kernel: Some((6, 6)), ..sound }, missing, "kernel", "6.7 or later"),
            (Guest { configfs_mounted: Some(false), ..sound }, missing, "mount", "mount -t configfs"),
            (sound, missing, "driver", "modprobe tdx_guest"),
            (sound, (Step::Folder, Errno::NXIO), "driver", "modprobe tdx_guest"),
            (sound, (Step::Folder, Errno::ACCESS), "rights", "run as root"),
            (sound, (Step::Blob, Errno::TIMEDOUT), "quoting", "QGS"),
        ] {
            let fault = Fault::of(Provider::TdxGuest, folder, step, &errno.into());
            let findings = diagnose(&guest, folder, Provider::TdxGuest, Some(fault));
            let at = findings.iter().position(|finding| finding.status == Grade::Failed).unwrap();
            assert!(findings[at].name == check && findings[at].message.contains(remedy), "{findings:?}");
            assert!(findings[at + 1..].iter().all(|finding| finding.status == Grade::Skipped), "{findings:?}");
        }
        let backported = Guest { kernel: Some((5, 14)), ..sound };
        assert!(diagnose(&backported, folder, Provider::SevGuest, None).iter().all(|one| one.status == Grade::Ok));
    }
}
