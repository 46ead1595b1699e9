//! Power cuts under load. Killing a process leaves its writes in the page cache, so here the state folder is on an
//! ext4 image, and a cut is a copy of that image: it has only what the kernel had sent to the device.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use ca2ad_ledger::{
    commits::Commits,
    segment::{HEADER_BYTES, Header},
};
use futures_util::future::join_all;

use crate::support::*;

const CUTS: usize = 20;
const CALLERS: usize = 8;

/// A file system on an image, unmounted when dropped.
struct Mounted(PathBuf);

/// No write reaches a file on this file system until it is dropped.
struct Frozen<'a>(&'a Mounted);

impl Mounted {
    fn new(image: &Path, mebibytes: u64, at: PathBuf) -> Self {
        File::create(image).unwrap().set_len(mebibytes << 20).unwrap();
        run(Command::new("mkfs.ext4").args(["-q", "-b", "4096"]).arg(image));
        fs::create_dir(&at).unwrap();
        Self::existing(image, at)
    }

    fn existing(image: &Path, at: PathBuf) -> Self {
        run(Command::new("mount").args(["-o", "loop"]).arg(image).arg(&at));
        Self(at)
    }

    fn freeze(&self) -> Frozen<'_> {
        run(Command::new("fsfreeze").arg("--freeze").arg(&self.0));
        Frozen(self)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        run(Command::new("fsfreeze").arg("--unfreeze").arg(&self.0.0));
    }
}

fn run(command: &mut Command) {
    let succeeded = command.status().is_ok_and(|status| status.success());
    assert!(succeeded || std::thread::panicking(), "{command:?} failed");
}

fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("--sparse=always").arg(from).arg(to));
}

#[tokio::test]
async fn twenty_power_cuts_under_load_lose_no_acknowledged_entry() {
    let (root, scratch) = (Root::generate(), temp_dir());
    // The image lies on a file system of its own. Freezing that stops the device, and syncs nothing above it.
    let host = Mounted::new(&scratch.path().join("host.img"), 256, scratch.path().join("host"));
    let (image, cut, at) = (host.0.join("disk.img"), scratch.path().join("cut.img"), scratch.path().join("disk"));
    let mut disk = Mounted::new(&image, 64, at.clone());
    let mut node = Node::new(json!({"researcher": {"trusted_roots": [root.public()], "allow": ["search"]}}));
    node.config["state_dir"] = json!(at.join("state"));
    node.start().await;
    let (callee, holder) = (node.client("researcher"), Holder::under(&root));
    let identity = callee.key().await;
    let folders = format!("--state-dir {0}/state --to {0}/archive", at.display());
    let acknowledged = RefCell::new(BTreeMap::new());

    for round in 0..CUTS {
        let calls = join_all((0..CALLERS).map(async |_| {
            loop {
                let admission = admitted(&callee, &holder.request(&callee, b"question").await).await;
                let earlier = acknowledged.borrow_mut().insert(admission.entry_index, admission.call_id);
                assert_eq!(earlier, None, "an acknowledged entry's index was used again");
                release(&callee, &admission.admission).await;
            }
        }));
        // Every other cut also meets the sealing and archiving of segments.
        let archiving = async {
            if round % 2 == 0 {
                return std::future::pending::<()>().await;
            }
            loop {
                node.ctl_ok(&format!("ledger archive {folders} --seal")).await;
            }
        };
        let power_cut = async {
            let enough = acknowledged.borrow().len() + 10 + round * 37 % 50;
            wait_for("calls to be admitted", async || (acknowledged.borrow().len() >= enough).then_some(())).await;
            let frozen = host.freeze();
            copy(&image, &cut);
            // Whatever is answered while the device stands still must be in the copy as well.
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            frozen
        };
        let mut archiving = Box::pin(archiving);
        let frozen = tokio::select! {
            frozen = power_cut => frozen,
            _ = calls => unreachable!("the load never ends"),
            () = &mut archiving => unreachable!("the archiving never ends"),
        };
        drop(frozen);
        // A process that waits for the device can end only after the thaw.
        drop(archiving);
        node.kill().await;
        drop(disk);
        fs::remove_file(&image).unwrap();
        copy(&cut, &image);
        disk = Mounted::existing(&image, at.clone());
        node.start().await;
        // The boot entry is the last, so all that the start found is before it.
        let (boot, last) = (checkpoint(&node).await.size - 1, *acknowledged.borrow().last_key_value().unwrap().0);
        assert!(last < boot, "cut {round} left {boot} entries, and entry {last} was acknowledged");
    }

    assert_eq!(callee.key().await, identity);
    let verified = node.ctl_ok(&format!("ledger verify {}", folders.replace("--to", "--archive"))).await;
    assert_eq!((&verified["runs"], &verified["archived"]), (&json!(CUTS + 1), &json!(0)));
    assert!(!bodies(&node.client(""), "archive").await.is_empty(), "no segment was archived");
    node.stop().await;
    let files = files_under(&at.join("archive")).into_iter().chain(files_under(&at.join("state/log")));
    let mut found = BTreeMap::new();
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "seg")) {
        let bytes = fs::read(path).unwrap();
        let (header, mut index) = (Header::decode(&bytes).unwrap(), 0..);
        let mut commits = Commits::new(header, &bytes[HEADER_BYTES..], false);
        while let Some(commit) = commits.read().unwrap() {
            for (leaf, number) in commit.leaves.into_iter().zip(&mut index) {
                found.insert(header.first + number, parse(&leaf.entry.unwrap())["body"]["call_id"].take());
            }
        }
    }
    for (index, call_id) in acknowledged.into_inner() {
        assert_eq!(found.get(&index), Some(&json!(call_id)), "entry {index} was acknowledged, and is lost");
    }
}
