//! A request's body counts against its uid from its first bytes, and its reply until that is read.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use ca2ad_api::MAX_MESSAGE_BYTES;
use ca2ad_service::replies::Counted;
use http_body::Frame;
use parking_lot::Mutex;
use tonic::{
    Status,
    body::Body,
    codegen::{Bytes, http},
};

use crate::{
    rpc::Received,
    shares::{Gauge, REQUEST_OVERHEAD},
};

/// A flag and the message's length.
const PREFIX_BYTES: usize = 5;

struct Metered {
    body: Body,
    received: Received,
    framing: Framing,
}

/// Follows gRPC's framing, wherever the client cuts it.
#[derive(Default)]
struct Framing {
    received: usize,
    /// Where the last announced message ends.
    announced: usize,
    prefix: [u8; PREFIX_BYTES],
}

pub fn meter(mut request: http::Request<Body>, gauge: &Gauge, limit: usize) -> http::Request<Body> {
    let received = Received { held: Arc::new(Mutex::new(gauge.hold(REQUEST_OVERHEAD))), limit };
    request.extensions_mut().insert(received.clone());
    request.map(|body| Body::new(Metered { body, received, framing: Framing::default() }))
}

/// A reply is never refused, since its request has had its effect. The uid's next requests are.
pub fn meter_reply(response: http::Response<Body>, gauge: Gauge) -> http::Response<Body> {
    response.map(|body| Body::new(Counted { body, hold: move |bytes| Ok(gauge.hold(bytes)) }))
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            let bytes = self.framing.follow(data);
            let mut held = self.received.held.lock();
            held.grow_to(REQUEST_OVERHEAD + bytes);
            if !held.is_within(self.received.limit) {
                return Poll::Ready(Some(Err(self.received.refuse().into())));
            }
        }
        Poll::Ready(frame)
    }
}

impl Framing {
    /// Returns what the body takes so far. tonic sets aside all that a message announces, unless that is too large.
    fn follow(&mut self, mut data: &[u8]) -> usize {
        while let Some(&byte) = data.first() {
            let at = self.received.checked_sub(self.announced);
            let passed = at.map_or_else(|| data.len().min(self.announced - self.received), |_| 1);
            (self.received, data) = (self.received + passed, &data[passed..]);
            let Some(at) = at else { continue };
            self.prefix[at] = byte;
            if at + 1 == PREFIX_BYTES {
                let [_, length @ ..] = self.prefix;
                let length = Some(u32::from_be_bytes(length) as usize).filter(|&length| length <= MAX_MESSAGE_BYTES);
                self.announced = self.received + length.unwrap_or(0);
            }
        }
        self.received.max(self.announced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_message_announces_counts_wherever_it_is_cut_and_whatever_came_before() {
        let body = [0, 0, 0, 0, 2, 255, 255, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 7];
        for piece in 1..=body.len() {
            let mut framing = Framing::default();
            let counted: Vec<_> = body.chunks(piece).map(|data| framing.follow(data)).collect();
            assert_eq!(counted.last(), Some(&(17 + 65_536)), "in pieces of {piece}");
        }
    }
}
