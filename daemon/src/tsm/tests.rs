//! The queue against a made-up kernel, mostly on a made-up clock. `tests/attestation` has the real file system.

use std::sync::mpsc;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{pace::BURST, queue::MAX_ATTEMPTS, *};

const SECOND: Duration = Duration::from_secs(1);
const QUICK: Duration = Duration::from_millis(8);
const ALICE: Lane = Lane::Known(PublicKey([1; 32]));
const BOB: Lane = Lane::Known(PublicKey([2; 32]));

struct Bench {
    queue: Queue,
    now: Instant,
    /// How long the kernel takes, and how it fails.
    takes: Duration,
    fails: Option<Cause>,
    attempts: Vec<(Lane, Instant)>,
}

impl Bench {
    fn new(provider: Provider, interval: Duration) -> Self {
        let now = Instant::now();
        Self { queue: Queue::new(provider, interval, now), now, takes: QUICK, fails: None, attempts: Vec::new() }
    }

    fn ask(&mut self, lane: Lane) -> Result<Pending, TsmError> {
        self.queue.request(lane, [7; 64], self.now)
    }

    fn fill(&mut self, lane: Lane) -> Vec<Pending> {
        let taken: Vec<_> = (0..1000).map_while(|_| self.ask(lane).ok()).collect();
        assert!(taken.len() < 1000, "the lane has no bound");
        taken
    }

    fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            match self.queue.next(self.now) {
                Next::Make(job) => {
                    self.attempts.push((job.lane, self.now));
                    self.now += self.takes;
                    let outcome = self.fails.map_or(Ok(report(&job.report_data)), |cause| Err(fault(cause)));
                    self.queue.finish(job, outcome, self.now);
                }
                Next::WaitUntil(time) => self.now = time.min(end),
                Next::Idle | Next::End => self.now = end,
            }
        }
    }

    /// Keeps these lanes full for a time.
    fn flood(&mut self, lanes: &[Lane], time: Duration) -> Vec<Pending> {
        let (end, mut pending) = (self.now + time, Vec::new());
        while self.now < end {
            pending.extend(lanes.iter().flat_map(|lane| self.fill(*lane)));
            self.run(SECOND / 10);
        }
        pending
    }

    fn attempts_of(&self, lane: Lane) -> usize {
        self.attempts.iter().filter(|(of, _)| *of == lane).count()
    }

    fn gaps(&self) -> Vec<Duration> {
        self.attempts.windows(2).map(|pair| pair[1].1 - pair[0].1).collect()
    }
}

fn report(data: &[u8; 64]) -> Report {
    Report { evidence: data.to_vec(), certificate_table: Vec::new() }
}

fn fault(cause: Cause) -> Fault {
    Fault { cause, message: format!("{cause:?}") }
}

#[test]
fn strangers_get_half_of_the_rate_and_a_short_queue() {
    let mut bench = Bench::new(Provider::SevGuest, SECOND);
    assert_eq!(bench.fill(Lane::Stranger).len(), 3);
    bench.flood(&[Lane::Stranger], 100 * SECOND);
    assert!((50..=52).contains(&bench.attempts.len()), "{}", bench.attempts.len());
}

#[test]
fn strangers_get_half_of_a_slow_kernels_time_whatever_the_interval() {
    let mut bench = Bench { takes: SECOND, ..Bench::new(Provider::TdxGuest, Duration::ZERO) };
    bench.flood(&[Lane::Stranger], 100 * SECOND);
    assert!((48..=52).contains(&bench.attempts.len()), "{}", bench.attempts.len());
}

#[test]
fn under_a_flood_of_strangers_we_and_known_peers_are_served_at_once() {
    let mut bench = Bench::new(Provider::SevGuest, 2 * SECOND);
    let _flood = bench.flood(&[Lane::Stranger], 30 * SECOND);
    let wanted = [bench.ask(Lane::Own), bench.ask(ALICE)];
    bench.run(SECOND / 10);
    assert!(wanted.iter().flatten().filter_map(Pending::answer).flatten().count() == 2);
}

