//! Sealed replies, whole and streamed.

use crate::support::*;

async fn seal_chunk(callee: &Client, admission: &str, plaintext: &[u8], last: bool) -> Rpc<Vec<u8>> {
    let request = SealChunkRequest { admission: admission.into(), plaintext: plaintext.into(), last, ..default() };
    Ok(callee.seal_chunk(request).await?.chunk)
}

async fn open_chunk(caller: &Client, call: &str, chunk: &[u8]) -> Rpc<(Vec<u8>, bool)> {
    let opened = caller.open_chunk(OpenChunkRequest { call: call.into(), chunk: chunk.into(), ..default() }).await?;
    Ok((opened.plaintext, opened.last))
}

/// The handles of the call and of the admission, once the caller has the verdict and awaits chunks.
async fn streaming(pair: &Pair) -> (String, String) {
    let (prepared, admitted) = admitted_search(pair).await;
    let request =
        FinishCallRequest { call: prepared.call.clone(), verdict: admitted.verdict, expect_chunks: true, ..default() };
    pair.planner.finish_call(request.clone()).await.unwrap();
    assert!(pair.planner.finish_call(request).await.is_err(), "a call is finished once");
    (prepared.call, admitted.admission)
}

#[tokio::test]
async fn a_streamed_reply_opens_only_whole_and_in_order() {
    let pair = Pair::start().await;
    let (call, admission) = streaming(&pair).await;
    let (_, other_admission) = streaming(&pair).await;
    let foreign = seal_chunk(&pair.researcher, &other_admission, b"foreign", false).await.unwrap();
    let pieces = [(b"one".to_vec(), false), (vec![], false), (b"three".to_vec(), true)];
    let mut chunks = Vec::new();
    for (plaintext, last) in &pieces {
        chunks.push(seal_chunk(&pair.researcher, &admission, plaintext, *last).await.unwrap());
    }
    for (at, piece) in pieces.into_iter().enumerate() {
        let flipped = |byte: usize| {
            let mut chunk = chunks[at].clone();
            chunk[byte] ^= 1;
            chunk
        };
        let out_of_turn = chunks.iter().filter(|chunk| **chunk != chunks[at]).cloned();
        for bad in out_of_turn.chain([flipped(0), flipped(5), foreign.clone(), vec![]]) {
            assert_eq!(code(open_chunk(&pair.planner, &call, &bad).await), "SEALED_CHANNEL_ERROR");
        }
        assert_eq!(open_chunk(&pair.planner, &call, &chunks[at]).await, Ok(piece));
    }
    assert_eq!(code(open_chunk(&pair.planner, &call, &chunks[2]).await), "UNKNOWN_HANDLE");
    assert_eq!(bodies(&pair.planner, "outcome").await.len(), 2);
}

#[tokio::test]
async fn no_chunk_opens_before_the_outcome_is_recorded() {
    let pair = Pair::start().await;
    let (prepared, admitted) = admitted_search(&pair).await;
    let chunk = seal_chunk(&pair.researcher, &admitted.admission, b"early", true).await.unwrap();
    code(open_chunk(&pair.planner, &prepared.call, &chunk).await);
    pair.planner.finish(&prepared, admitted.verdict).await.unwrap();
    assert_eq!(code(open_chunk(&pair.planner, &prepared.call, &chunk).await), "UNKNOWN_HANDLE");
}

#[tokio::test]
async fn an_admission_is_answered_once() {
    let pair = Pair::start().await;
    let callee = &pair.researcher;
    let whole = admitted_search(&pair).await.1.admission;
    reply(callee, &whole, b"answer").await.unwrap();
    assert_eq!(code(reply(callee, &whole, b"another").await), "REPLY_CLOSED");
    assert_eq!(code(seal_chunk(callee, &whole, b"more", false).await), "REPLY_CLOSED");

    let streamed = admitted_search(&pair).await.1.admission;
    seal_chunk(callee, &streamed, b"first", false).await.unwrap();
    assert_eq!(code(reply(callee, &streamed, b"whole").await), "REPLY_CLOSED");
    seal_chunk(callee, &streamed, b"last", true).await.unwrap();
    assert_eq!(code(seal_chunk(callee, &streamed, b"more", true).await), "REPLY_CLOSED");
}

#[tokio::test]
async fn a_released_admission_is_gone() {
    let pair = Pair::start().await;
    let (first, second) = (admitted_search(&pair).await.1.admission, admitted_search(&pair).await.1.admission);
    pair.researcher.reply(ReplyRequest { admission: first.clone(), release: true, ..default() }).await.unwrap();
    let handles = vec!["unknown".into(), second.clone()];
    pair.researcher.release(ReleaseRequest { handles, ..default() }).await.unwrap();
    for admission in [first, second] {
        assert_eq!(code(reply(&pair.researcher, &admission, b"late").await), "UNKNOWN_HANDLE");
    }
}

#[tokio::test]
async fn a_reference_caller_is_admitted_but_gets_no_sealed_reply_or_receipt() {
    let pair = Pair::start().await;
    let message = Holder::under(&pair.root).request(&pair.researcher, b"question").await;
    let admitted = admitted(&pair.researcher, &message).await;
    assert_eq!((admitted.payload.as_deref(), admitted.can_seal_reply), (Some(&b"question"[..]), false));
    assert_eq!(parse(&admitted.verdict.unwrap().body).get(EXTENSION), None);
    assert_eq!(code(reply(&pair.researcher, &admitted.admission, b"answer").await), "EXTENSION_REQUIRED");
    assert_eq!(code(seal_chunk(&pair.researcher, &admitted.admission, b"answer", true).await), "EXTENSION_REQUIRED");
    assert_eq!(body_at(&pair.researcher, admitted.entry_index, "admission").await.get("trace"), None);
}

#[tokio::test]
async fn a_reply_too_large_for_its_binding_is_refused_and_a_smaller_one_can_follow() {
    let pair = Pair::start().await;
    let binding = Binding::ReferenceAuthenticated;
    let prepared =
        pair.planner.prepare(&pair.researcher, PrepareCallRequest { binding: binding.into(), ..search() }).await;
    let prepared = prepared.unwrap();
    let Ok(Decision::Admitted(admitted)) = pair.researcher.decide(binding, &prepared.message).await else { panic!() };
    assert_eq!(code(reply(&pair.researcher, &admitted.admission, &vec![0; 1 << 20]).await), "INVALID_ARGUMENT");
    let verdict = reply(&pair.researcher, &admitted.admission, b"short").await.unwrap();
    pair.planner.finish(&prepared, Some(verdict)).await.unwrap();
}
