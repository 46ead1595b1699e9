use ca2ad_a2a::{FaultKind, message::Kind};
use ca2ad_ap2::{binding::DataKey, limits::TOKEN_BYTES};
use ca2ad_api::v1::{
    self, check_reply_response, check_request_request, check_request_response, check_send_response,
    payment_service_server::PaymentService, sign_receipt_request::Outcome,
};
use ca2ad_ledger::payment::{Action, Money};
use ca2ad_profile::{json, limits::NAME_BYTES};
use serde_json::Value;
use tonic::{Request, Response};

use super::{
    Api, Reply, Visit, a2a,
    convert::{self, unless_empty},
};
use crate::{
    book::Account,
    config::Verb,
    failure::{Result, require},
    node::{
        Client, Node,
        payments::{self, Closing, Passed, Refused, Sender, Status, Teller, Verdict, Verified},
    },
};

#[tonic::async_trait]
impl PaymentService for Api {
    async fn describe_payments(
        &self,
        request: Request<v1::DescribePaymentsRequest>,
    ) -> Reply<v1::DescribePaymentsResponse> {
        let (client, _) = self.enter(request).await?;
        let access = self.node.access_with_any_verb(&client)?;
        let (config, payment) = access.payments()?;
        Ok(Response::new(v1::DescribePaymentsResponse {
            key: json::to_bytes(&payment.key.public().to_jwk()),
            custody: convert::custody(payment.custody),
            id: config.id.clone(),
            audience: config.audience.clone(),
            roles: config.roles.iter().map(ToString::to_string).collect(),
            uri: config.extension.uri.clone(),
            required: config.extension.required,
            accepted_keys: config.accepts.keys().map(ToString::to_string).collect(),
        }))
    }

    async fn check_send(&self, request: Request<v1::CheckSendRequest>) -> Reply<v1::CheckSendResponse> {
        use check_send_response::Result::{Passed, Refused};
        let (client, v1::CheckSendRequest { peer_name, card, message, a2a, .. }) = self.enter(request).await?;
        let context = a2a::context(a2a.unwrap_or_default());
        let check = move |teller: &mut Teller| teller.check_send(&peer_name, &card, &message, &context);
        let result = match self.at_desk(client, Some(Verb::CheckMandates), check).await? {
            Ok((uri, keys)) => Passed(v1::MaySend { uri, data_keys: keys.iter().map(ToString::to_string).collect() }),
            Err(refused) => Refused(refusal(refused)),
        };
        Ok(Response::new(v1::CheckSendResponse { result: Some(result) }))
    }

    async fn check_request(&self, request: Request<v1::CheckRequestRequest>) -> Reply<v1::CheckRequestResponse> {
        use check_request_response::Result::{Passed, Refused};
        let (client, request) = self.enter(request).await?;
        let sender = match request.sender {
            None => None,
            Some(check_request_request::Sender::Admission(handle)) => Some(Sender::Admission(handle)),
            Some(check_request_request::Sender::ClientCertificate(digest)) => {
                Some(Sender::ClientCertificate(convert::parsed("client_certificate", &digest)?))
            }
        };
        let request = payments::Request {
            message: request.message,
            a2a: a2a::context(request.a2a.unwrap_or_default()),
            sender,
            expected: expected_keys(&request.expected_keys)?,
            nonce: unless_empty(request.nonce),
            open_checkout_hash: unless_empty(request.open_checkout_hash),
            dry_run: request.dry_run,
        };
        let checked =
            self.at_desk(client, Some(Verb::CheckMandates), move |teller| teller.check_request(&request)).await?;
        let result = checked.map(passed).map_err(refusal).map_or_else(Refused, Passed);
        Ok(Response::new(v1::CheckRequestResponse { result: Some(result) }))
    }

    async fn check_reply(&self, request: Request<v1::CheckReplyRequest>) -> Reply<v1::CheckReplyResponse> {
        use check_reply_response::Result::{Passed, Refused};
        let (client, request) = self.enter(request).await?;
        let reply = payments::Reply {
            kind: match v1::ReplyKind::try_from(request.kind).map_err(|_| convert::missing("a known kind"))? {
                v1::ReplyKind::Unspecified => Kind::StreamItem,
                v1::ReplyKind::Task => Kind::Task,
                v1::ReplyKind::TaskList => Kind::TaskList,
                v1::ReplyKind::Message => Kind::Message,
                v1::ReplyKind::Artifact => Kind::Artifact,
            },
            peer: request.peer_name,
            card: request.card,
            message: request.message,
            http_json: request.http_json,
            request: a2a::context(request.a2a.unwrap_or_default()),
            headers: a2a::read_headers(request.response_headers),
            require_echo: request.require_echo,
            echoed_earlier: request.echoed_earlier,
            expected: expected_keys(&request.expected_keys)?,
        };
        let checked = self.at_desk(client, Some(Verb::CheckMandates), move |teller| teller.check_reply(&reply)).await?;
        let result = checked.map(passed).map_err(refusal).map_or_else(Refused, Passed);
        Ok(Response::new(v1::CheckReplyResponse { result: Some(result) }))
    }

