//! `seal`, `open` and `append`.

use std::{fs, os::unix::fs::PermissionsExt};

use ca2ad_profile::{limits, trace::TraceRecord};
use ca2ad_tests::{Node, Pair, call, task};
use serde_json::json;

use crate::{OTHER, Shell, assert_has, text};

#[tokio::test]
async fn any_bytes_up_to_the_limit_come_back_from_a_box_unchanged() {
    let (shell, _node) = Shell::with_node().await;
    for plaintext in [Vec::new(), b"\xef\xbb\xbf\0\x1b[2J\r\n\xff".to_vec(), vec![7; limits::PAYLOAD_BYTES]] {
        let opened = shell.feed("open", &shell.feed("seal", &plaintext).bytes);
        assert!(opened.code == Some(0) && opened.bytes == plaintext, "{}", opened.stderr);
    }
    shell.write("large", vec![7; limits::PAYLOAD_BYTES + 1]);
    shell.fails("seal large", "FILE_TOO_LARGE");
}

#[tokio::test]
async fn a_box_opens_only_for_its_recipient_and_its_context() {
    let node = Node::serving(json!({"a": {}, "b": {}})).await;
    let shell = Shell::at(&node);
    let key = text(&shell.json("status --agent b")["agents"][0]["channel_key"]).to_uppercase();
    shell.write("note", "hello");
    shell.ok(&format!("seal note --agent a --to-channel-key {key} --context memo --out box"));
    shell.fails("open box --agent a --context memo", "SEALED_CHANNEL_ERROR");
    shell.fails("open box --agent b --out opened", "SEALED_CHANNEL_ERROR");

    assert_eq!(shell.json("open box --agent b --context memo"), json!({"plaintext": "aGVsbG8="}));
    assert_eq!(shell.json("open box --agent b --context memo --out opened"), json!({"bytes": 5}));
    assert_eq!(shell.read("opened"), "hello");
    assert_eq!(fs::metadata(shell.path("opened")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn append_signs_the_facts_that_it_is_given() {
    let pair = Pair::start().await;
    let call_id = call(&pair.planner, &pair.researcher, task("search", b"x"), None).await.admitted.call_id;
    let shell = Shell::at(&pair.callee);
    let append =
        |id: &str, more: &str| format!("append --call-id {id} --model-provider p --model-id m --data-class c{more}");

    let more = format!(
        " --model-version 2 --transcript-hash sha256:{OTHER} --tool-calls 3 --reference source,doc-1,urn:example:docs"
    );
    let appended = shell.json(&append(&call_id, &more));
    let record = TraceRecord::verify(appended["trace_record"].clone()).unwrap();
    assert_eq!((record.signer(), json!(record.hash())), (pair.researcher.key().await, appended["record_hash"].clone()));
    assert_eq!(record.value()["model"], json!({"provider": "p", "model_id": "m", "version": "2"}));
    assert_eq!(record.value()["tool_transcript"]["call_count"], 3);
    assert_eq!(record.value()["references"][1]["id"], "doc-1");
    assert_has(&shell.ok(&format!("ledger show {}", appended["entry_index"])), text(&appended["record_hash"]));

    let with_nonce = shell.json(&append(&call_id, " --nonce n-1"));
    assert_eq!(with_nonce["trace_record"]["runtime"].get("nonce"), None, "a software record holds none");

    shell.fails(&append(OTHER, ""), "NOT_FOUND");
    shell.fails(&append(&call_id, " --transcript-hash nonsense"), "TRACE_RECORD_INVALID");
    shell.fails(&append(&call_id, " --reference a,b"), "USAGE");
}
