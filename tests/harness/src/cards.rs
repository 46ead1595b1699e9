//! Agent Cards for tests.

use std::fs;

use ca2ad_a2a::card::Template;
use ca2ad_profile::{crypto::SigningKey, extension, json};
use serde_json::{Value, json};

use crate::Node;

/// An operator's card, for both versions.
pub fn sample_card() -> Value {
    let interface =
        |version| json!({"url": "https://maps.example/a2a", "protocolBinding": "JSONRPC", "protocolVersion": version});
    json!({
        "name": "Atlas", "description": "Finds maps.", "version": "2.1.0",
        "supportedInterfaces": [interface("1.0"), interface("0.3")],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "search", "name": "Search", "description": "By place.", "tags": ["maps"]}],
    })
}

/// The sample card with any `params` under our extension.
pub fn signed_card(key: &SigningKey, params: Value) -> Vec<u8> {
    let template = Template::from_file(&json::to_bytes(&sample_card())).expect("the sample is a valid card");
    template.sign(&[json!({"uri": extension::URI, "params": params})], key)
}

impl Node {
    /// Gives an agent its card, from the next start or reload.
    pub fn give_card(&mut self, agent: &str, card: &Value) {
        fs::write(self.path("agent-card.json"), format!("{card:#}")).expect("the card is written");
        self.config["agents"][agent]["card"] = json!("agent-card.json");
    }
}