    async fn check_reply_part(&self, request: Request<v1::CheckReplyPartRequest>) -> Reply<v1::CheckReplyPartResponse> {
        let (client, v1::CheckReplyPartRequest { data, a2a, .. }) = self.enter(request).await?;
        let context = a2a::context(a2a.unwrap_or_default());
        let check = move |teller: &mut Teller| Ok(teller.check_reply_part(&data, &context.headers).err());
        let found = self.at_desk(client, Some(Verb::CheckMandates), check).await?;
        let refused = found.map(|found| refusal(Refused { refusal: found, receipts: Vec::new(), index: None }));
        Ok(Response::new(v1::CheckReplyPartResponse { refused }))
    }

    async fn sign_cart(&self, request: Request<v1::SignCartRequest>) -> Reply<v1::SignCartResponse> {
        let (client, request) = self.enter(request).await?;
        let sign = move |teller: &mut Teller| teller.sign_cart(document(&request.contents)?, &request.audiences);
        let (mandate, entry_index) = self.at_desk(client, Some(Verb::SignMandates), sign).await?;
        Ok(Response::new(v1::SignCartResponse { mandate: json::to_bytes(&mandate), entry_index }))
    }

    async fn sign_checkout(&self, request: Request<v1::SignCheckoutRequest>) -> Reply<v1::SignCheckoutResponse> {
        let (client, request) = self.enter(request).await?;
        let sign = move |teller: &mut Teller| teller.sign_checkout(document(&request.checkout)?);
        let (checkout, entry_index) = self.at_desk(client, Some(Verb::SignMandates), sign).await?;
        Ok(Response::new(v1::SignCheckoutResponse {
            checkout_hash: checkout.hash(),
            data: json::to_bytes(&checkout.to_data()),
            checkout_jwt: checkout.jwt,
            entry_index,
        }))
    }

    async fn close_mandates(&self, request: Request<v1::CloseMandatesRequest>) -> Reply<v1::CloseMandatesResponse> {
        let (client, request) = self.enter(request).await?;
        let close = move |teller: &mut Teller| {
            teller.close(&Closing {
                details: document(if request.details.is_empty() { b"{}" } else { &request.details })?,
                open_checkout: request.open_checkout,
                open_payment: request.open_payment,
                checkout_jwt: request.checkout_jwt,
                verifier: request.verifier,
                checkout_nonce: unless_empty(request.checkout_nonce),
                payment_nonce: unless_empty(request.payment_nonce),
            })
        };
        let closed = self.at_desk(client, Some(Verb::SignMandates), close).await?;
        Ok(Response::new(v1::CloseMandatesResponse {
            checkout_mandate: closed.checkout_mandate,
            payment_mandate: closed.payment_mandate,
            id: closed.id.to_string(),
            amount: Some(money(closed.amount)),
            entry_index: closed.index,
        }))
    }

    async fn settle(&self, request: Request<v1::SettleRequest>) -> Reply<v1::SettleResponse> {
        let (client, request) = self.enter(request).await?;
        let settle = move |teller: &mut Teller| teller.settle(&request.mandate, &request.receipt);
        let settled = self.at_desk(client, Some(Verb::SignMandates), settle).await?;
        let state = match settled.state {
            None => v1::ReservationState::Unspecified,
            Some(Action::Paid) => v1::ReservationState::Paid,
            Some(Action::Released) => v1::ReservationState::Released,
            Some(_) => v1::ReservationState::Held,
        };
        Ok(Response::new(v1::SettleResponse { error: settled.error, state: state.into(), entry_index: settled.index }))
    }

    async fn sign_receipt(&self, request: Request<v1::SignReceiptRequest>) -> Reply<v1::SignReceiptResponse> {
        let (client, request) = self.enter(request).await?;
        let sign = move |teller: &mut Teller| teller.sign_receipt(&request.mandate, verdict(request.outcome)?);
        Ok(Response::new(v1::SignReceiptResponse {
            receipt: self.at_desk(client, Some(Verb::SignMandates), sign).await?,
        }))
    }

    async fn list_budgets(&self, request: Request<v1::ListBudgetsRequest>) -> Reply<v1::ListBudgetsResponse> {
        let (client, request) = self.enter(request).await?;
        let after = unless_empty(request.page_token).map(|token| convert::parsed("page_token", &token)).transpose()?;
        let open = unless_empty(request.open_payment);
        let (accounts, next) = self.at_desk(client, None, move |teller| teller.budgets(open.as_deref(), after)).await?;
        Ok(Response::new(v1::ListBudgetsResponse {
            budgets: accounts.into_iter().map(budget).collect(),
            next_page_token: next.map(|next| next.to_string()).unwrap_or_default(),
        }))
    }
}

