//! A reply stays in memory until its client reads it, so it must count against that client until then.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

/// A body each of whose pieces keeps what `hold` gives for its size, until the piece is written or given up.
pub struct Counted<B, F> {
    pub body: B,
    pub hold: F,
}

struct Piece<H> {
    bytes: Bytes,
    _held: H,
}

impl<B, F, H> Body for Counted<B, F>
where
    B: Body<Data = Bytes, Error: From<io::Error>> + Unpin,
    F: Fn(usize) -> io::Result<H> + Unpin,
    H: Send + 'static,
{
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        Poll::Ready(frame.map(|frame| match frame?.into_data() {
            Ok(bytes) => Ok(Frame::data(Bytes::from_owner(Piece { _held: (self.hold)(bytes.len())?, bytes }))),
            Err(trailers) => Ok(trailers),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<H> AsRef<[u8]> for Piece<H> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
