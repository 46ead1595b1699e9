//! Listing and finding, whatever state sled's folder is in.

use std::fs;

use ca2ad::store::{Batch, Filter, Store, StoreError, Stored};
use ca2ad_ledger::{event::Event, term::Field};

use crate::support::*;

/// Batches of mixed agents and kinds. Time mostly rises, and steps back once.
fn fill(store: &Store, seed: u64, entries: u64) {
    let (mut dice, chains) = (Dice(seed), [chain(), chain()]);
    while size(store) < entries {
        let n = size(store);
        let mut event = |n: u64| match dice.below(12) {
            0 => Event::Admission(decision(&chains[0], &format!("r{}", n % 50), None)),
            1 => Event::Refusal(decision(&chains[1], &format!("r{n}"), Some("parent"))),
            2 => install(n % 300, 0),
            _ => small(n),
        };
        let events = (n..n + 37).map(&mut event).collect();
        let agent = [None, Some("ann"), Some("bob")][dice.below(3)].map(str::to_owned);
        commit(store, Batch { time_ms: n % 3_000, agent, documents: Vec::new(), events });
    }
}

/// Compares seeded filters with a plain search of every entry.
fn assert_lookups_are_right(store: &Store, rounds: usize) {
    let (all, mut dice) = (everything(store), Dice(4));
    let terms: Vec<_> = all.iter().map(|stored| stored.entry.event.terms()).collect();
    let with_terms: Vec<_> = (0..all.len()).filter(|&index| !terms[index].is_empty()).collect();
    for round in 0..rounds {
        let index = with_terms[dice.below(with_terms.len())];
        let (Stored { entry, hash, .. }, own) = (&all[index], &terms[index]);
        assert_eq!(store.find(*hash).unwrap().as_ref(), Some(&all[index]));
        let filter = Filter {
            agent: entry.agent.clone().filter(|_| round % 3 == 0),
            kinds: [entry.event.kind(), "install", "unheard-of"].iter().take(round % 4).map(|&k| k.into()).collect(),
            terms: (0..(round + 1) % 5 % 3).map(|_| own[dice.below(own.len())].clone()).collect(),
            since_ms: (round % 2 == 0).then_some(entry.time_ms),
            until_ms: (round % 4 < 2).then_some(entry.time_ms + 37),
        };
        let matches = |Stored { index, entry, .. }: &&Stored| {
            filter.agent.iter().all(|agent| entry.agent.as_ref() == Some(agent))
                && (filter.kinds.is_empty() || filter.kinds.contains(&entry.event.kind().to_owned()))
                && filter.terms.iter().all(|term| terms[*index as usize].contains(term))
                && (filter.since_ms.unwrap_or(0)..filter.until_ms.unwrap_or(u64::MAX)).contains(&entry.time_ms)
        };
        let mut found = listed(store, &filter, round % 7 < 3, 1 + dice.below(90));
        if round % 7 < 3 {
            found.reverse();
        }
        assert!(found.contains(&all[index]) && found.iter().eq(all.iter().filter(matches)), "{filter:?}");
    }
    assert_eq!((store.find(digest(0)), store.trouble()), (Ok(None), None));
}

#[test]
fn filters_find_what_a_plain_search_finds_at_every_level_of_the_index() {
    let ledger = Ledger::with_segments_of(300_000);
    let store = ledger.open();
    fill(&store, 1, 4_700);
    assert_lookups_are_right(&store, 12);
    drop(store);
    assert_lookups_are_right(&ledger.open(), 60);
}

#[test]
fn an_entry_can_be_found_as_soon_as_it_is_acknowledged() {
    let ledger = Ledger::new();
    let store = ledger.open();
    for n in 0..60 {
        let last = commit(&store, batch(n, (0..12).map(small).chain([install(n, 0)]).collect()));
        let filter = Filter { terms: vec![(Field::Document, digest(n).to_string())], ..Filter::default() };
        assert_eq!(store.list(&filter, None, true, 1).unwrap().entries[0].index, last.index);
        assert_eq!(store.find(last.hash).unwrap().unwrap().index, last.index);
    }
}

