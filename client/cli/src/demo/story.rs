//! What the agents and their attackers do. The agents use nothing but `ca2ad-client`.

use std::{sync::OnceLock, time::Duration};

use ca2ad_client::{
    Admission, Agent, Assurance, Binding, BoxError, Chain, Decision, Outcome, Peer, Task, TraceFacts, Transport,
    Verdict,
};
use ca2ad_profile::{credential::Terms, crypto::SigningKey};

use super::{
    Narrator, expect, failed,
    fleet::{Fleet, Node},
    guests::Guests,
    thief,
};
use crate::{failure::Result, show};

const DAY: u64 = 86_400;
const QUESTION: &str = "Which region sold most?";
const QUERY: &str = "SELECT top FROM sales";
const ROWS: &str = "North Coast";

pub async fn tell(fleet: &Fleet, root: &SigningKey, narrator: &mut Narrator) -> Result<()> {
    narrator.scene("A root delegates to the planner")?;
    let terms = Terms {
        subject: fleet.planner.identity,
        scope: ["db.read", "db.write", "research", "web.search"].map(str::to_owned).into(),
        not_before: None,
        not_after: Some(show::now() + 30 * DAY),
    };
    let issued = ca2ad_profile::chain::Chain::issue(root, terms)?;
    let installed = fleet.planner.agent.install_chain(issued.to_bytes()).await?;
    narrator.passed("root → planner", grant(&installed))?;

    narrator.scene("A sealed task goes down the chain, and a sealed answer comes back")?;
    let (admission, overheard) = delegated_task(fleet, narrator).await?;
    let ask_database = async |capability| {
        let task = task(capability, QUERY).continuing(&admission);
        fleet.researcher.agent.call("database", task, &Database::of(fleet)).await
    };

    narrator.scene("The researcher asks for more than it was given")?;
    let (code, reason) = refusal(ask_database("db.write").await?, "SCOPE_NOT_PERMITTED")?;
    narrator.refused("researcher → database", "db.write", &code, &reason)?;

    narrator.scene("A thief copies the researcher's chain off the wire, but has no key for it")?;
    let forged = thief::forge(&overheard, &fleet.database.agent).await?;
    let (code, reason) = turned_away(&fleet.database.agent, forged, "not the leaf subject's signature").await?;
    narrator.refused("thief → database", "db.read", &code, &reason)?;

    narrator.scene("The thief sends the researcher's own request again, byte for byte")?;
    let (code, reason) = turned_away(&fleet.database.agent, overheard, "replay").await?;
    narrator.refused("thief → database", "db.read", &code, &reason)?;

    narrator.scene("The planner takes its delegation back, and the researcher tries again")?;
    let onward = admission.onward_chain.as_ref().ok_or_else(|| failed("the researcher was given no chain"))?;
    let revocation = fleet.planner.agent.revoke_leaf(&*onward.json).await?;
    let added = fleet.database.agent.import_revocations(revocation.statement).await?;
    expect(added == 1, "the revocation is news to the database")?;
    let revoked = show::short(&revocation.credential_digest);
    narrator.passed("planner → database", format_args!("a signed revocation of credential {revoked}"))?;
    let (code, reason) = refusal(ask_database("db.read").await?, "CREDENTIAL_REVOKED")?;
    narrator.refused("researcher → database", "db.read", &code, &reason)
}

/// Returns the researcher's admission, and the request that it sent to the database.
async fn delegated_task(fleet: &Fleet, narrator: &mut Narrator) -> Result<(Box<Admission>, Vec<u8>)> {
    let (planner, researcher) = (&fleet.planner.agent, &fleet.researcher.agent);
    // This hop goes step by step, since the researcher makes a call of its own before it answers.
    let handshake = planner.start_handshake("researcher").await?;
    let offer = researcher.offer(&handshake.nonce).await?;
    let question = task("research", QUESTION).onward(["db.read", "web.search"], Some(Duration::from_secs(DAY / 2)));
    let peer = handshake.appraise(offer).await?;
    let mut call = peer.prepare(question).await?;
    let Decision::Admitted(admission) = researcher.admit(Binding::A2a, &*call.request).await? else {
        return Err(failed("the researcher did not admit the planner's call"));
    };
    let onward = admission.onward_chain.as_ref().ok_or_else(|| failed("the researcher was given no chain"))?;
    attested(fleet, [&fleet.planner, &fleet.researcher], &peer, admission.caller_assurance, narrator)?;
    narrator.passed("planner → researcher", format_args!("research {:?}", opened(&admission.payload, QUESTION)?))?;
    narrator.passed("", format_args!("passes on {}", grant(onward)))?;

    let database = Database::of(fleet);
    let peer = researcher.appraise("database", &database).await?;
    let outcome = peer.prepare(task("db.read", QUERY).continuing(&admission)).await?.send(&database).await?;
    let rows = outcome.accepted().map_err(failed)?.reply;
    let served = database.served.into_inner().ok_or_else(|| failed("the database served nothing"))?;
    attested(fleet, [&fleet.researcher, &fleet.database], &peer, served.caller_assurance, narrator)?;
    narrator.passed("researcher → database", format_args!("db.read {:?}", opened(&served.payload, QUERY)?))?;
    narrator.passed("researcher ← database", format_args!("{:?}", opened(&rows, ROWS)?))?;

    let answer = format!("The {} sold most.", opened(&rows, ROWS)?);
    let verdict = admission.reply(&*answer).await?;
    let reply = call.finish(verdict.clone()).await?.accepted().map_err(failed)?.reply;
    narrator.passed("planner ← researcher", format_args!("{:?}", opened(&reply, &answer)?))?;

    let wire = [(&call.request, QUESTION), (&served.request, QUERY), (&served.verdict, ROWS), (&verdict.body, &answer)];
    for (message, plaintext) in wire {
        expect(!thief::can_read(message, plaintext)?, format_args!("{plaintext:?} is not readable on the wire"))?;
    }
    let bytes: usize = wire.iter().map(|(message, _)| message.len()).sum();
    narrator.passed("on the wire", format_args!("{} messages, {bytes} bytes, none of that text", wire.len()))?;
    Ok((admission, served.request))
}

