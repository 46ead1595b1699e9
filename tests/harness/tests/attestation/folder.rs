//! The simulator's folder behaves as the kernel's does.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    thread,
};

use ca2ad_tests::{Simulator, wait_for};
use rustix::io::Errno;

use crate::support::DATA;

struct Entry(PathBuf);

impl Entry {
    fn new(simulator: &Simulator, name: &str) -> Self {
        fs::create_dir(simulator.folder().join(name)).unwrap();
        Self(simulator.folder().join(name))
    }

    fn read(&self, file: &str) -> Result<Vec<u8>, Errno> {
        errno(fs::read(self.0.join(file)))
    }

    fn text(&self, file: &str) -> String {
        String::from_utf8(self.read(file).unwrap()).unwrap()
    }

    fn write(&self, file: &str, bytes: impl AsRef<[u8]>) -> Result<(), Errno> {
        errno(fs::write(self.0.join(file), bytes))
    }

    fn report(&self) -> Result<Vec<u8>, Errno> {
        self.write("inblob", DATA).and_then(|()| self.read("outblob"))
    }

    fn listing(&self) -> String {
        let line = |file: fs::DirEntry| {
            format!("{} {:o}", file.file_name().display(), file.metadata().unwrap().permissions().mode() & 0o777)
        };
        let mut lines: Vec<_> = fs::read_dir(&self.0).unwrap().flatten().map(line).collect();
        lines.sort();
        lines.join(", ")
    }
}

fn errno<T>(result: io::Result<T>) -> Result<T, Errno> {
    result.map_err(|error| Errno::from_io_error(&error).unwrap())
}

#[tokio::test]
async fn an_entry_has_its_providers_files_with_their_modes_and_only_rmdir_removes_it() {
    let snp = "auxblob 444, generation 444, inblob 200, outblob 444, privlevel 200, privlevel_floor 444, provider 444";
    let tdx = "generation 444, inblob 200, outblob 444, provider 444";
    for (platform, provider, files) in [("sev-snp", "sev_guest\n", snp), ("tdx", "tdx_guest\n", tdx)] {
        let simulator = Simulator::start(platform).await;
        let entry = Entry::new(&simulator, "a");
        assert_eq!((entry.listing(), entry.text("provider")), (files.into(), provider.into()));
        assert_eq!(entry.read("inblob"), Err(Errno::ACCESS));
        assert_eq!(entry.write("outblob", "x"), Err(Errno::ACCESS));
        assert_eq!(entry.write("notes", "x"), Err(Errno::ACCESS));
        assert_eq!(errno(fs::remove_file(entry.0.join("inblob"))), Err(Errno::PERM));
        assert_eq!(errno(fs::create_dir(entry.0.join("b"))), Err(Errno::PERM));
        assert_eq!(errno(fs::create_dir(&entry.0)), Err(Errno::EXIST));
        assert_eq!(errno(fs::rename(&entry.0, simulator.folder().join("b"))), Err(Errno::PERM));

        entry.write("inblob", DATA).unwrap();
        fs::remove_dir(&entry.0).unwrap();
        assert_eq!(entry.read("provider"), Err(Errno::NOENT));
        assert_eq!(Entry::new(&simulator, "a").text("generation"), "0\n");
    }
}

#[tokio::test]
async fn a_long_listing_loses_no_entry_while_entries_are_removed() {
    let simulator = Simulator::start("tdx").await;
    (0..1000).for_each(|number| drop(Entry::new(&simulator, &format!("{number:0100}"))));
    let removed = fs::read_dir(simulator.folder()).unwrap().flat_map(|entry| fs::remove_dir(entry?.path())).count();
    assert_eq!((removed, simulator.entries().len()), (1000, 0));
}

