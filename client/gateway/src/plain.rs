//! A request with no cA2A in it.

use std::sync::Arc;

use ca2ad_a2a::{
    errors::{Error, Kind},
    routes::{Binding, Dialect},
    sse,
};
use ca2ad_profile::{crypto::Digest, message};
use serde_json::Value;

use crate::{
    attached::Peer,
    backend::{Event, Passed},
    config::Plain,
    exchange::{Exchange, Replies, Sender},
    front::Arrival,
    gateway::{Gateway, daemon_failed_early, refused_by_daemon},
    headers,
    respond::{self, Broken, Response, Sink},
    server::Client,
};

pub async fn serve(gateway: Arc<Gateway>, client: Client, arrival: Arrival) -> Result<Response, Error> {
    let Arrival { route, request, headers, query, .. } = arrival;
    if gateway.config.plain != Some(Plain::Pass) {
        return Err(Kind::ExtensionRequired.error(format_args!("this agent takes only calls under {}", message::URI)));
    }
    let negotiated = gateway.daemon().await?.negotiate(&headers).await;
    let negotiated = negotiated.map_err(daemon_failed_early)?.map_err(refused_by_daemon)?;
    let sender = Sender::Plain(peer(&gateway, &client).await?);

    let (dialect, id, patience) = (request.dialect, request.id.clone(), gateway.config.limits.client_time);
    let passed = Passed { headers: headers::for_agent(&headers), query };
    let mut replies = Exchange::new(gateway, route, sender, request, passed).run().await?;
    let mut crossing = headers::for_client(&replies.headers);
    let mut response = if replies.is_stream() {
        respond::stream(client, patience, |sink| relay(replies, sink, dialect, id))
    } else {
        let reply = replies.whole().await;
        match &reply.outcome {
            Err(error) if reply.received.is_none() => {
                crossing.remove("content-type");
                respond::error(dialect.binding, &id, error)
            }
            _ => respond::whole(replies.status.as_u16(), dialect.content_type(), reply.write(dialect, &id)),
        }
    };
    response.headers_mut().extend(crossing);
    headers::merge(response.headers_mut(), &negotiated.echo);
    Ok(response)
}

async fn peer(gateway: &Gateway, client: &Client) -> Result<Option<Peer>, Error> {
    let Some(certificate) = &client.certificate else { return Ok(None) };
    let certificate = Digest::of(certificate).to_string();
    let known = gateway.daemon().await?.peer_with_certificate(&certificate).await.map_err(daemon_failed_early)?;
    Ok(known.map(|peer| Peer { name: peer.name, certificate }))
}

async fn relay(mut replies: Replies, sink: Sink, dialect: Dialect, id: Value) -> Result<(), Broken> {
    while let Some(event) = replies.next().await {
        match event {
            Event::Ping => sink.send(sse::PING).await?,
            Event::Reply(reply) => {
                if reply.outcome.is_err() && dialect.binding == Binding::HttpJson {
                    sink.send("event: error\n").await?;
                }
                sink.send(sse::event(&reply.write(dialect, &id))).await?;
            }
        }
    }
    Ok(())
}
