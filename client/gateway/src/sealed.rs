//! A cA2A call over A2A: admit it, pass on what it sealed, and seal the reply.

use std::sync::Arc;

use ca2ad_a2a::{
    errors::{Error, Kind},
    negotiation,
    routes::{Dialect, Operation},
    sealed::{self, Outer},
    sse,
};
use ca2ad_client::{Admission, Binding, Decision, Incoming, Verdict};
use ca2ad_profile::{extension, json, limits, message};
use serde_json::{Value, json};

use crate::{
    backend::{Event, Passed, Reply},
    calls,
    config::Route,
    exchange::{Exchange, Replies, Sender},
    front::Arrival,
    gateway::{Gateway, daemon_failed, refused_by_daemon},
    headers,
    request::{self, Request},
    respond::{self, Broken, Response, Sink},
    server::Client,
};

pub async fn serve(gateway: Arc<Gateway>, client: Client, arrival: Arrival) -> Result<Response, Error> {
    let Arrival { route, request, body, headers, .. } = arrival;
    let incoming = Incoming::new(Binding::A2a, body).headers(&headers).capabilities(route.served_capabilities());
    let (client, ruling) = gateway.admit(client, incoming).await?;
    calls::log_decision(&ruling.decision);
    let (echo, activated) = ruling.negotiated.map(|agreed| (agreed.echo, agreed.activated)).unwrap_or_default();

    let (streams, patience) = (request.operation.streams(), gateway.config.limits.client_time);
    let writer = Writer { outer: Outer::new(request.dialect), dialect: request.dialect, id: request.id };
    let mut response = match ruling.decision {
        Decision::Admitted(admission) => {
            let call = Call { gateway, route, admission: admission.into(), activated };
            if streams && call.admission.can_seal_reply {
                respond::stream(client, patience, |sink| {
                    calls::serving(call.admission.clone(), call.stream(writer, sink))
                })
            } else {
                writer.only(streams, writer.outer.admitted(&call.verdict().await?.body))
            }
        }
        Decision::Refused(refused) => match refused.a2a_error {
            Some(error) => return Err(refused_by_daemon(error)),
            None => {
                let Verdict { status, body, .. } = &refused.verdict;
                writer.only(streams, writer.outer.refused(*status, body, &refused.code, &refused.message))
            }
        },
        _ => return Err(Kind::InvalidParams.error("the cA2A keys are not where this binding reads them")),
    };
    headers::merge(response.headers_mut(), &echo);
    Ok(response)
}

/// A call that the daemon has admitted.
pub struct Call {
    pub gateway: Arc<Gateway>,
    pub route: Arc<Route>,
    pub admission: Arc<Admission>,
    /// The extensions that were both requested and declared.
    pub activated: Vec<String>,
}

impl Call {
    /// Carries the call out, and returns the verdict with the whole reply.
    pub async fn verdict(&self) -> Result<Verdict, Error> {
        calls::serving(self.admission.clone(), self.carry_out()).await
    }

    async fn carry_out(&self) -> Result<Verdict, Error> {
        let (id, replies) = self.begin(false).await;
        let reply = match replies {
            Ok(mut replies) => replies.whole().await,
            Err(error) => Reply::of(Err(error)),
        };
        calls::log_end(reply.outcome.as_ref().err().map(|error| error.code));
        if !self.admission.can_seal_reply {
            // An acceptance is all that this caller hears, so it must not hear one for work that was not done.
            let failed = |_| Kind::Internal.error("the call was admitted, and the agent did not carry it out");
            return reply
                .outcome
                .map(|_| self.admission.verdict.clone())
                .map_err(|error| failed(error).with_status(502));
        }
        match self.admission.reply(inner_response(reply, &id)).await {
            Err(error) if error.code() == "INVALID_ARGUMENT" => self.admission.reply(too_large(&id)).await,
            sealed => sealed,
        }
        .map_err(daemon_failed)
    }

