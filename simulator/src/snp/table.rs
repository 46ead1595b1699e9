//! The certificate table that a host returns beside a report.

/// In the order in which it is written.
pub type Guid = [u8; 16];

pub const VCEK_GUID: Guid = 0x63da758d_e664_4564_adc5_f4b93be8accd_u128.to_be_bytes();
pub const VLEK_GUID: Guid = 0xa8074bc2_a25a_483e_aae6_39c045a0b8a1_u128.to_be_bytes();
pub const ASK_GUID: Guid = 0x4ab7b379_bbac_4fe4_a02f_05aef327c782_u128.to_be_bytes();
pub const ARK_GUID: Guid = 0xc0b406a4_a803_4952_9743_3fb6014cd0ae_u128.to_be_bytes();

pub fn certificate_table(entries: &[(Guid, &[u8])]) -> Vec<u8> {
    let index_length = 24 * (entries.len() + 1);
    let (mut index, mut contents) = (Vec::new(), Vec::new());
    for (guid, content) in entries {
        index.extend(guid);
        index.extend(((index_length + contents.len()) as u32).to_le_bytes());
        index.extend((content.len() as u32).to_le_bytes());
        contents.extend_from_slice(content);
    }
    index.resize(index_length, 0);
    [index, contents].concat()
}
