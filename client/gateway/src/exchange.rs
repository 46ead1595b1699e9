//! One request's way to the agent and back. Every request passes [`Exchange::check_request`], and every reply and event
//! passes [`Exchange::check_reply`], whether it is sealed or plain.

use std::sync::{Arc, atomic::Ordering};

use ca2ad_a2a::{
    Version,
    errors::{Error, Kind},
    message,
    routes::Operation,
    sealed::content_of,
};
use ca2ad_client::Admission;
use ca2ad_profile::{json, limits, text::quoted};
use hyper::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::{
    attached::{self, Peer},
    backend::{self, Answer, Body, Event, Passed, Reply, task_not_found},
    calls,
    config::Route,
    fields,
    gateway::Gateway,
    lists,
    owner::{self, Owner},
    payments,
    request::Request,
    skills,
};

pub enum Sender {
    Caller(Arc<Admission>),
    Plain(Option<Peer>),
}

pub struct Exchange {
    pub gateway: Arc<Gateway>,
    pub route: Arc<Route>,
    pub request: Request,
    pub passed: Passed,
    pub owner: Owner,
    pub sender: Sender,
}

/// What the agent answers, checked.
pub struct Replies {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Absent once all is said.
    body: Option<Body>,
    exchange: Exchange,
}

impl Exchange {
    pub fn new(gateway: Arc<Gateway>, route: Arc<Route>, sender: Sender, request: Request, passed: Passed) -> Self {
        let owner = match &sender {
            Sender::Caller(admission) => Owner::of(admission),
            Sender::Plain(_) => Owner::Plain,
        };
        Self { gateway, route, request, passed, owner, sender }
    }

    pub async fn run(mut self) -> Result<Replies, Error> {
        self.check_request().await?;
        let Answer { status, headers, body } = if self.request.operation == Operation::ListTasks {
            let body = Body::Whole(Reply::of(Box::pin(lists::list(&self)).await));
            Answer { status: StatusCode::OK, headers: HeaderMap::new(), body }
        } else {
            self.gateway.backend()?.send(&self.route, &self.request, &self.passed).await?
        };
        Ok(Replies { status, headers, body: Some(body), exchange: self })
    }

    async fn check_request(&mut self) -> Result<(), Error> {
        self.check_route()?;
        self.check_operation().await?;
        if attached::has_reserved_keys(self.request.params()) {
            attached::strip(self.request.params_mut());
        }
        let skill = self.check_message()?;
        self.place_in_context()?;
        self.check_tasks().await?;
        payments::check_request(self).await?;
        match &self.sender {
            Sender::Caller(admission) => {
                attached::attach_caller(&mut self.request, &mut self.passed.headers, admission, skill.as_deref());
            }
            Sender::Plain(Some(peer)) => attached::attach_peer(&mut self.request, &mut self.passed.headers, peer),
            Sender::Plain(None) => {}
        }
        Ok(())
    }

    fn check_route(&mut self) -> Result<(), Error> {
        let version = self.request.dialect.version;
        let needs_mapping = self.request.resource.is_none() && self.route.jsonrpc.is_none();
        if !self.route.spoken_versions().any(|spoken| spoken == version) || (needs_mapping && version != Version::V1) {
            return Err(Kind::VersionNotSupported.error(format_args!("A2A {version} is not offered here")));
        }
        match (self.request.tenant()?, self.route.tenant.as_deref()) {
            (Some(named), ours) if Some(named) != ours => {
                return Err(Kind::InvalidParams.error(format_args!("the tenant {} is not this route's", quoted(named))));
            }
            (None, Some(ours)) if self.request.resource.is_none() => self.request.params_mut()["tenant"] = ours.into(),
            _ => {}
        }
        Ok(())
    }

    async fn check_operation(&self) -> Result<(), Error> {
        let operation = self.request.operation;
        if matches!(self.sender, Sender::Caller(_)) && self.request.asks_for_push() {
            return Err(Kind::PushNotSupported.error("a push notification would carry a sealed task in the clear"));
        }
        if operation.is_about_push() && self.declares("pushNotifications").await? == Some(false) {
            return Err(Kind::PushNotSupported.error("the agent's card offers no push notifications"));
        }
        if operation == Operation::ExtendedCard {
            // The agent's own would be unsigned, and would give its address away.
            let is_declared = self.declares("extendedAgentCard").await? == Some(true);
            let kind = if is_declared { Kind::ExtendedCardNotConfigured } else { Kind::UnsupportedOperation };
            return Err(kind.error("there is no extended card, only the signed one"));
        }
        Ok(())
    }

    /// `None` if there is no card.
    async fn declares(&self, capability: &str) -> Result<Option<bool>, Error> {
        let card = self.gateway.card().await?.and_then(|card| json::parse(&card, limits::MESSAGE_BYTES).ok());
        Ok(card.map(|card| card["capabilities"][capability] == true))
    }

    /// Returns the skill that a cA2A caller may use.
    fn check_message(&mut self) -> Result<Option<String>, Error> {
        if !self.request.operation.sends() {
            return Ok(None);
        }
        let contents = message::read(self.request.params(), self.request.dialect.shape(), message::Kind::SendParams)?;
        let Sender::Caller(admission) = &self.sender else { return Ok(None) };
        let key = &self.gateway.config.skill_key;
        let skill = skills::resolve(&self.gateway.config, &self.route, &contents, &admission.capability)?;
        if let Some(skill) = skill {
            let params = self.request.params_mut();
            params["metadata"][key] = skill.into();
            params["message"]["metadata"][key] = skill.into();
        }
        Ok(skill.map(str::to_owned))
    }

