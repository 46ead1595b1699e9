//! The cryptography of the usual call alone, through the functions and libraries that the daemon uses.

use std::{hint::black_box, process};

use anyhow::{Result, ensure};
use ca2ad_profile::{
    chain::VerifiedChain,
    crypto::{ChannelSecret, Digest, SecretKey, Signature, SigningKey, random},
    sealed,
};

use crate::{caller::Caller, figures::Spread, rows::Case, usage};

/// The median of turns this short leaves out what disturbed one of them.
const TURN: usize = 20;
// About the sizes of what is signed, MACed and hashed in the usual call.
const OFFER: [u8; 600] = [1; _];
const CHALLENGE: [u8; 46] = [2; _];
const PROOF: [u8; 640] = [3; _];
const ENTRY: [u8; 1700] = [4; _];

/// CPU for one call.
#[derive(Clone, Copy)]
pub struct Primitives {
    pub repeated_chain_us: f64,
    pub new_chain_us: f64,
}

struct Callee {
    identity: SigningKey,
    challenges: SecretKey,
    channel: ChannelSecret,
}

struct Call {
    chain: VerifiedChain,
    proof: Signature,
    sealed: Vec<u8>,
}

pub fn measure(caller: &Caller, calls: usize) -> Result<Primitives> {
    let callee = Callee {
        identity: SigningKey::generate(),
        challenges: SecretKey::generate(),
        channel: ChannelSecret::generate(),
    };
    let holder = SigningKey::generate();
    let new_call = |_| {
        let (recipient, ephemeral) = (callee.channel.public(), ChannelSecret::generate());
        let sealed = sealed::seal(&recipient, &ephemeral, random(), &[], &random::<1024>())?;
        Ok(Call { chain: caller.new_chain(Case::NewChain.credentials())?, proof: holder.sign(&PROOF), sealed })
    };
    let admit = |call: &Call| {
        black_box(callee.identity.sign(black_box(&OFFER)));
        let challenge = callee.challenges.mac(black_box(&CHALLENGE));
        ensure!(callee.challenges.verifies(&CHALLENGE, &challenge), "a MAC failed");
        black_box([&call.sealed[..], &PROOF, &ENTRY].map(Digest::of));
        ensure!(holder.public().verifies(&PROOF, &call.proof), "a proof failed");
        black_box(sealed::open(&callee.channel, &[], &call.sealed)?);
        Ok(())
    };
    let admit_new = |call: &Call| {
        for credential in call.chain.credentials() {
            let is_signed = credential.body().issuer.verifies(credential.signed_bytes(), &credential.signature());
            ensure!(is_signed, "a credential failed");
        }
        black_box(Digest::of(call.chain.to_bytes()));
        admit(call)
    };
    let (mut repeated, mut new) = (Vec::new(), Vec::new());
    for _ in 0..calls.div_ceil(TURN) {
        let turn = (0..TURN).map(new_call).collect::<Result<Vec<_>>>()?;
        repeated.push(cpu_us(&turn, admit)?);
        new.push(cpu_us(&turn, admit_new)?);
    }
    Ok(Primitives { repeated_chain_us: Spread::of(repeated).median, new_chain_us: Spread::of(new).median })
}

fn cpu_us(turn: &[Call], work: impl Fn(&Call) -> Result<()>) -> Result<f64> {
    let before = usage::cpu(process::id())?;
    turn.iter().try_for_each(work)?;
    Ok(usage::microseconds_each(usage::cpu(process::id())? - before, turn.len()))
}