#[test]
fn when_every_lane_is_full_each_kind_gets_a_third_and_known_peers_share_theirs() {
    let mut bench = Bench::new(Provider::SevGuest, SECOND);
    bench.flood(&[ALICE, BOB, Lane::Own, Lane::Stranger], 296 * SECOND);
    for (lane, share) in [(Lane::Own, 100), (Lane::Stranger, 100), (ALICE, 50), (BOB, 50)] {
        assert!(bench.attempts_of(lane).abs_diff(share) <= 2, "{lane:?} got {}", bench.attempts_of(lane));
    }
}

#[test]
fn a_known_peer_takes_room_from_one_that_has_filled_the_queue() {
    let mut bench = Bench::new(Provider::SevGuest, SECOND);
    let alices = bench.fill(ALICE);
    let bobs = bench.ask(BOB).unwrap();
    assert_eq!(alices.last().unwrap().answer(), Some(Err(TsmError::Overloaded)));
    bench.run(2 * QUICK);
    assert!(matches!(bobs.answer(), Some(Ok(_))));
    assert_eq!(bench.queue.counts(), Counts { made: 2, refused: 2, failed: 0 });
}

#[test]
fn a_request_that_is_dropped_costs_no_report_and_no_room() {
    let mut bench = Bench::new(Provider::TdxGuest, SECOND);
    let room = bench.fill(Lane::Own).len();
    assert_eq!(bench.fill(Lane::Own).len(), room);
    bench.run(20 * SECOND);
    assert_eq!(bench.attempts, []);
}

#[test]
fn a_transient_failure_is_retried_a_few_times_ever_more_slowly() {
    let mut bench = Bench { fails: Some(Cause::Busy), ..Bench::new(Provider::TdxGuest, SECOND / 2) };
    let pending = bench.ask(Lane::Own).unwrap();
    bench.run(60 * SECOND);
    assert_eq!(bench.attempts.len(), MAX_ATTEMPTS as usize);
    assert_eq!(bench.gaps(), [SECOND / 2, SECOND, 2 * SECOND].map(|rest| rest + QUICK));
    assert_eq!(pending.answer(), Some(Err(fault(Cause::Busy).into())));
    assert_eq!(bench.queue.trouble(bench.now), Some(fault(Cause::Busy).into()));

    bench.fails = None;
    let _pending = bench.ask(Lane::Own);
    bench.run(SECOND);
    assert_eq!(bench.queue.trouble(bench.now), None);
    assert_eq!(bench.queue.counts(), Counts { made: 1, refused: 0, failed: 1 });
}

#[test]
fn any_other_failure_is_not_retried() {
    let mut bench = Bench { fails: Some(Cause::RequestFailed), ..Bench::new(Provider::SevGuest, SECOND) };
    let _pending = bench.ask(Lane::Own);
    bench.run(60 * SECOND);
    assert_eq!(bench.attempts.len(), 1);
}

#[test]
fn a_lost_message_key_stops_everything_for_good() {
    let mut bench = Bench { fails: Some(Cause::KeyLost), ..Bench::new(Provider::SevGuest, SECOND) };
    let waiting = bench.fill(Lane::Own);
    bench.run(60 * SECOND);
    let lost = TsmError::from(fault(Cause::KeyLost));
    assert!(waiting.iter().all(|pending| pending.answer() == Some(Err(lost.clone()))));
    assert_eq!(bench.ask(Lane::Own).unwrap_err(), lost);
    assert_eq!(bench.attempts.len(), 1);
}

#[test]
fn a_throttling_snp_host_gets_longer_rests_until_it_stops() {
    let mut bench = Bench { takes: 2 * SECOND, ..Bench::new(Provider::SevGuest, SECOND / 10) };
    bench.flood(&[Lane::Own], 40 * SECOND);
    let rests: Vec<_> = bench.gaps().iter().map(|gap| gap.as_secs() - 2).collect();
    assert_eq!(rests, [2, 4, 8, 16]);
    assert_eq!(bench.ask(Lane::Own).unwrap_err(), TsmError::Overloaded, "its turn would come too late");

    bench.takes = QUICK;
    bench.flood(&[Lane::Own], 150 * SECOND);
    assert_eq!(bench.gaps().last(), Some(&(SECOND / 10)));
}

