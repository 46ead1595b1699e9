//! Sealed replies, keyed as in RFC 9458. A whole reply is a stream of one last chunk.

use super::hpke::Exported;
use crate::{
    Code, Result,
    crypto::{BareDigest, NONCE_BYTES, SecretKey},
    error::ensure,
};

const MORE: u8 = 0;
const LAST: u8 = 1;

/// What both ends learn from a task box.
#[derive(Debug, Clone)]
pub struct ReplySecret(pub(super) Exported);

impl ReplySecret {
    /// `record` is the hash of the admission's link record, which every chunk authenticates.
    pub fn into_sealer(self, record: BareDigest, nonce: [u8; 32]) -> ReplySealer {
        ReplySealer { stream: self.stream(record, &nonce), nonce }
    }

    pub fn into_opener(self, record: BareDigest) -> ReplyOpener {
        ReplyOpener { secret: self, record, stream: None }
    }

    fn stream(&self, record: BareDigest, nonce: &[u8; 32]) -> Stream {
        let salt = [&self.0.encapsulated[..], nonce].concat();
        let derive = |label| SecretKey::derive(&salt, self.0.secret.expose(), label);
        let mut base_nonce = [0; NONCE_BYTES];
        // A shorter HKDF output is a prefix of a longer one.
        base_nonce.copy_from_slice(&derive("nonce").expose()[..NONCE_BYTES]);
        Stream { key: derive("key"), base_nonce, record, counter: 0, ended: false }
    }
}

#[derive(Debug, Clone)]
struct Stream {
    key: SecretKey,
    base_nonce: [u8; NONCE_BYTES],
    record: BareDigest,
    counter: u64,
    ended: bool,
}

impl Stream {
    fn nonce(&self) -> [u8; NONCE_BYTES] {
        let mut nonce = self.base_nonce;
        nonce[NONCE_BYTES - 8..].iter_mut().zip(self.counter.to_be_bytes()).for_each(|(byte, count)| *byte ^= count);
        nonce
    }

    fn associated_data(&self, flag: u8) -> Vec<u8> {
        [&[flag][..], &self.record.0].concat()
    }

    fn advance(&mut self, flag: u8) {
        self.counter += 1;
        self.ended = flag == LAST;
    }
}

/// Not `Clone`: a copy would use a nonce twice.
#[derive(Debug)]
pub struct ReplySealer {
    stream: Stream,
    nonce: [u8; 32],
}

impl ReplySealer {
    pub fn seal_whole(&mut self, plaintext: &[u8]) -> Result<Vec<u8>> {
        ensure!(self.stream.counter == 0, ReplyClosed, "a reply to this admission was already sealed");
        self.seal(plaintext, true)
    }

    pub fn seal(&mut self, plaintext: &[u8], last: bool) -> Result<Vec<u8>> {
        let stream = &mut self.stream;
        ensure!(!stream.ended, ReplyClosed, "the reply to this admission has ended");
        let flag = if last { LAST } else { MORE };
        let header: &[u8] = if stream.counter == 0 { &self.nonce } else { &[] };
        let chunk =
            [&[flag], header, &stream.key.seal(stream.nonce(), &stream.associated_data(flag), plaintext)].concat();
        stream.advance(flag);
        Ok(chunk)
    }
}

#[derive(Debug)]
pub struct ReplyOpener {
    secret: ReplySecret,
    record: BareDigest,
    /// Set by the first chunk that opens.
    stream: Option<Stream>,
}

impl ReplyOpener {
    /// Returns the plaintext and whether it ends the reply. A bad chunk changes nothing.
    pub fn open(&mut self, chunk: &[u8]) -> Result<(Vec<u8>, bool)> {
        let bad =
            || Code::SealedChannel.error("the reply chunk was altered, is out of order or belongs to another call");
        let (&flag, rest) = chunk.split_first().filter(|(flag, _)| [MORE, LAST].contains(flag)).ok_or_else(bad)?;
        let (mut stream, ciphertext) = match &self.stream {
            Some(stream) => (stream.clone(), rest),
            None => {
                let (nonce, ciphertext) = rest.split_first_chunk().ok_or_else(bad)?;
                (self.secret.stream(self.record, nonce), ciphertext)
            }
        };
        ensure!(!stream.ended, SealedChannel, "the reply has already ended");
        let plaintext = stream.key.open(stream.nonce(), &stream.associated_data(flag), ciphertext).ok_or_else(bad)?;
        stream.advance(flag);
        self.stream = Some(stream);
        Ok((plaintext, flag == LAST))
    }
}