    fn place_in_context(&mut self) -> Result<(), Error> {
        let sends = self.request.operation.sends();
        let holder = if sends { &self.request.params()["message"] } else { self.request.params() };
        let named = fields::text(&holder["contextId"], "contextId")?;
        let context = match named {
            Some(named) => Some(self.owner.context_for_agent(named)?),
            None if sends && fields::text(&holder["taskId"], "taskId")?.is_none() => self.owner.new_context(),
            None => None,
        };
        if let Some(context) = context.filter(|context| Some(context.as_str()) != named) {
            let params = self.request.params_mut();
            (if sends { &mut params["message"] } else { params })["contextId"] = context.into();
        }
        Ok(())
    }

    /// Reads every task that the request names, to see that it is the sender's.
    async fn check_tasks(&mut self) -> Result<(), Error> {
        let tasks = self.request.named_tasks()?;
        let reads_tasks = !tasks.is_empty() || self.request.operation == Operation::ListTasks;
        if reads_tasks && matches!(self.owner, Owner::Plain) && self.gateway.has_stray_tasks.load(Ordering::Relaxed) {
            return Err(Kind::UnsupportedOperation.error("this agent's tasks can be named only in a cA2A call"));
        }
        let message = &self.request.params()["message"];
        let mut inherited = None;
        for id in tasks {
            let task = match Box::pin(self.gateway.backend()?.ask(&self.route, &self.request.reading(id), &self.passed))
                .await
            {
                Ok(task) if task["id"] == id && self.owner.owns(&task) => task,
                Ok(_) => return Err(task_not_found()),
                Err(error) if error.is(Kind::TaskNotFound) => return Err(task_not_found()),
                // We do not know yet whose task the agent's words are about.
                Err(error) => {
                    return Err(Error { message: "the agent did not let the task be read".to_owned(), ..error });
                }
            };
            if message["taskId"] == id && message["contextId"].as_str().is_none_or(str::is_empty) {
                inherited = owner::context_of(&task).map(str::to_owned);
            }
        }
        // Some agents would make up a new context for the message.
        if let Some(context) = inherited.filter(|_| matches!(self.owner, Owner::Caller(_))) {
            self.request.params_mut()["message"]["contextId"] = context.into();
        }
        Ok(())
    }

    async fn check_reply(&self, mut reply: Reply) -> Result<Reply, Error> {
        self.check_owner(&mut reply)?;
        payments::check_reply(self, &mut reply).await?;
        Ok(reply)
    }

    fn check_owner(&self, reply: &mut Reply) -> Result<(), Error> {
        match (&self.owner, &mut reply.outcome) {
            (Owner::Plain, Ok(result)) if self.owner.owns(result) => {
                if attached::strip_mandates(result) {
                    reply.received = None;
                }
                Ok(())
            }
            (Owner::Plain, Err(_)) if !reply.received.as_deref().is_some_and(owner::is_mentioned_in) => Ok(()),
            (Owner::Plain, _) => Err(backend::invalid("it shows a cA2A task to a plain request")),
            (Owner::Caller(_), Err(_)) => Ok(()),
            (Owner::Caller(_), Ok(result)) => {
                self.check_context_was_kept(result)?;
                attached::strip(result);
                self.owner.restore_contexts(result);
                reply.received = None;
                Ok(())
            }
        }
    }

    fn check_context_was_kept(&self, result: &Value) -> Result<(), Error> {
        let content = content_of(result);
        let is_of_a_task =
            ["id", "taskId", "task_id"].iter().any(|name| content[name].as_str().is_some_and(|id| !id.is_empty()));
        // Agents seldom give a message its context, so only tasks and their updates count.
        let is_message = ["messageId", "message_id"].iter().any(|name| content[name].is_string());
        if !is_of_a_task || is_message || self.owner.owns(content) {
            return Ok(());
        }
        if !self.gateway.has_stray_tasks.swap(true, Ordering::Relaxed) {
            tracing::error!(
                call = calls::current(),
                "the agent did not keep a message's contextId; plain requests may no longer name or list tasks"
            );
        }
        Err(Kind::InvalidAgentResponse
            .error("the agent did not keep the message's contextId, so its task has no owner"))
    }
}

impl Replies {
    pub fn is_stream(&self) -> bool {
        matches!(self.body, Some(Body::Events(_)))
    }

    /// A failure is a reply too, and the last.
    pub async fn next(&mut self) -> Option<Event> {
        let (reply, rest) = match self.body.take()? {
            Body::Whole(reply) => (Ok(reply), None),
            Body::Events(mut events) => match events.next().await.transpose()? {
                Ok(Event::Reply(reply)) => (Ok(reply), Some(Body::Events(events))),
                Ok(Event::Ping) => {
                    self.body = Some(Body::Events(events));
                    return Some(Event::Ping);
                }
                Err(error) => (Err(error), None),
            },
        };
        let checked = async { self.exchange.check_reply(reply?).await };
        Some(Event::Reply(match checked.await {
            Ok(reply) => {
                self.body = rest;
                reply
            }
            Err(error) => Reply::of(Err(error)),
        }))
    }

    /// The one reply of an answer that is not a stream.
    pub async fn whole(&mut self) -> Reply {
        match self.next().await {
            Some(Event::Reply(reply)) => reply,
            _ => Reply::of(Err(backend::invalid("it is empty"))),
        }
    }
}
