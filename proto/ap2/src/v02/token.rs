//! A chain as it was sent, split into segments and not yet verified.

use ca2ad_profile::crypto::Digest;
use serde_json::{Value, json};

use super::{Family, ReferenceForm};
use crate::{
    Result, demand,
    jwt::{self, Jwt, hash},
    key::PrivateKey,
    limits,
    sd_jwt::Segment,
};

#[derive(Debug)]
pub struct Token<'a> {
    pub text: &'a str,
    /// At least one.
    segments: Vec<Segment<'a>>,
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        jwt::check_length(text)?;
        let (mut segments, mut rest) = (Vec::with_capacity(2), text);
        while let Some(at) = rest.find("~~") {
            demand!(segments.len() + 1 < limits::SEGMENTS, Limit, "a chain has at most {} segments", limits::SEGMENTS);
            segments.push(Segment::parse(&rest[..=at])?);
            rest = &rest[at + 2..];
        }
        segments.push(Segment::parse(rest)?);
        Ok(Self { text, segments })
    }

    pub fn segments(&self) -> &[Segment<'a>] {
        &self.segments
    }

    pub fn last(&self) -> &Segment<'a> {
        &self.segments[self.segments.len() - 1]
    }

    /// Names the last JWT, which is all that a receipt's reference need cover.
    pub fn jwt_id(&self) -> Digest {
        self.last().jwt.id()
    }

    /// The `iat` of the last JWT, which no holder can hide or change without changing [`Self::jwt_id`].
    pub fn issued_at(&self) -> Option<u64> {
        let claims = jwt::members(&self.last().jwt.payload, "the JWT").ok()?;
        crate::time::numeric_date(claims, "iat").ok()
    }

    /// What the last JWT says, if it names one audience.
    pub fn claimed_audience(&self) -> Option<&str> {
        self.last().jwt.payload["aud"].as_str()
    }

    /// Of the closed mandate that the last segment shows.
    pub fn claimed_family(&self) -> Option<Family> {
        let claims = self.last().expand().ok()?.claims;
        let is_shown = |family: &Family| claims["delegate_payload"][0]["vct"] == family.closed_vct();
        [Family::Checkout, Family::Payment].into_iter().find(is_shown)
    }

    pub fn reference(&self, form: ReferenceForm) -> String {
        match form {
            ReferenceForm::Jwt => hash(self.last().jwt.text),
            ReferenceForm::Segment => hash(self.last().text),
        }
    }

    /// Whether the last hop is as we signed it, and the rest as we bound it.
    pub fn is_as_closed_by(&self, key: &PrivateKey) -> bool {
        let [.., open, closed] = &self.segments[..] else { return false };
        closed.jwt.is_as_signed_by(key)
            && closed.jwt.payload["sd_hash"] == hash(open.text)
            && closed.expand().is_ok_and(|expanded| expanded.contents.len() == 1)
    }

    /// Each segment with its disclosures in place, for people. Nothing is verified.
    pub fn decode(&self) -> Result<Vec<Value>> {
        let decode = |segment: &Segment| {
            let (Jwt { header, .. }, claims) = (&segment.jwt, segment.expand()?.claims);
            Ok(json!({"id": segment.jwt.id(), "hash": hash(segment.text), "header": header, "claims": claims}))
        };
        self.segments.iter().map(decode).collect()
    }
}