impl Api {
    /// Waits for the agent's turn, and then finishes even if the client goes away. With no verb, any grant will do.
    async fn at_desk<T: Send + 'static>(
        &self,
        client: Visit,
        verb: Option<Verb>,
        work: impl FnOnce(&mut Teller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        fn access<'a>(node: &'a Node, client: &Client, verb: Option<Verb>) -> Result<crate::node::Access<'a>> {
            verb.map_or_else(|| node.access_with_any_verb(client), |verb| node.access(client, verb))
        }
        let (agent, desk) = access(&self.node, &client, verb)?.desk()?;
        let (client, mut desk) = (client.naming(agent), desk.lock_owned().await);
        self.blocking(move |node| work(&mut access(node, &client, verb)?.teller(&mut desk)?)).await
    }
}

fn document(bytes: &[u8]) -> Result<Value> {
    Ok(json::parse(bytes, TOKEN_BYTES).map_err(|cause| ca2ad_ap2::Reason::Malformed.because(cause))?)
}

fn expected_keys(names: &[String]) -> Result<Vec<DataKey>> {
    require!(names.len() <= DataKey::ALL.len(), InvalidArgument, "expected_keys lists more keys than AP2 has");
    names.iter().map(|name| convert::parsed("expected_keys", name)).collect()
}

fn verdict(outcome: Option<Outcome>) -> Result<Verdict> {
    let checked = |field: &str, text: String| {
        require!((1..=NAME_BYTES).contains(&text.len()), InvalidArgument, "{field} must be 1 to {NAME_BYTES} bytes");
        Ok(text)
    };
    Ok(match outcome.ok_or_else(|| convert::missing("outcome"))? {
        Outcome::OrderId(id) => Verdict::Ordered { order_id: checked("order_id", id)? },
        Outcome::Decline(description) => Verdict::Declined { description: checked("decline", description)? },
        Outcome::Payment(paid) => Verdict::Paid {
            payment_id: checked("payment_id", paid.payment_id)?,
            psp_confirmation_id: checked("psp_confirmation_id", paid.psp_confirmation_id)?,
            network_confirmation_id: checked("network_confirmation_id", paid.network_confirmation_id)?,
        },
    })
}

fn passed(passed: Passed) -> v1::CheckedMessage {
    let mandate = |Verified { key, status, body, content, entry }| v1::CheckedMandate {
        data_key: key.to_string(),
        status: match status {
            Status::Unsigned => v1::MandateStatus::Unsigned,
            Status::Verified => v1::MandateStatus::Verified,
            Status::Accepted => v1::MandateStatus::Accepted,
        }
        .into(),
        body: json::to_bytes(&body),
        content: json::to_bytes(&content),
        amount: entry.amount.map(money),
        id: entry.mandate.map(|id| id.to_string()).unwrap_or_default(),
    };
    v1::CheckedMessage {
        mandates: passed.mandates.into_iter().map(mandate).collect(),
        peer_name: passed.peer.unwrap_or_default(),
        covered: passed.covered,
        risk_data: passed.risk_data.as_ref().map(json::to_bytes).unwrap_or_default(),
        echoed: passed.echoed,
        entry_index: passed.index,
    }
}

fn refusal(Refused { refusal, receipts, index }: Refused) -> v1::PaymentRefusal {
    let is_extension = refusal.reason == ca2ad_ap2::Reason::ExtensionRequired;
    let kind = if is_extension { FaultKind::ExtensionSupportRequired } else { FaultKind::InvalidParams };
    let code = refusal.reason.name();
    let receipt = |(key, receipt): (DataKey, _)| v1::ErrorReceipt { data_key: key.to_string(), receipt };
    v1::PaymentRefusal {
        code: code.to_owned(),
        a2a_error: Some(a2a::error(kind.because(format_args!("{code}: {refusal}")))),
        message: refusal.message,
        receipts: receipts.into_iter().map(receipt).collect(),
        entry_index: index,
    }
}

fn budget(account: Account) -> v1::Budget {
    let (spent, limits) = (account.usage().spent, account.limits);
    let of_budget = |minor_units| limits.budget.clone().map(|budget| money(Money { minor_units, ..budget }));
    v1::Budget {
        id: limits.open.to_string(),
        left: limits.budget.as_ref().and_then(|budget| of_budget(budget.minor_units.saturating_sub(spent))),
        spent: account.spent.map(money).or_else(|| of_budget(0)),
        limit: limits.budget.clone().map(money),
        uses: account.uses,
        max_uses: limits.max_uses,
        last_used_at: account.last_at,
        expires_at: limits.expires_at,
    }
}

fn money(Money { minor_units, currency }: Money) -> v1::Money {
    v1::Money { minor_units, currency }
}
