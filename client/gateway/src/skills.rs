//! Holds the skill that a message names to the capability that its call was admitted for.

use ca2ad_a2a::{
    errors::{Error, Kind},
    message::Contents,
};
use ca2ad_profile::text::quoted;

use crate::{
    config::{Config, Route},
    fields,
};

/// The skill to tell the agent. If no route has skills, the key has no meaning.
pub fn resolve<'a>(
    config: &Config,
    route: &'a Route,
    contents: &Contents,
    capability: &str,
) -> Result<Option<&'a str>, Error> {
    // One handler may serve every route, so a route without skills must not let another's through.
    if config.routes.iter().all(|route| route.skills.is_empty()) {
        return Ok(None);
    }
    let key = config.skill_key.as_str();
    let refuse = |cause: String| Err(Kind::InvalidParams.error(cause));
    let mut named = None;
    let members = contents.metadata.iter().flat_map(|metadata| metadata.iter());
    for (spelling, value) in members.filter(|(name, _)| fields::folded(name).eq(fields::folded(key))) {
        if spelling != key {
            return refuse(format!("the metadata key {} could be taken for {}", quoted(spelling), quoted(key)));
        }
        let skill = fields::text(value, key)?;
        if named.replace(skill).is_some_and(|other| other != skill) {
            return refuse("the request names two skills".to_owned());
        }
    }
    let mut allowed = route.skills.iter().filter(|(_, needed)| *needed == capability).map(|(skill, _)| skill.as_str());
    match named.flatten() {
        Some(named) => match (allowed.find(|skill| *skill == named), route.skills.get(named)) {
            (Some(skill), _) => Ok(Some(skill)),
            (None, Some(needed)) => refuse(format!(
                "the skill {} needs the capability {}, and the call asked for {}",
                quoted(named),
                quoted(needed),
                quoted(capability)
            )),
            (None, None) => refuse(format!("there is no skill {}", quoted(named))),
        },
        None if route.capabilities.contains(capability) => Ok(None),
        None => match (allowed.next(), allowed.next()) {
            (Some(only), None) => Ok(Some(only)),
            _ => {
                refuse(format!("name one of the skills of {} in the metadata key {}", quoted(capability), quoted(key)))
            }
        },
    }
}
