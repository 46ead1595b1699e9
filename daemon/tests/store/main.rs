//! The store on real files.

mod crashes;
mod fixture;
mod full_disk;
mod lookups;
mod snapshots;
mod support;
mod tampering;
mod writing;
