//! Each way in which a report fails, with its remedy.

use std::{fmt::Display, io, path::Path};

use ca2ad_profile::text::quoted;
use rustix::io::Errno;

use crate::Provider::{self, SevGuest, TdxGuest};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub cause: Cause,
    /// Names the cause and the remedy. Safe to print.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    // The guest is not set up for reports.
    Missing,
    Azure,
    Denied,
    NoProvider,
    WrongProvider,
    NotTsm,

    // Another attempt may work.
    Busy,
    Interrupted,
    QuoteFailed,
    Empty,
    Raced,

    // Another attempt would end the same way, or do harm.
    Rejected,
    RequestFailed,
    TooLarge,
    WrongData,
    Other,

    /// The SNP driver has wiped the key with which it talks to the firmware. Only a reboot brings it back.
    KeyLost,
}

impl Cause {
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Busy | Self::Interrupted | Self::QuoteFailed | Self::Empty | Self::Raced)
    }

    pub(crate) fn because(self, message: impl Display) -> Fault {
        Fault { cause: self, message: message.to_string() }
    }
}

/// What was being done. The same error number means different things at different steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Listing the folder, or making or removing an entry.
    Folder,
    /// Using this file of an entry, which asks nothing of the firmware.
    File(&'static str),
    /// Reading `outblob` or `auxblob`, which does.
    Blob,
}

impl Fault {
    /// [`Guest::explain`](crate::Guest::explain) can say more of a missing folder or provider.
    pub fn of(provider: Provider, folder: &Path, step: Step, error: &io::Error) -> Self {
        let errno = Errno::from_io_error(error);
        let folder = shown(folder);
        if let Some(fault) = errno.filter(|_| step == Step::Blob).and_then(|errno| Self::of_blob(provider, errno)) {
            return fault;
        }
        match (errno, step) {
            (Some(Errno::NOENT | Errno::NOTDIR), Step::Folder) => Cause::Missing
                .because(format_args!("there is no folder {folder}: correct the path, or start the simulator")),
            (Some(Errno::NOTCONN | Errno::CONNABORTED), _) => {
                Cause::Missing.because(format_args!("the simulator behind {folder} has ended: start it again"))
            }
            (Some(Errno::NOENT), Step::File("provider")) => Cause::NotTsm.because(format_args!(
                "{folder} is not a configfs-tsm folder, since its entries have no provider file: correct the path, \
                 load the {provider} driver, or start the simulator"
            )),
            (Some(Errno::NOENT), _) | (Some(Errno::EXIST), Step::Folder) => Self::raced(),
            (Some(Errno::ACCESS | Errno::PERM), _) => Cause::Denied.because(format_args!(
                "this user may not make reports in {folder}: run as root, who owns every new entry's files"
            )),
            (Some(Errno::ROFS), _) => Cause::Denied.because(format_args!(
                "{folder} is mounted read-only here: make it writable in the container or the systemd unit"
            )),
            (Some(Errno::NXIO), _) => Cause::NoProvider.because(format_args!(
                "no driver provides reports in {folder} (ENXIO): check that this is a confidential guest, and run \
                 `modprobe {provider}`"
            )),
            (Some(Errno::INVAL), Step::File("privlevel")) => Cause::Rejected.because(
                "the kernel refused its own privlevel_floor as the privilege level (EINVAL): check the sev_guest \
                 module's vmpck_id",
            ),
            (_, Step::Folder) => Cause::Other.because(format_args!("cannot use {folder}: {error}")),
            (_, Step::File(name)) => Cause::Other.because(format_args!("cannot use {name} in {folder}: {error}")),
            (_, Step::Blob) => Cause::Other.because(format_args!("cannot read a report in {folder}: {error}")),
        }
    }