/// On simulated guests, holds each end's appraisal of the other to what that other really runs on.
fn attested(fleet: &Fleet, ends: [&Node; 2], callee: &Peer, caller: Assurance, narrator: &mut Narrator) -> Result<()> {
    if fleet.guests == Guests::Software {
        return Ok(());
    }
    let [from, to] = ends.map(|node| node.status.guest.clone().unwrap_or_default());
    expect(
        [caller, callee.assurance] == [Assurance::Simulated; 2] && callee.measurement.as_ref() == Some(&to.measurement),
        "both ends appraise each other's simulated evidence",
    )?;
    let who = format!("{} ⇄ {}", ends[0].name, ends[1].name);
    narrator.passed(&who, format_args!("{} and {} attest each other, simulated", from.platform, callee.platform))
}

/// The database agent, reached without a network.
struct Database {
    agent: Agent,
    served: OnceLock<Served>,
}

struct Served {
    request: Vec<u8>,
    payload: Option<Vec<u8>>,
    verdict: Vec<u8>,
    caller_assurance: Assurance,
}

impl Database {
    fn of(fleet: &Fleet) -> Self {
        Self { agent: fleet.database.agent.clone(), served: OnceLock::new() }
    }
}

impl Transport for Database {
    async fn fetch_offer(&self, nonce: &str) -> std::result::Result<Vec<u8>, BoxError> {
        Ok(self.agent.offer(nonce).await?)
    }

    async fn send(&self, request: &[u8]) -> std::result::Result<Verdict, BoxError> {
        match self.agent.admit(Binding::A2a, request).await? {
            Decision::Admitted(admission) => {
                let verdict = admission.reply(ROWS).await?;
                let (request, payload, caller_assurance) =
                    (request.to_vec(), admission.payload, admission.caller_assurance);
                self.served.get_or_init(|| Served {
                    request,
                    payload,
                    verdict: verdict.body.clone(),
                    caller_assurance,
                });
                Ok(verdict)
            }
            Decision::Refused(refused) => Ok(refused.verdict),
            _ => Err("the request is not cA2A".into()),
        }
    }
}

fn task(capability: &str, payload: &str) -> Task {
    Task::new(capability, TraceFacts::new("ca2actl", "scripted-demo", "confidential")).payload(payload)
}

fn opened(received: &Option<Vec<u8>>, sent: &str) -> Result<String> {
    let received = String::from_utf8_lossy(received.as_deref().unwrap_or_default());
    expect(received == sent, format_args!("{sent:?} arrives, and not {received:?}")).map(|()| received.into_owned())
}

fn grant(chain: &Chain) -> String {
    let scope = show::list(chain.credentials.last().iter().flat_map(|leaf| &leaf.scope));
    let left = chain.expires_at.map(|end| format!(" for {}", show::span(end.saturating_sub(show::now()))));
    scope + &left.unwrap_or_default()
}

/// The code and the reason of a refusal that must have this code.
fn refusal(outcome: Outcome, code: &str) -> Result<(String, String)> {
    match outcome {
        Outcome::Refused(refusal) if refusal.code == code => Ok((refusal.code, refusal.message)),
        other => Err(failed(format_args!("expected a refusal with {code}, and got {other:?}"))),
    }
}

/// As [`refusal`], for a request whose proof must fail. Theft and replay share a code, so the reason counts too.
async fn turned_away(callee: &Agent, request: Vec<u8>, reason: &str) -> Result<(String, String)> {
    match callee.admit(Binding::A2a, request).await? {
        Decision::Refused(refused) if refused.code == "HOLDER_PROOF_INVALID" && refused.message.contains(reason) => {
            Ok((refused.code, refused.message))
        }
        other => Err(failed(format_args!("expected the thief's proof to be refused, and got {other:?}"))),
    }
}
