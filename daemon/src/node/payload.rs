//! Sealing and opening data outside a task.

use ca2ad_profile::{
    Code,
    crypto::ChannelKey,
    extension::{self, data},
    limits,
};

use super::{Access, callee::check_size};
use crate::failure::{Result, require};

const MAX_CONTEXT_BYTES: usize = 64 << 10;

pub enum Recipient {
    Own,
    Peer(String),
    Unappraised(ChannelKey),
}

impl Access<'_> {
    pub fn seal(&self, recipient: Recipient, context: &[u8], plaintext: &[u8]) -> Result<Vec<u8>> {
        check_context(context)?;
        check_size(plaintext, limits::PAYLOAD_BYTES)?;
        let key = match recipient {
            Recipient::Own => self.agent.keys.channel.public(),
            Recipient::Unappraised(key) => key,
            Recipient::Peer(handle) => {
                let peer = self.peer(&handle)?;
                let unable = || {
                    Code::ExtensionRequired
                        .error(format_args!("the peer lacks {}, so it could not open the box", extension::URI))
                };
                peer.appraised.identity().ok_or_else(unable)?;
                peer.appraised.channel_key()
            }
        };
        Ok(data::seal(&key, context, plaintext)?)
    }

    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
        check_context(context)?;
        Ok(data::open(&self.agent.keys.channel, context, sealed)?)
    }
}

fn check_context(context: &[u8]) -> Result<()> {
    require!(
        context.len() <= MAX_CONTEXT_BYTES,
        InvalidArgument,
        "the context is over the limit of {MAX_CONTEXT_BYTES} bytes"
    );
    Ok(())
}
