//! A CCEL event log: TCG's crypto-agile format with SHA-384 alone.

use crate::sha384;

const EV_NO_ACTION: u32 = 3;
const SHA384_ID: u16 = 0x0c;

#[derive(Debug, Clone)]
pub struct EventLog {
    pub events: Vec<Event>,
    /// The firmware's area is filled to this size with 0xFF.
    pub size: usize,
}

#[derive(Debug, Clone)]
pub struct Event {
    /// The RTMR's number plus one.
    pub index: u32,
    pub kind: u32,
    pub digest: [u8; 48],
    pub data: Vec<u8>,
}

impl Event {
    pub fn new(rtmr: u32, kind: u32, data: &[u8]) -> Self {
        Self { index: rtmr + 1, kind, digest: sha384(data), data: data.to_vec() }
    }
}

impl Default for EventLog {
    /// A short boot, which leaves RTMR3 at zero.
    fn default() -> Self {
        let (separator, ipl, action) = (4, 0x0d, 0x8000_0007);
        let events = vec![
            Event::new(0, action, b"simulated firmware configuration"),
            Event::new(0, separator, &[0; 4]),
            Event::new(1, action, b"simulated boot loader"),
            Event::new(1, separator, &[0; 4]),
            Event::new(2, ipl, b"simulated kernel"),
            Event::new(2, ipl, b"simulated command line"),
        ];
        Self { events, size: 64 << 10 }
    }
}

impl EventLog {
    /// The RTMRs that these events lead to.
    pub fn replay(&self) -> [[u8; 48]; 4] {
        [1, 2, 3, 4].map(|index| {
            let events = self.events.iter().filter(|event| event.index == index && event.kind != EV_NO_ACTION);
            events.fold([0; 48], |value, event| sha384(&[value, event.digest].concat()))
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let (number, algorithm) = (u32::to_le_bytes, SHA384_ID.to_le_bytes());
        // Platform class 0, version 2.0, 64-bit words, one algorithm of 48 bytes, no vendor data.
        let spec = [&b"Spec ID Event03\0"[..], &number(0), &[0, 2, 0, 2], &number(1), &algorithm, &[48, 0, 0]].concat();
        // The first event has the old format, with room for a SHA-1 digest.
        let mut log = [&number(1)[..], &number(EV_NO_ACTION), &[0; 20], &number(spec.len() as u32), &spec].concat();
        for Event { index, kind, digest, data } in &self.events {
            let length = number(data.len() as u32);
            log.extend([&number(*index)[..], &number(*kind), &number(1), &algorithm, digest, &length, data].concat());
        }
        log.resize(log.len().max(self.size), 0xff);
        log
    }
}
