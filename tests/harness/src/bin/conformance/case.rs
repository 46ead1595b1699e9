//! One case of a vector file, and what our code made of it.

use anyhow::{Context, Result, anyhow};
use ca2ad_profile::crypto::{ChannelSecret, SecretKey, SigningKey};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Inputs can be malformed on purpose, so they stay untyped until the code under test reads them.
pub struct Case(pub Map<String, Value>);

impl Case {
    pub fn value(&self, key: &str) -> Result<&Value> {
        self.0.get(key).with_context(|| format!("the case has no {key}"))
    }

    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        T::deserialize(self.value(key)?).with_context(|| format!("the case's {key}"))
    }

    pub fn inner(&self, key: &str) -> Result<Self> {
        self.get(key).map(Self)
    }

    pub fn hex(&self, key: &str) -> Result<Vec<u8>> {
        hex::decode(self.get::<&str>(key)?).with_context(|| format!("the case's {key}"))
    }

    pub fn secret(&self, key: &str) -> Result<SecretKey> {
        SecretKey::from_slice(&self.hex(key)?).ok_or_else(|| anyhow!("the case's {key} is not 32 bytes"))
    }

    pub fn signing_key(&self, key: &str) -> Result<SigningKey> {
        self.secret(key).map(|seed| SigningKey::from_seed(&seed))
    }

    pub fn channel_secret(&self, key: &str) -> Result<ChannelSecret> {
        self.secret(key).map(ChannelSecret::new)
    }
}

/// Our verdict and outputs, in the words of the vectors.
pub struct Outcome {
    pub verdict: String,
    pub outputs: Value,
}

impl Outcome {
    pub const OK: &str = "ok";

    pub fn ok(outputs: Value) -> Self {
        Self { verdict: Self::OK.to_owned(), outputs }
    }

    pub fn bare(verdict: &str) -> Self {
        Self { verdict: verdict.to_owned(), outputs: Value::Object(Map::new()) }
    }
}