    fn of_blob(provider: Provider, errno: Errno) -> Option<Self> {
        const REBOOT: &str = "No report can be made until the guest is rebooted";
        Some(match (provider, errno) {
            (SevGuest, Errno::TIMEDOUT) => Cause::KeyLost.because(format_args!(
                "the host throttled a report for 60 s (ETIMEDOUT), so the kernel wiped its SNP message key. {REBOOT}; \
                 then leave more time between reports"
            )),
            (SevGuest, Errno::BADMSG) => Cause::KeyLost.because(format_args!(
                "the firmware's answer did not authenticate (EBADMSG), so the kernel wiped its SNP message key. {REBOOT}"
            )),
            (SevGuest, Errno::NOTTY) => Cause::KeyLost.because(format_args!(
                "the kernel has wiped its SNP message key after a failed request (ENOTTY). {REBOOT}"
            )),
            // The key survives only if the host's certificates were too large. The next request tells, without
            // reaching the host.
            (SevGuest, Errno::IO) => Cause::RequestFailed.because(
                "the SNP guest request failed (EIO), which usually costs the message key: if dmesg says that the \
                 VMPCK is disabled, reboot the guest; if not, the host's certificates are too large",
            ),
            (SevGuest, Errno::INVAL) => Cause::Rejected.because(
                "the SNP firmware refused the request's privilege level or signing key (EINVAL): ask the host's \
                 operator whether a VCEK or VLEK is enabled",
            ),
            (SevGuest, Errno::NXIO) => Cause::Rejected.because(
                "the SNP firmware gave a status that the driver does not know, or the driver was unloaded (ENXIO): \
                 see dmesg",
            ),
            (TdxGuest, Errno::INVAL) => {
                Cause::Rejected.because("the TDX driver or module refused the request (EINVAL): see dmesg")
            }
            (TdxGuest, Errno::IO) => Cause::QuoteFailed
                .because(format_args!("the host refused the call for a quote (EIO): {QUOTING_SERVICE}")),
            (TdxGuest, Errno::TIMEDOUT) => Cause::QuoteFailed
                .because(format_args!("the host gave no quote in 30 s (ETIMEDOUT): {QUOTING_SERVICE}")),
            (_, Errno::BUSY | Errno::AGAIN) => Cause::Busy.because(format_args!(
                "the host is busy with an earlier request, or limits their rate ({}): try later, or leave more time \
                 between reports",
                if errno == Errno::BUSY { "EBUSY" } else { "EAGAIN" }
            )),
            (_, Errno::INTR) => {
                Cause::Interrupted.because("a signal interrupted the wait for a report (EINTR): try again")
            }
            (_, Errno::FBIG) => Cause::TooLarge
                .because("the report or its certificates exceed the kernel's limit (EFBIG): use a newer kernel"),
            _ => return None,
        })
    }

    /// An entry's `generation` counts writes that were not ours, or the entry is gone.
    pub fn raced() -> Self {
        Cause::Raced.because(
            "another process changed or removed our configfs-tsm entry: stop whatever touches entries not its own",
        )
    }

    pub fn too_large(file: &str, limit: usize) -> Self {
        Cause::TooLarge.because(format_args!(
            "{file} holds more than {limit} bytes, far more than any known platform gives: check the folder's path"
        ))
    }

    pub fn not_a_number(file: &str, found: &str) -> Self {
        Cause::NotTsm.because(format_args!("{file} holds {}, not a number: check the folder's path", quoted(found)))
    }

    pub(crate) fn wrong_provider(wanted: Provider, found: &str) -> Self {
        Cause::WrongProvider.because(format_args!(
            "this guest's reports come from {}, not {wanted}: configure the platform that the guest runs on",
            quoted(found)
        ))
    }

    pub(crate) fn empty(provider: Provider) -> Self {
        Cause::Empty.because(match provider {
            SevGuest => "the firmware gave an empty report: see dmesg".into(),
            TdxGuest => format!("the host gave an empty quote: {QUOTING_SERVICE}"),
        })
    }

    pub(crate) fn unknown_quote() -> Self {
        Cause::WrongData.because("the host gave something other than a quote of version 4 or 5: upgrade ca2ad")
    }

    pub(crate) fn wrong_data() -> Self {
        Cause::WrongData.because("the report does not hold the data that we asked for: tell the host's operator")
    }
}

const QUOTING_SERVICE: &str = "ask the host's operator to check that its quoting service (QGS) runs and is registered";

fn shown(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}
