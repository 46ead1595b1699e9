//! Why a guest has no report interface, as far as its local files tell.

use std::path::Path;

use crate::{Cause, DEFAULT_FOLDER, Fault, Provider};

/// Every Azure VM has this chassis tag. No file says whether a paravisor is present.
const AZURE_TAG: &str = "7783-7084-3265-9085-8269-3286-77";
const FIRST_KERNEL: (u32, u32) = (6, 7);

/// What could not be read is `None`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guest {
    pub on_azure: bool,
    /// The major and minor version.
    pub kernel: Option<(u32, u32)>,
    pub configfs_mounted: Option<bool>,
}

impl Guest {
    /// `read` gives the text of a local file: `|path| fs::read_to_string(path).ok()`.
    pub fn observe(read: impl Fn(&str) -> Option<String>) -> Self {
        let version = |release: String| {
            let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
            numbers.next()?.zip(numbers.next()?)
        };
        Self {
            on_azure: read("/sys/class/dmi/id/chassis_asset_tag").is_some_and(|tag| tag.trim() == AZURE_TAG),
            kernel: read("/proc/sys/kernel/osrelease").and_then(version),
            configfs_mounted: read("/proc/self/mounts")
                .map(|mounts| mounts.lines().any(|mount| mount.contains(" /sys/kernel/config configfs "))),
        }
    }

    /// Says why the kernel's folder or its provider is missing. Any other fault comes back as it was, and so does
    /// a fault of another folder: a simulator may well run on Azure, or on an old kernel.
    pub fn explain(&self, provider: Provider, folder: &Path, fault: Fault) -> Fault {
        if folder != Path::new(DEFAULT_FOLDER) {
            return fault;
        }
        let missing = |why: &str| Cause::Missing.because(format_args!("there is no {DEFAULT_FOLDER}: {why}"));
        match (fault.cause, self.kernel) {
            (Cause::Missing | Cause::NoProvider | Cause::NotTsm, _) if self.on_azure => Cause::Azure.because(
                "this is an Azure VM without configfs-tsm reports. Azure's confidential VMs attest through a \
                 paravisor and its vTPM, and those guests are not supported yet",
            ),
            (Cause::Missing, Some((major, minor))) if (major, minor) < FIRST_KERNEL => {
                missing(&format!("it needs Linux 6.7 or later, and this is {major}.{minor}"))
            }
            (Cause::Missing, _) if self.configfs_mounted == Some(false) => missing(
                "configfs is not mounted. Run `mount -t configfs none /sys/kernel/config`, or pass the folder into \
                 the container",
            ),
            (Cause::Missing, _) => missing(&format!(
                "check that this is a confidential guest, and run `modprobe {provider}`. Ubuntu may keep that driver \
                 in linux-modules-extra"
            )),
            _ => fault,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use rustix::io::Errno;

    use super::*;
    use crate::Step;

    const MOUNTED: &str = "sysfs /sys sysfs rw 0 0\nconfigfs /sys/kernel/config configfs rw 0 0\n";
    const AZURE: &str = "7783-7084-3265-9085-8269-3286-77\n";

    fn explained(tag: &str, release: &str, mounts: &str, folder: &str, errno: Errno) -> Fault {
        let guest = Guest::observe(|path| match path {
            "/sys/class/dmi/id/chassis_asset_tag" => Some(tag.into()),
            "/proc/sys/kernel/osrelease" => Some(release.into()),
            "/proc/self/mounts" => Some(mounts.into()),
            _ => None,
        });
        let fault = Fault::of(Provider::TdxGuest, folder.as_ref(), Step::Folder, &io::Error::from(errno));
        guest.explain(Provider::TdxGuest, folder.as_ref(), fault)
    }

    #[test]
    fn azure_is_named_only_when_the_kernels_own_interface_is_missing() {
        let on_azure = |folder, errno| explained(AZURE, "6.8.0-azure-fde\n", MOUNTED, folder, errno);
        assert!(on_azure(DEFAULT_FOLDER, Errno::NOENT).message.contains("not supported yet"));
        assert_eq!(on_azure(DEFAULT_FOLDER, Errno::NXIO).cause, Cause::Azure);
        assert_eq!(on_azure(DEFAULT_FOLDER, Errno::ACCESS).cause, Cause::Denied);
        assert_eq!(on_azure("/tmp/report", Errno::NOENT).cause, Cause::Missing);
    }

    #[test]
    fn a_missing_folder_is_traced_to_the_kernel_the_mount_or_the_driver() {
        for (release, mounts, remedy) in [
            ("5.15.0-91-generic\n", MOUNTED, "this is 5.15"),
            ("6.6.9\n", "", "this is 6.6"),
            ("6.10-rc1\n", "sysfs /sys sysfs rw 0 0\n", "mount -t configfs"),
            ("6.7.0\n", MOUNTED, "modprobe tdx_guest"),
            ("unheard of", MOUNTED, "modprobe tdx_guest"),
        ] {
            let fault = explained("\n", release, mounts, DEFAULT_FOLDER, Errno::NOENT);
            assert!(fault.message.contains(remedy), "{release}: {fault}");
        }
    }
}
