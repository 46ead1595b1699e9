//! Replays the firmware's event log (CCEL), which is in the TCG's crypto-agile format.

use aws_lc_rs::digest::{SHA384, digest};

use crate::{Check, Hex, Refusal, limits, refusal::ensure, values::Reader};

const EV_NO_ACTION: u32 = 3;
const SHA384_ID: u16 = 0x000c;
/// The TCG's registry has about this many digests.
const MAX_ALGORITHMS: u32 = 16;

pub(super) fn check(log: &[u8], rtmrs: &[Hex<48>; 4]) -> Result<(), Refusal> {
    let (length, limit) = (log.len(), limits::EVENT_LOG_BYTES);
    ensure!(length <= limit, EventLog, format!("a log of at most {limit} bytes"), format!("{length} bytes"));
    let mut reader = Reader(log);
    let replayed = replay(&mut reader).ok_or_else(|| {
        Check::EventLog
            .refusal("a TCG event log with SHA-384", format_args!("a fault at byte {}", length - reader.0.len()))
    })?;
    for (index, (rtmr, replayed)) in rtmrs.iter().zip(replayed.map(Hex)).enumerate() {
        ensure!(*rtmr == replayed, EventLog, format!("the log to replay to RTMR{index} {rtmr}"), replayed);
    }
    Ok(())
}

fn replay(log: &mut Reader<'_>) -> Option<[[u8; 48]; 4]> {
    // The area is larger than the log. Firmware fills the rest with ones or zeros.
    let filler = log.0.last().copied().filter(|byte| matches!(byte, 0x00 | 0xff));
    let unused = log.0.iter().rev().take_while(|byte| Some(**byte) == filler).count();
    let sizes = digest_sizes(log)?;
    let mut rtmrs = [[0; 48]; 4];
    while log.0.len() > unused {
        let (register, kind, count) = (log.u32()?, log.u32()?, log.u32()?);
        let mut measured = None;
        for _ in 0..count {
            let algorithm = log.u16()?;
            let (_, size) = sizes.iter().find(|(id, _)| *id == algorithm)?;
            let value = log.bytes((*size).into())?;
            if algorithm == SHA384_ID && measured.replace(value).is_some() {
                return None;
            }
        }
        log.sized()?;
        // Register 0 is MRTD, which no event extends.
        if kind != EV_NO_ACTION && register != 0 {
            let rtmr: &mut [u8; 48] = rtmrs.get_mut(register as usize - 1)?;
            *rtmr = digest(&SHA384, &[rtmr, measured?].concat()).as_ref().try_into().ok()?;
        }
    }
    Some(rtmrs)
}

/// The first event is in the older SHA-1 format, and lists the digests of those that follow.
fn digest_sizes(log: &mut Reader<'_>) -> Option<Vec<(u16, u16)>> {
    let (_register, kind, _sha1) = (log.u32()?, log.u32()?, log.bytes(20)?);
    let mut event = Reader(log.sized()?);
    let (signature, _versions) = (event.bytes(16)?, event.bytes(8)?);
    let count = event.u32().filter(|count| *count <= MAX_ALGORITHMS)?;
    let sizes: Vec<_> = (0..count).map(|_| Some((event.u16()?, event.u16()?))).collect::<Option<_>>()?;
    let sha384 = sizes.iter().find(|(id, _)| *id == SHA384_ID);
    (kind == EV_NO_ACTION && signature == b"Spec ID Event03\0" && sha384 == Some(&(SHA384_ID, 48))).then_some(sizes)
}
