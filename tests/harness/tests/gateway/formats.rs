//! Properties of the paths and events that both ends write and read.

use ca2ad_a2a::{
    Version,
    routes::{Operation, Resource},
    sse::{Decoder, Item},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn events_are_the_same_however_their_bytes_are_split(
        events in vec("[ -~]{1,20}", 0..6),
        line_end in "\n|\r\n|\r",
        size in 1..30usize,
    ) {
        let text: String = events.iter().map(|data| format!("id: 1\ndata: {data}\ndata:b\n\n")).collect();
        let mut decoder = Decoder::new(40);
        let text = text.replace('\n', &line_end);
        let found: Vec<_> = text.as_bytes().chunks(size).flat_map(|piece| decoder.feed(piece).unwrap()).collect();
        prop_assert_eq!(found, Vec::from_iter(events.iter().map(|data| Item::Data(format!("{data}\nb").into()))));
        prop_assert!(!decoder.is_inside_event());
    }

    #[test]
    fn a_path_that_is_written_reads_back_as_the_same_operation_and_task(
        task in "(a|é| |:|/|%|\\.|cancel|subscribe){0,4}",
        operation in prop::sample::select(&[Operation::GetTask, Operation::CancelTask, Operation::Subscribe, Operation::ListPush][..]),
        version in prop::sample::select(&[Version::V1, Version::V03][..]),
    ) {
        let resource = Resource { operation, version, task: Some(task.clone()), push_config: None };
        match resource.write() {
            Some((method, path)) => prop_assert_eq!(Resource::parse(method, &path), Some(resource)),
            None => prop_assert!(task.is_empty() || task.contains([':', '/', '%', '.'])),
        }
    }
}
