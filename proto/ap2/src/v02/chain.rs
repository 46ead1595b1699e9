//! The signatures, bindings and times of a chain, from its root down.

use ca2ad_profile::{crypto::Digest, json::Members, text::quoted};
use serde_json::Value;

use super::{
    Family, Open, Token,
    content::{self, Closed, Content},
};
use crate::{
    Reason, Result, demand,
    jwt::{self, hash, members},
    key::PublicKey,
    sd_jwt::{Expanded, Segment},
    time,
    trust::Users,
};

const MIDDLE_TYPES: [&str; 2] = ["kb+sd-jwt+kb", "kb-sd-jwt+kb"];
const LAST_TYPES: [&str; 2] = ["kb+sd-jwt", "kb-sd-jwt"];

#[derive(Debug)]
pub struct Chain {
    /// From the user's down.
    pub(super) opens: Vec<Open>,
    pub(super) closed: Option<(Digest, Closed)>,
    /// The key that may add a hop.
    pub(super) holder: Option<PublicKey>,
    /// Of the last segment. A lone root has no nonce, and need not have audiences.
    audiences: Option<Vec<String>>,
    nonce: Option<String>,
}

impl Chain {
    /// A chain that ends in a closed mandate.
    pub fn verify(token: &Token, users: &Users, family: Family, now: u64) -> Result<Self> {
        let chain = Self::walk(token, users, family, true, now)?;
        demand!(chain.closed.is_some(), NotClosed, "the chain ends in an open mandate, which approves no purchase");
        Ok(chain)
    }

    /// A chain that `holder` may close.
    pub fn verify_open(token: &Token, users: &Users, family: Family, holder: &PublicKey, now: u64) -> Result<Self> {
        let chain = Self::walk(token, users, family, false, now)?;
        // A bare credential of the user's sets no bounds, so closing on it would be signing as the user.
        demand!(chain.closed.is_none() && !chain.opens.is_empty(), Vct, "the chain does not end in an open mandate");
        demand!(chain.holder.as_ref() == Some(holder), Binding, "the open mandate's cnf is not this agent's key");
        Ok(chain)
    }

    /// With no `nonce`, any passes.
    pub fn check_address(&self, audience: &str, nonce: Option<&str>) -> Result<()> {
        self.audiences.iter().try_for_each(|found| jwt::check_audience(found, audience))?;
        self.nonce.iter().try_for_each(|found| jwt::check_nonce(found, nonce))
    }

    pub fn opens(&self) -> &[Open] {
        &self.opens
    }

    /// Of the closed mandate.
    pub fn id(&self) -> Option<Digest> {
        self.closed.as_ref().map(|(id, _)| *id)
    }

    fn walk(token: &Token, users: &Users, family: Family, ends_closed: bool, now: u64) -> Result<Self> {
        let mut chain = Self { opens: Vec::new(), closed: None, holder: None, audiences: None, nonce: None };
        let segments = token.segments();
        for (index, segment) in segments.iter().enumerate() {
            let closes = ends_closed && index + 1 == segments.len();
            let signed = match index.checked_sub(1) {
                None => users.verify(&segment.jwt, now),
                Some(previous) => chain.check_hop(segment, &segments[previous], closes),
            };
            signed
                .and_then(|()| chain.add(segment, index == 0, family, now))
                .map_err(|refusal| refusal.within(format_args!("segment {}", index + 1)))?;
        }
        Ok(chain)
    }

    fn check_hop(&mut self, hop: &Segment, previous: &Segment, closes: bool) -> Result<()> {
        let holder = self.holder.take().ok_or_else(|| Reason::Vct.because("it follows a closed mandate"))?;
        let (typ, types) = (hop.jwt.typ(), if closes { LAST_TYPES } else { MIDDLE_TYPES });
        demand!(types.contains(&typ), Typ, "typ is {}, and a hop in this place has {}", quoted(typ), types[0]);
        demand!(hop.jwt.is_signed_by(&holder), BadSignature, "it is not signed by the cnf key of the segment before");
        let payload = &hop.jwt.payload;
        let (claim, bound) = match (payload.get("sd_hash"), payload.get("issuer_jwt_hash")) {
            (Some(claim), None) => (claim, previous.text),
            (None, Some(claim)) => (claim, previous.jwt.text),
            _ => return Err(Reason::Binding.because("a hop has exactly one of sd_hash and issuer_jwt_hash")),
        };
        demand!(*claim == hash(bound), Binding, "it is bound to another segment, or to other disclosures of it");
        let claims = members(payload, "the hop")?;
        time::numeric_date(claims, "iat")?;
        (self.audiences, self.nonce) = (Some(audiences(claims)?), Some(claims.text("nonce")?.to_owned()));
        Ok(())
    }

    fn add(&mut self, segment: &Segment, is_root: bool, family: Family, now: u64) -> Result<()> {
        let mut expanded = segment.expand()?;
        let claims = members(&expanded.claims, "the payload")?;
        let outer_expiry = time::check_claims(claims, now)?;
        if is_root && expanded.claims.get("delegate_payload").is_none() {
            self.holder = Some(content::holder(claims)?);
            return Ok(());
        }
        if is_root && segment.jwt.payload.get("aud").is_some() {
            self.audiences = Some(audiences(claims)?);
        }
        let shown = claims.array("delegate_payload")?.len();
        demand!(shown == 1, Disclosure, "delegate_payload shows {shown} elements, not one");
        let body = expanded.claims["delegate_payload"][0].take();
        let expiry = time::check_claims(members(&body, "the mandate")?, now)?.into_iter().chain(outer_expiry).min();
        let id = id_of(segment, &expanded);
        match Content::parse(body, family, expanded.withholds_constraint)? {
            Content::Open { holder, constraints, presets } => {
                let expires_at = expiry.filter(|_| !expanded.can_withhold_expiry);
                self.opens.push(Open { id, hash: hash(segment.text), expires_at, constraints, presets });
                self.holder = Some(holder);
            }
            Content::Closed(closed) => self.closed = Some((id, closed)),
        }
        Ok(())
    }
}

fn audiences(claims: Members) -> Result<Vec<String>> {
    Ok(jwt::audiences(claims)?.into_iter().map(str::to_owned).collect())
}

/// Covers neither the signature nor the disclosures, since a holder can change both at will.
fn id_of(segment: &Segment, expanded: &Expanded) -> Digest {
    let listed = segment.jwt.payload["delegate_payload"].as_array().map_or(0, Vec::<Value>::len);
    match expanded.contents.first().filter(|_| listed > 1) {
        Some(content) => Digest::of(format!("{}~{content}", segment.jwt.signed).as_bytes()),
        None => segment.jwt.id(),
    }
}
