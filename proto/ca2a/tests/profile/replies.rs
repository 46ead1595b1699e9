//! Sealed replies, whole and streamed.

use ca2ad_profile::{
    Code, Result,
    crypto::random,
    extension::reply::{ReplyOpener, ReplySealer},
    outbound::{Answer, Pending},
    verdict::{Responder, Verdict},
};

use crate::fixture::*;

/// An admitted call, at both ends.
struct Exchange {
    pending: Pending,
    verdict: Verdict,
    sealer: ReplySealer,
}

impl Exchange {
    fn new(world: &World) -> Self {
        let call = world.call(EXTENDED);
        let admitted = world.callee.admits(&call.bytes);
        let sealer = admitted.reply.unwrap().into_sealer(admitted.hop.record.hash(), random());
        Self { pending: call.pending, verdict: Verdict::accepted(&admitted.hop), sealer }
    }

    fn read(&self, verdict: &Verdict) -> Result<Answer> {
        self.pending.read_answer(verdict.http_status(), &Responder::default().write(verdict))
    }

    fn read_reply(&self, sealed: &[u8]) -> Result<Answer> {
        self.read(&self.verdict.clone().with_reply(sealed))
    }

    fn stream(mut self) -> (ReplyOpener, [Vec<u8>; 3]) {
        let chunks = [("one", false), ("", false), ("three", true)];
        let chunks = chunks.map(|(text, last)| self.sealer.seal(text.as_bytes(), last).unwrap());
        (self.read(&self.verdict).unwrap().chunks.unwrap(), chunks)
    }
}

#[test]
fn a_sealed_reply_reaches_its_caller_and_authenticates_the_verdict() {
    let mut exchange = Exchange::new(&World::new());
    let sealed = exchange.sealer.seal_whole(b"the answer").unwrap();
    let answer = exchange.read_reply(&sealed).unwrap();
    assert_eq!(answer.reply.as_deref(), Some(&b"the answer"[..]));
    assert!(answer.authenticated && answer.chunks.is_none());
    assert!(!exchange.read(&exchange.verdict).unwrap().authenticated);
}

#[test]
fn a_reply_to_another_call_is_refused() {
    let world = World::new();
    let sealed = Exchange::new(&world).sealer.seal_whole(b"the answer").unwrap();
    assert_refused(Exchange::new(&world).read_reply(&sealed), Code::ResponseAuthentication, "another call");
}

#[test]
fn a_reply_is_bound_to_the_link_record() {
    let world = World::new();
    let admitted = world.callee.admits(&world.call(EXTENDED).bytes);
    let (secret, record) = (admitted.reply.unwrap(), admitted.hop.record.hash());
    let sealed = secret.clone().into_sealer(record, random()).seal_whole(b"").unwrap();
    assert!(secret.clone().into_opener(record).open(&sealed).is_ok());
    assert_refused(secret.into_opener(admitted.hop.call_id.bare()).open(&sealed), Code::SealedChannel, "altered");
}

#[test]
fn the_start_of_a_stream_does_not_pass_as_a_whole_reply() {
    let mut exchange = Exchange::new(&World::new());
    let mut first = exchange.sealer.seal(b"yes, but", false).unwrap();
    assert_refused(exchange.read_reply(&first), Code::ResponseAuthentication, "only the start");
    first[0] = 1;
    assert_refused(exchange.read_reply(&first), Code::ResponseAuthentication, "altered");
}

#[test]
fn a_refusal_cannot_carry_a_reply() {
    let mut exchange = Exchange::new(&World::new());
    let sealed = exchange.sealer.seal_whole(b"the answer").unwrap();
    let refusal = Verdict::refused(&Code::ScopeNotPermitted.error("no"), None).with_reply(&sealed);
    assert_refused(exchange.read(&refusal), Code::ResponseAuthentication, "nothing could have keyed");
}

#[test]
fn chunks_open_in_order_and_only_the_last_ends_the_stream() {
    let (mut opener, chunks) = Exchange::new(&World::new()).stream();
    let opened = chunks.each_ref().map(|chunk| opener.open(chunk).unwrap());
    assert_eq!(opened, [(b"one".to_vec(), false), (vec![], false), (b"three".to_vec(), true)]);
    assert_refused(opener.open(&chunks[2]), Code::SealedChannel, "already ended");
}

#[test]
fn a_skipped_repeated_or_altered_chunk_is_refused_and_changes_nothing() {
    let (mut opener, chunks) = Exchange::new(&World::new()).stream();
    for (at, chunk) in chunks.iter().enumerate() {
        let others = chunks.iter().enumerate().filter(|(other, _)| *other != at).map(|(_, chunk)| chunk.clone());
        let cut = (0..chunk.len()).map(|length| chunk[..length].to_vec());
        let flipped = (0..chunk.len()).map(|byte| {
            let mut altered = chunk.clone();
            altered[byte] ^= 1;
            altered
        });
        for bad in others.chain(cut).chain(flipped) {
            assert_refused(opener.open(&bad), Code::SealedChannel, "altered");
        }
        opener.open(chunk).unwrap();
    }
}

#[test]
fn an_admission_has_one_reply() {
    let mut sealer = Exchange::new(&World::new()).sealer;
    sealer.seal(b"one", false).unwrap();
    assert_refused(sealer.seal_whole(b"whole"), Code::ReplyClosed, "already sealed");
    sealer.seal(b"two", true).unwrap();
    assert_refused(sealer.seal(b"three", true), Code::ReplyClosed, "has ended");
}