#[test]
fn a_kernel_that_does_not_answer_is_named_as_the_trouble() {
    let mut bench = Bench::new(Provider::TdxGuest, SECOND);
    let (_first, second) = (bench.ask(Lane::Own), bench.ask(Lane::Own).unwrap());
    let _held_by_the_kernel = bench.queue.next(bench.now);
    bench.now += PATIENCE;
    let _third = bench.ask(Lane::Own);
    assert_eq!(second.answer(), Some(Err(TsmError::NoAnswer)));
    assert_eq!(bench.queue.trouble(bench.now), Some(TsmError::NoAnswer));
}

#[tokio::test]
async fn an_asker_gives_up_by_its_own_clock() {
    let long_ago = Instant::now() - 2 * PATIENCE;
    let mut queue = Queue::new(Provider::TdxGuest, SECOND, long_ago);
    let mut ask = || queue.request(Lane::Own, [0; 64], long_ago).unwrap();
    assert_eq!(ask().wait(), Err(TsmError::NoAnswer));
    assert_eq!(ask().report().await, Err(TsmError::NoAnswer));
}

#[tokio::test]
async fn the_thread_answers_each_asker_and_closing_fails_those_that_wait() {
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel());
    let reports = Reports::start(Queue::new(Provider::TdxGuest, Duration::ZERO, Instant::now()), move |data| {
        if data[0] == 3 {
            entered.send(()).unwrap();
            released.recv().unwrap()
        }
        Ok(report(data))
    })
    .unwrap();
    let [first, second, held, last] = [1, 2, 3, 4].map(|n| reports.request(Lane::Own, [n; 64]).unwrap());
    assert_eq!(first.wait(), Ok(report(&[1; 64])));
    assert_eq!(second.report().await, Ok(report(&[2; 64])));
    has_entered.recv().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| reports.close());
        assert_eq!(last.wait(), Err(TsmError::Closed));
        release.send(()).unwrap();
    });
    assert_eq!(held.answer(), Some(Ok(report(&[3; 64]))), "closing waits for the report in hand");
    assert_eq!(reports.request(Lane::Own, [5; 64]).unwrap_err(), TsmError::Closed);
}

#[test]
fn a_folder_that_is_missing_or_ordinary_is_refused_and_left_as_it_was() {
    let temp = tempfile::tempdir().unwrap();
    let open = |folder: PathBuf, owner: &str, interval| {
        Reports::open(Settings { folder, provider: Provider::SevGuest, owner: owner.into(), interval }).err().unwrap()
    };
    let owner = "ab".repeat(16);
    for (folder, cause) in [(temp.path().join("absent"), Cause::Missing), (temp.path().into(), Cause::NotTsm)] {
        assert!(matches!(open(folder, &owner, SECOND), TsmError::Fault(fault) if fault.cause == cause));
    }
    assert!(matches!(open(temp.path().into(), "../x", SECOND), TsmError::Start(_)));
    assert!(matches!(open(temp.path().into(), &owner, Duration::MAX), TsmError::Start(_)));
    assert_eq!(temp.path().read_dir().unwrap().count(), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_asked_and_fails_the_rate_holds_and_everyone_is_answered_in_time(
        steps in prop::collection::vec((0..4_usize, 0..8_u32, 0..1500_u64, prop::bool::weighted(0.2)), 1..80),
    ) {
        let mut bench = Bench::new(Provider::SevGuest, SECOND);
        let (mut waiting, mut asked) = (Vec::new(), 0);
        for (lane, count, millis, busy) in steps.into_iter().chain([(0, 0, 10_100, false)]) {
            let (lane, now) = ([Lane::Own, ALICE, BOB, Lane::Stranger][lane], bench.now);
            waiting.extend((0..count).flat_map(|_| bench.ask(lane)).map(|pending| (pending, now)));
            asked += u64::from(count);
            bench.fails = busy.then_some(Cause::Busy);
            bench.run(Duration::from_millis(millis));
            waiting.retain(|(pending, _)| pending.answer().is_none());
            prop_assert!(waiting.iter().all(|(_, since)| bench.now - *since <= PATIENCE + QUICK));
        }
        let Counts { made, refused, failed } = bench.queue.counts();
        prop_assert_eq!(made + refused + failed, asked);
        for (first, (_, from)) in bench.attempts.iter().enumerate() {
            for (more, (_, to)) in bench.attempts[first..].iter().enumerate() {
                prop_assert!(more as u64 <= (*to - *from).as_secs() + u64::from(BURST - 1));
            }
        }
    }
}
