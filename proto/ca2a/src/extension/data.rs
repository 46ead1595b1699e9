//! Boxes for data outside a task.

use super::hpke::Purpose;
use crate::{
    Result,
    crypto::{ChannelKey, ChannelSecret},
};

const DATA_BOX: Purpose = Purpose { name: "data box", first_byte: 0xCB, info: "ca2ad/data/v1" };

pub fn seal(recipient: &ChannelKey, context: &[u8], plaintext: &[u8]) -> Result<Vec<u8>> {
    Ok(DATA_BOX.seal(recipient, context, plaintext)?.0)
}

pub fn open(recipient: &ChannelSecret, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
    Ok(DATA_BOX.open(recipient, context, sealed)?.0)
}
