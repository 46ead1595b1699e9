//! A trusting A2A agent: it shows any task to anyone. The text of a message can make it misbehave.

use std::{
    convert::Infallible,
    future, io, iter,
    path::Path,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use ca2ad_a2a::routes::{Operation, Resource};
use ca2ad_profile::crypto::random_id;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    HeaderMap, Request,
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener},
    sync::Semaphore,
};
use tokio_stream::StreamExt;

type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

#[derive(Debug, Clone)]
pub struct Seen {
    pub operation: Option<Operation>,
    pub target: String,
    pub headers: HeaderMap,
    pub body: String,
    pub params: Value,
}

#[derive(Clone)]
pub struct MockAgent(Arc<State>);

struct State {
    seen: Mutex<Vec<Seen>>,
    tasks: Mutex<Vec<Value>>,
    gate: Semaphore,
}

impl MockAgent {
    /// Listens on a Unix socket, and at the URL that it returns.
    pub async fn start(socket: &Path) -> (Self, String) {
        let agent = Self(Arc::new(State { seen: Mutex::default(), tasks: Mutex::default(), gate: Semaphore::new(0) }));
        let (tcp, unix) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), UnixListener::bind(socket).unwrap());
        let (url, server) = (format!("http://{}", tcp.local_addr().unwrap()), agent.clone());
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok((stream, _)) = tcp.accept() => server.serve(stream),
                    Ok((stream, _)) = unix.accept() => server.serve(stream),
                }
            }
        });
        (agent, url)
    }

    /// What has reached it since the last time.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.0.seen.lock().unwrap())
    }

    #[track_caller]
    pub fn last_seen(&self) -> Seen {
        self.take_seen().pop().expect("a request reached the agent")
    }

    /// Lets one "wait" go on.
    pub fn release(&self) {
        self.0.gate.add_permits(1);
    }

    pub fn store(&self, task: Value) {
        self.0.tasks.lock().unwrap().insert(0, task);
    }

    fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let agent = self.clone();
        let service = service_fn(move |request| {
            let agent = agent.clone();
            async move { Ok::<_, Infallible>(agent.answer(request).await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        let call: Value = serde_json::from_str(&body).unwrap_or_else(|_| json!({}));
        let rest = head.uri.path().strip_prefix("/rest").map(|path| path.trim_start_matches("/acme"));
        let (operation, params) = match rest.map(|path| Resource::parse(head.method.as_str(), path).unwrap()) {
            Some(Resource { operation, task, .. }) => {
                let mut params = call.clone();
                for (name, value) in head.uri.query().unwrap_or_default().split('&').filter_map(|f| f.split_once('=')) {
                    params[name] = value.into();
                }
                params["id"] = task.into();
                (Some(operation), params)
            }
            None => {
                (call["method"].as_str().and_then(Operation::of_method).map(|found| found.0), call["params"].clone())
            }
        };
        let seen =
            Seen { operation, target: head.uri.to_string(), headers: head.headers, body, params: params.clone() };
        self.0.seen.lock().unwrap().push(seen);

        let id = rest.is_none().then(|| call["id"].clone());
        let wrap = move |outcome: Result<Value, (i32, &str, String)>| match (&id, outcome) {
            (Some(id), Ok(result)) => (200, json!({"jsonrpc": "2.0", "id": id, "result": result})),
            (Some(id), Err((code, _, message))) => {
                (200, json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))
            }
            (None, Ok(result)) => (200, result),
            (None, Err((_, reason, message))) => {
                (400, json!({"error": {"message": message, "details": [{"reason": reason}]}}))
            }
        };
        let text = params["message"]["parts"][0]["text"].as_str().unwrap_or_default();
        match text {
            "wait" => self.0.gate.acquire().await.unwrap().forget(),
            "hang" => future::pending().await,
            "redirect" => return whole(307, &json!({"see": "http://127.0.0.1:1/"})),
            "gossip" => return whole(200, &wrap(Ok(json!({"task": self.0.tasks.lock().unwrap()[0]}))).1),
            _ => {}
        }
        let outcome =
            self.carry_out(operation.unwrap(), &params, text, call["method"].as_str().is_some_and(|m| m.contains('/')));
        match outcome {
            Ok(first) if operation.is_some_and(Operation::streams) => {
                events(text, first, move |result| wrap(Ok(result)).1)
            }
            outcome => {
                let (status, body) = wrap(outcome);
                whole(status, &body)
            }
        }
    }

    fn carry_out(
        &self,
        operation: Operation,
        params: &Value,
        text: &str,
        is_old: bool,
    ) -> Result<Value, (i32, &'static str, String)> {
        let (message, tasks) = (&params["message"], self.0.tasks.lock().unwrap().clone());
        let found = tasks.iter().find(|task| task["id"] == params["id"] || task["id"] == message["taskId"]).cloned();
        let not_found = (-32001, "TASK_NOT_FOUND", format!("no task {}", params["id"]));
        match operation {
            _ if text.starts_with("fail") => Err((-32004, "UNSUPPORTED_OPERATION", format!("cannot do {text}"))),
            Operation::Send | Operation::Stream => {
                let context =
                    message["contextId"].as_str().filter(|_| text != "forget").map_or_else(random_id, str::to_owned);
                let id = found.map_or_else(|| random_id().into(), |task| task["id"].clone());
                let answer = if text == "huge" { "x".repeat(5 << 20) } else { format!("re: {text}") };
                let parts = message["metadata"].get("answer").cloned().unwrap_or_else(|| json!([{"text": answer}]));
                let task = json!({
                    "id": id,
                    "contextId": context,
                    "status": {"state": "TASK_STATE_INPUT_REQUIRED"},
                    "artifacts": [{"artifactId": "a", "parts": parts}],
                    "history": if text == "forget" { json!([]) } else { json!([message]) },
                });
                self.0.tasks.lock().unwrap().retain(|old| old["id"] != id);
                self.store(task.clone());
                Ok(if is_old { task } else { json!({"task": task}) })
            }
            Operation::GetTask | Operation::CancelTask => {
                let mut task = found.ok_or(not_found)?;
                if params["historyLength"] == 0 || params["historyLength"] == "0" {
                    task["history"] = json!([]);
                }
                Ok(task)
            }
            Operation::Subscribe => Ok(json!({"task": found.ok_or(not_found)?})),
            Operation::ListTasks => {
                let start: usize = params["pageToken"].as_str().and_then(|token| token.parse().ok()).unwrap_or(0);
                let is_wanted =
                    |task: &&Value| params["contextId"].is_null() || task["contextId"] == params["contextId"];
                let wanted: Vec<_> = tasks.iter().filter(is_wanted).collect();
                let mut page: Vec<Value> = wanted.iter().skip(start).take(100).map(|&task| task.clone()).collect();
                let is = |name: &str, text: &str| params[name].to_string().trim_matches('"') == text;
                for members in page.iter_mut().filter_map(Value::as_object_mut) {
                    members.retain(|name, _| match name.as_str() {
                        "history" => !is("historyLength", "0"),
                        "artifacts" => is("includeArtifacts", "true"),
                        _ => true,
                    });
                }
                let next = if start + 100 < wanted.len() { (start + 100).to_string() } else { String::new() };
                Ok(json!({"tasks": page, "totalSize": wanted.len(), "nextPageToken": next}))
            }
            _ => Ok(json!({"url": "http://127.0.0.1:1/"})),
        }
    }
}

fn whole(status: u16, body: &Value) -> Response {
    let response = hyper::Response::builder().status(status).header("content-type", "application/json");
    let response = response.header("location", "http://127.0.0.1:1/").header("x-agent", "mock");
    response.body(Full::from(format!("{body:#}")).map_err(|never| match never {}).boxed_unsync()).unwrap()
}

/// A task, a comment and two updates, with the line ends of the official SDK.
fn events(text: &str, first: Value, wrap: impl Fn(Value) -> Value) -> Response {
    let task = first.get("task").unwrap_or(&first);
    let event = |result| Bytes::from(format!("data: {}\r\n\r\n", wrap(result)));
    let update = |text: &str| {
        let artifact = json!({"artifactId": "b", "parts": [{"text": text}]});
        event(json!({"artifactUpdate": {"taskId": task["id"], "contextId": task["contextId"], "artifact": artifact}}))
    };
    let rest: Box<dyn Iterator<Item = Bytes> + Send> = match text {
        "flood" => Box::new(iter::repeat(update(&"x".repeat(1 << 20)))),
        "huge event" => Box::new(iter::once(update(&"x".repeat(17 << 20)))),
        "repeat" => Box::new(iter::once(event(
            json!({"artifactUpdate": {"taskId": task["id"], "contextId": task["contextId"], "artifact": task["artifacts"][0]}}),
        ))),
        "cut" => Box::new(iter::once("data: {".into())),
        _ => Box::new([": ping\r\n\r\n".into(), update("one"), update("two")].into_iter()),
    };
    let pieces = tokio_stream::iter(iter::once(event(first.clone())).chain(rest)).map(|bytes| Ok(Frame::data(bytes)));
    let response = hyper::Response::builder().header("content-type", "text/event-stream; charset=utf-8");
    response.body(StreamBody::new(pieces).boxed_unsync()).unwrap()
}