#[tokio::test]
async fn inblob_takes_effect_on_close_and_must_be_64_bytes_when_a_blob_is_read() {
    let simulator = Simulator::start("sev-snp").await;
    let entry = Entry::new(&simulator, "a");
    assert_eq!(entry.read("outblob"), Err(Errno::INVAL));
    assert_eq!(entry.write("inblob", [0; 65]), Err(Errno::FBIG));
    assert_eq!((entry.write("inblob", [0; 63]), entry.read("auxblob")), (Ok(()), Err(Errno::INVAL)));

    // A process that another test starts just now would close its copy of the file, so there are a few tries.
    let is_deferred = |number: u8| {
        let entry = Entry::new(&simulator, &number.to_string());
        let mut inblob = File::create(entry.0.join("inblob")).unwrap();
        DATA.chunks(32).for_each(|half| inblob.write_all(half).unwrap());
        let before = entry.text("generation");
        drop(inblob);
        assert_eq!(entry.read("outblob").unwrap()[0x50..0x90], DATA);
        (before, entry.text("generation")) == ("0\n".into(), "1\n".into())
    };
    assert!((0..10).any(is_deferred));
}

#[tokio::test]
async fn the_first_read_makes_the_report_and_it_is_kept_until_the_next_write_even_if_empty() {
    let simulator = Simulator::start("sev-snp --fail empty").await;
    let entry = Entry::new(&simulator, "a");
    assert_eq!((entry.report(), entry.read("outblob")), (Ok(vec![]), Ok(vec![])));
    entry.write("inblob", DATA).unwrap();
    assert_eq!(simulator.counts().requests, 1);
    assert!(!entry.read("auxblob").unwrap().is_empty());
    assert_eq!(entry.read("outblob"), entry.read("outblob"));
    assert_eq!((simulator.counts().requests, simulator.counts().reports), (2, 1));
}

#[tokio::test]
async fn privlevel_starts_at_zero_and_takes_the_floor_to_three() {
    let simulator = Simulator::start("sev-snp --privlevel-floor 1").await;
    let entry = Entry::new(&simulator, "a");
    assert_eq!((entry.text("privlevel_floor"), entry.report()), ("1\n".into(), Err(Errno::INVAL)));
    for bad in ["0", "4", "-1", "one", " 1"] {
        assert_eq!(entry.write("privlevel", bad), Err(Errno::INVAL), "{bad}");
    }
    for (text, level) in [("1", 1), ("3\n", 3)] {
        entry.write("privlevel", text).unwrap();
        assert_eq!(entry.read("outblob").unwrap()[0x30], level);
    }
    assert_eq!(entry.text("generation"), "3\n");
}

#[tokio::test]
async fn calls_on_other_entries_wait_while_a_report_is_made() {
    let simulator = Simulator::start("tdx --delay 1s").await;
    let (slow, other) = (Entry::new(&simulator, "a"), Entry::new(&simulator, "b"));
    let reader = thread::spawn(move || slow.report());
    wait_for("the report to start", async || (simulator.counts().requests == 1).then_some(())).await;
    other.text("generation");
    assert_eq!(simulator.counts().reports, 1);
    reader.join().unwrap().unwrap();
}

#[tokio::test]
async fn faults_come_once_a_number_of_times_or_at_every_nth_request() {
    let simulator = Simulator::start("tdx --fail eio --fail EBUSY:2 --fail ENXIO:every-5").await;
    let entry = Entry::new(&simulator, "a");
    let errors = |count| (0..count).map(|_| entry.report().err().map_or(0, Errno::raw_os_error)).collect::<Vec<_>>();
    assert_eq!(errors(10), [5, 16, 16, 0, 6, 0, 0, 0, 0, 6]);
    simulator.set_faults("--fail EINVAL:always");
    assert_eq!(errors(5), [22; 5]);
    simulator.set_faults("--throttle 1h");
    assert_eq!(errors(3), [0, 16, 16]);
}

#[tokio::test]
async fn an_snp_guest_that_keeps_pushing_a_throttling_host_loses_its_key() {
    let simulator = Simulator::start("sev-snp --throttle 1900ms").await;
    let entry = Entry::new(&simulator, "a");
    assert_eq!((0..10).find_map(|_| entry.report().err()), Some(Errno::TIMEDOUT));
    assert_eq!((entry.report(), simulator.counts().key_lost), (Err(Errno::NOTTY), true));
    simulator.set_faults("");
    assert!(entry.report().is_ok() && !simulator.counts().key_lost);
}
