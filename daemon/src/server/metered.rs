//! A request's body, which counts against its uid from its first bytes.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use ca2ad_api::MAX_MESSAGE_BYTES;
use http_body::Frame;
use parking_lot::Mutex;
use tonic::{
    Status,
    body::Body,
    codegen::{Bytes, http},
};

use crate::{
    failure::Reason,
    rpc::Received,
    shares::{Gauge, REQUEST_OVERHEAD},
};

/// A flag and the message's length.
const PREFIX_BYTES: usize = 5;

struct Metered {
    body: Body,
    held: Received,
    limit: usize,
    received: usize,
}

pub fn meter(mut request: http::Request<Body>, gauge: &Gauge, limit: usize) -> http::Request<Body> {
    let held = Received(Arc::new(Mutex::new(gauge.hold(REQUEST_OVERHEAD))));
    request.extensions_mut().insert(held.clone());
    request.map(|body| Body::new(Metered { body, held, limit, received: 0 }))
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            // tonic sets aside all that a message announces, unless it refuses that as too large.
            let announced = match data.first_chunk::<PREFIX_BYTES>().filter(|_| self.received == 0) {
                Some(&[_, length @ ..]) => Some(u32::from_be_bytes(length) as usize),
                None => None,
            };
            self.received += data.len();
            let mut held = self.held.0.lock();
            let announced = announced.filter(|&length| length <= MAX_MESSAGE_BYTES).unwrap_or(0);
            held.grow_to(REQUEST_OVERHEAD + self.received.max(announced));
            if !held.is_within(self.limit) {
                let cause = format_args!("the uid's requests in progress are at their {} bytes", self.limit);
                return Poll::Ready(Some(Err(Reason::Overloaded.because(cause).into())));
            }
        }
        Poll::Ready(frame)
    }
}