#[test]
fn a_deleted_stale_ahead_foreign_or_damaged_index_changes_no_answer() {
    let (ledger, other, kept) = (Ledger::new(), Ledger::new(), Ledger::new());
    fill(&other.open(), 2, 600);
    fill(&ledger.open(), 3, 300);
    copy_folder(&ledger.path("index"), &kept.path("stale"));
    fill(&ledger.open(), 4, 600);
    copy_folder(ledger.dir.path(), &kept.path("whole"));
    fill(&ledger.open(), 5, 900);
    copy_folder(&ledger.path("index"), &kept.path("ahead"));
    let check = |change: &mut dyn FnMut()| {
        copy_folder(&kept.path("whole"), ledger.dir.path());
        change();
        let store = ledger.open();
        fill(&store, 6, 780);
        assert_lookups_are_right(&store, 8);
    };

    check(&mut || ledger.remove("index"));
    for index in [kept.path("stale"), kept.path("ahead"), other.path("index")] {
        check(&mut || copy_folder(&index, &ledger.path("index")));
    }
    check(&mut || fs::write(ledger.path("index/conf"), "segment_size: many\n").unwrap());
    check(&mut || edit(&ledger.path("index/db"), |bytes| bytes.truncate(9_000)));
    let mut dice = Dice(5);
    for _ in 0..6 {
        check(&mut || {
            edit(&ledger.path("index/db"), |bytes| {
                let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
                bytes[used[dice.below(used.len())]] ^= 1 << dice.below(8);
            })
        });
    }
}

#[test]
fn a_lookup_reads_only_the_entries_that_the_index_proposes_and_a_lost_index_comes_back() {
    let ledger = Ledger::with_segments_of(10_000);
    fill(&ledger.open(), 7, 900);
    ledger.remove("index");
    let store = ledger.open();
    let wanted = store.get(700).unwrap().unwrap();
    let segment = ledger.segment(10);
    let good = fs::read(&segment).unwrap();
    // A search that has to scan meets the hole. The rebuild may too, and then tries again.
    let avoids_the_hole = || {
        fs::write(&segment, vec![0; good.len()]).unwrap();
        let answers = (store.find(wanted.hash), store.find(digest(0)));
        fs::write(&segment, &good).unwrap();
        assert!(matches!(answers.1, Ok(None) | Err(StoreError::Damaged(_))));
        answers == (Ok(Some(wanted.clone())), Ok(None))
    };
    let after_a_pause = |_| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        avoids_the_hole()
    };
    assert!((0..600).any(after_a_pause), "the index was not rebuilt");
}

#[test]
fn pages_start_where_they_are_told_and_end_with_the_log() {
    let ledger = Ledger::new();
    let store = ledger.open();
    let page = |from, newest_first, limit| {
        let page = store.list(&Filter::default(), from, newest_first, limit).unwrap();
        (Vec::from_iter(page.entries.iter().map(|stored| stored.index)), page.next)
    };
    assert_eq!((page(None, false, 5), page(None, true, 5)), ((vec![], None), (vec![], None)));
    commit(&store, batch(0, (0..5).map(small).collect()));
    assert_eq!(page(Some(1), false, 2), (vec![1, 2], Some(3)));
    assert_eq!(page(Some(3), false, 2), (vec![3, 4], None));
    assert_eq!(page(Some(u64::MAX), false, 2), (vec![], None));
    assert_eq!(page(Some(u64::MAX), true, 2), (vec![4, 3], Some(2)));
    assert_eq!(page(Some(1), true, 2), (vec![1, 0], None));
    let unknown = Filter { kinds: vec!["unheard-of".to_owned()], ..Filter::default() };
    assert_eq!(listed(&store, &unknown, false, 5), []);
}

#[test]
fn a_page_holds_at_most_four_mebibytes() {
    let ledger = Ledger::new();
    let store = ledger.open();
    commit(&store, batch(0, (0..3).map(|n| install(n, 1_500_000)).collect()));
    let page = store.list(&Filter::default(), None, false, 1000).unwrap();
    assert_eq!((page.entries.len(), page.next), (2, Some(2)));
}
