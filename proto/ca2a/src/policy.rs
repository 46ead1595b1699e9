//! Local policy, which narrows a delegated scope to the effective one (P-5).

use cedar_policy::{
    Authorizer, Context, Decision, Effect, Entities, EntityId, EntityTypeName, EntityUid, PolicySet, Request,
    RestrictedExpression, Schema, ValidationMode, Validator,
};
use serde_json::{Map, Value, json};

use crate::{
    Code, Error, Result, chain::Chain, credential::Scope, crypto::Digest, error::ensure, json, limits,
    offer::Assurance, text,
};

#[derive(Debug, Clone)]
pub struct Policy {
    rules: Rules,
    digest: Digest,
}

#[derive(Debug, Clone)]
enum Rules {
    AllowList(Scope),
    Cedar(Box<Cedar>),
}

#[derive(Debug, Clone)]
struct Cedar {
    policies: PolicySet,
    principal: EntityUid,
    action_type: EntityTypeName,
    resource: EntityUid,
}

impl Policy {
    pub fn allow_list(capabilities: Scope) -> Self {
        Self { digest: Digest::of(&json::canonical_of(&capabilities)), rules: Rules::AllowList(capabilities) }
    }

    /// Refuses a policy that does not parse, or that reads something which no request has.
    pub fn cedar(source: &str) -> Result<Self> {
        ensure!(
            source.len() <= limits::POLICY_BYTES,
            Config,
            "the policy is over the limit of {} bytes",
            limits::POLICY_BYTES
        );
        let digest = Digest::of(source.as_bytes());
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        let policies = PolicySet::from_str_with_depth_limit(source, limits::POLICY_DEPTH)
            .map_err(|cause| invalid(source, &cause))?;
        ensure!(policies.templates().next().is_none(), Config, "the policy holds a template, which nothing would link");
        let validation = Validator::new(schema(&policies)?).validate(&policies, ValidationMode::Strict);
        if let Some(cause) = validation.validation_errors().next() {
            return Err(invalid(source, cause));
        }
        let cedar = Cedar {
            policies,
            principal: r#"Agent::"peer""#.parse().map_err(config_error)?,
            action_type: "Action".parse().map_err(config_error)?,
            resource: r#"Task::"task""#.parse().map_err(config_error)?,
        };
        Ok(Self { rules: Rules::Cedar(Box::new(cedar)), digest })
    }

    /// Whether it can tell callers apart.
    pub fn is_cedar(&self) -> bool {
        matches!(self.rules, Rules::Cedar(_))
    }

    /// Whether it is Cedar with no `permit`, as an empty file is.
    #[doc(hidden)]
    pub fn lacks_permit(&self) -> bool {
        let Rules::Cedar(cedar) = &self.rules else { return false };
        cedar.policies.policies().all(|policy| policy.effect() == Effect::Forbid)
    }

    /// The SHA-256 of the Cedar text, or of the allow list as a canonical sorted array.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// `assurance` is that of the caller's appraised offer, if it made one.
    pub fn effective_scope(&self, chain: &Chain, assurance: Option<Assurance>) -> Scope {
        let delegated = &chain.leaf().body().scope;
        match &self.rules {
            Rules::AllowList(allowed) => delegated.intersection(allowed).cloned().collect(),
            Rules::Cedar(cedar) => {
                let Some(context) = context(chain, assurance) else { return Scope::new() };
                delegated.iter().filter(|capability| cedar.allows(capability, &context)).cloned().collect()
            }
        }
    }
}

impl Cedar {
    fn allows(&self, capability: &str, context: &Context) -> bool {
        let action = EntityUid::from_type_name_and_id(self.action_type.clone(), EntityId::new(capability));
        Request::new(self.principal.clone(), action, self.resource.clone(), context.clone(), None).is_ok_and(
            |request| {
                let response = Authorizer::new().is_authorized(&request, &self.policies, &Entities::empty());
                // Cedar skips a policy that fails to evaluate, and that may have been a `forbid`.
                response.decision() == Decision::Allow && response.diagnostics().errors().next().is_none()
            },
        )
    }
}

fn context(chain: &Chain, assurance: Option<Assurance>) -> Option<Context> {
    let leaf = chain.leaf().body();
    let text = RestrictedExpression::new_string;
    let members = [
        ("subject", text(leaf.subject.to_string())),
        ("issuer", text(leaf.issuer.to_string())),
        ("root", text(chain.root_key().to_string())),
        ("depth", RestrictedExpression::new_long(leaf.depth.try_into().ok()?)),
        ("scope", RestrictedExpression::new_set(leaf.scope.iter().cloned().map(text))),
        ("assurance", text(assurance.map_or_else(|| "none".to_owned(), |assurance| assurance.to_string()))),
    ];
    let caller = RestrictedExpression::new_record(members.map(|(name, value)| (name.to_owned(), value))).ok()?;
    Context::from_pairs([("caller".to_owned(), caller)]).ok()
}

/// Capabilities are open-ended, so the actions are those that the policy names and one for the rest.
fn schema(policies: &PolicySet) -> Result<Schema> {
    let text = json!({"type": "String"});
    let caller = json!({"type": "Record", "attributes": {
        "subject": text, "issuer": text, "root": text, "assurance": text,
        "depth": {"type": "Long"},
        "scope": {"type": "Set", "element": text},
    }});
    let action = json!({"appliesTo": {
        "principalTypes": ["Agent"],
        "resourceTypes": ["Task"],
        "context": {"type": "Record", "attributes": {"caller": caller}},
    }});
    let actions: Map<String, Value> = policies
        .policies()
        .flat_map(|policy| policy.entity_literals())
        .filter(|entity| entity.type_name().basename() == "Action")
        .map(|entity| entity.id().unescaped().to_owned())
        .chain([String::new()])
        .map(|name| (name, action.clone()))
        .collect();
    Schema::from_json_value(json!({"": {"entityTypes": {"Agent": {}, "Task": {}}, "actions": actions}}))
        .map_err(config_error)
}

fn invalid(source: &str, cause: &dyn miette::Diagnostic) -> Error {
    let offset = cause.labels().and_then(|mut labels| labels.next()).map(|label| label.offset());
    match offset {
        Some(offset) => config_error(text::fault_at(source, offset, &cause.to_string().replace(char::is_control, " "))),
        None => config_error(cause),
    }
}

fn config_error(cause: impl std::fmt::Display) -> Error {
    // Cedar quotes the policy's own text.
    Code::Config.error(format_args!("invalid Cedar policy: {}", cause.to_string().replace(char::is_control, " ")))
}
