//! Cosignatures, against a note that Go's `sumdb/note` and `github.com/transparency-dev/formats/note` made from the same seeds.

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    cosignature::{Cosigned, WitnessKey},
};
use ca2ad_profile::{
    crypto::{Digest, SecretKey, SigningKey},
    extension::identity::LogId,
};

const VERIFIER_KEY: &str = "witness.example/one+5aa9b808+BIE5dw6ofRdfVqNUZsNMfszLjYqRtO43ol32D1uPybOU";
const TIME: u64 = 1_798_593_812;
const NOTE: &str = "urn:ca2ad:log:abababababababababababababababab
42
SBNJTRN+FjG7owHVrKtue7eqdM4RhdRWVl71HXN2d7I=

— urn:ca2ad:log:abababababababababababababababab O7WwAhjyryuVQO5WnNqU722d8w4hYEENqxCQt2GyZY3YFM/8uX+mzoBCv2aIjGX1rlCyzQMGazVo+Gd+2k9G0EURRwI=
— witness.example/one Wqm4CAAAAABrNF0UegQo+OuJr3Dg6M+GhVQ++td+t2okuM6iXeCLhGLZBwlQfx71zLX+yRYyhTyTuOQLwNWGmX6+wA5qg0es098XBA==
";

fn key(seed: u8) -> SigningKey {
    SigningKey::from_seed(&SecretKey::from_slice(&[seed; 32]).unwrap())
}

#[test]
fn our_key_and_cosignature_are_theirs_byte_for_byte() {
    let witness = WitnessKey::new("witness.example/one", key(2).public()).unwrap();
    assert_eq!(witness.to_string(), VERIFIER_KEY);
    let checkpoint = Checkpoint::sign(LogId([0xab; 16]), 42, Digest::of(b"root"), &key(1));
    assert_eq!(witness.cosign(&key(2), &checkpoint, TIME), NOTE);
}

#[test]
fn theirs_verifies_and_no_changed_byte_alters_what_it_says() {
    let witnesses = [VERIFIER_KEY.parse().unwrap()];
    let said = |cosigned: &Cosigned| (cosigned.time, cosigned.log_id, cosigned.size, cosigned.root);
    let expected = (TIME, LogId([0xab; 16]), 42, Digest::of(b"root"));
    assert_eq!(Vec::from_iter(Cosigned::from_note(NOTE, &witnesses).unwrap().iter().map(said)), [expected]);
    for at in 0..NOTE.len() {
        let mut changed = NOTE.as_bytes().to_vec();
        changed[at] ^= 1;
        for cosigned in Cosigned::from_file(&changed, &witnesses).unwrap_or_default() {
            assert_eq!(said(&cosigned), expected, "byte {at}");
        }
    }
}