    async fn stream(self, writer: Writer, sink: Sink) -> Result<(), Broken> {
        sink.send(writer.event(writer.outer.working(&self.admission.verdict.body))).await?;
        let (id, replies) = self.begin(true).await;
        let mut failure = replies.as_ref().err().map(|error| error.code);
        let last = match replies {
            Ok(mut replies) => loop {
                let response = match replies.next().await {
                    Some(Event::Reply(reply)) => {
                        failure = reply.outcome.as_ref().err().map(|error| error.code);
                        inner_response(reply, &id)
                    }
                    Some(Event::Ping) => {
                        sink.send(sse::PING).await?;
                        continue;
                    }
                    None => break Vec::new(),
                };
                if response.len() > limits::PAYLOAD_BYTES {
                    break too_large(&id);
                }
                sink.send(writer.chunk(self.admission.seal_chunk(response).await, false)?).await?;
            },
            Err(error) => inner_response(Reply::of(Err(error)), &id),
        };
        calls::log_end(failure);
        sink.send(writer.chunk(self.admission.seal_last_chunk(last).await, true)?).await
    }

    /// Sends the agent what the payload holds. Returns the inner request's id too.
    async fn begin(&self, streams: bool) -> (Value, Result<Replies, Error>) {
        let payload = self.admission.payload.as_deref().unwrap_or_default();
        let (id, request) = match sealed::unwrap(payload) {
            Ok(Some(call)) => (request::id_of(&call), Request::of_json_rpc(call, None)),
            Ok(None) => (1.into(), self.content_request(payload, streams)),
            Err(error) => (Value::Null, Err(error)),
        };
        let replies = async {
            let request = request?;
            if request.operation.streams() != streams {
                return Err(Kind::InvalidRequest.error("the outer request must stream exactly if the inner one does"));
            }
            let mut passed = Passed::default();
            let is_agents = |uri: &&str| ![message::URI, extension::URI].contains(uri);
            let extensions = self.activated.iter().map(String::as_str).filter(is_agents);
            headers::merge(&mut passed.headers, &negotiation::request_headers(request.dialect.version, extensions));
            let sender = Sender::Caller(self.admission.clone());
            Exchange::new(self.gateway.clone(), self.route.clone(), sender, request, passed).run().await
        };
        (id, replies.await)
    }

    fn content_request(&self, content: &[u8], streams: bool) -> Result<Request, Error> {
        let version = self.route.spoken_versions().next();
        let dialect = Dialect::json_rpc(version.ok_or_else(|| Kind::Internal.error("the route has no version"))?);
        let mut params = json!({});
        params["message"] = sealed::user_message(dialect, content);
        Ok(Request::new(if streams { Operation::Stream } else { Operation::Send }, dialect, params))
    }
}

/// Writes the outer response.
struct Writer {
    outer: Outer,
    dialect: Dialect,
    id: Value,
}

impl Writer {
    fn only(&self, streams: bool, result: Value) -> Response {
        if streams {
            respond::whole(200, sse::CONTENT_TYPE, self.event(result))
        } else {
            respond::result(self.dialect, &self.id, result)
        }
    }

    fn chunk(&self, sealed: ca2ad_client::Result<Vec<u8>>, last: bool) -> Result<Vec<u8>, Broken> {
        let chunk = sealed.map_err(daemon_failed).map_err(|_| Broken)?;
        Ok(self.event(self.outer.chunk(&chunk, last)))
    }

    fn event(&self, result: Value) -> Vec<u8> {
        sse::event(&json::to_bytes(&self.dialect.response(&self.id, result)))
    }
}

/// JSON-RPC's envelope is the same in both versions.
fn inner_response(reply: Reply, id: &Value) -> Vec<u8> {
    reply.write(Dialect::json_rpc(ca2ad_a2a::Version::V1), id).into()
}

fn too_large(id: &Value) -> Vec<u8> {
    inner_response(Reply::of(Err(Kind::InvalidAgentResponse.error("the agent's reply is too large to seal"))), id)
}
