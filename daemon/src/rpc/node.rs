use ca2ad_admin::setting::Slot;
use ca2ad_api::v1::{self, node_service_server::NodeService};
use ca2ad_evidence::Item;
use ca2ad_ledger::event::{Rotation, StateKeyKind};
use tonic::{Request, Response};

use super::{Api, Reply, convert, uid_of};
use crate::{
    documents::Signed,
    node::{AdministrationStatus, Status},
};

#[tonic::async_trait]
impl NodeService for Api {
    async fn status(&self, request: Request<v1::StatusRequest>) -> Reply<v1::StatusResponse> {
        Ok(Response::new(status(self.node.status(uid_of(&request)?)?)))
    }

    async fn get_metrics(&self, request: Request<v1::GetMetricsRequest>) -> Reply<v1::GetMetricsResponse> {
        let uid = uid_of(&request)?;
        Ok(Response::new(v1::GetMetricsResponse { text: self.blocking(move |node| node.metrics(uid)).await? }))
    }

    async fn reload(&self, request: Request<v1::ReloadRequest>) -> Reply<v1::ReloadResponse> {
        let uid = uid_of(&request)?;
        let (digest, changed) = self.blocking(move |node| node.admin(uid)?.reload()).await?;
        Ok(Response::new(v1::ReloadResponse { config_digest: digest.to_string(), changed }))
    }

    async fn rekey(&self, request: Request<v1::RekeyRequest>) -> Reply<v1::RekeyResponse> {
        let uid = uid_of(&request)?;
        let done = self.blocking(move |node| node.admin(uid)?.rekey()).await?;
        Ok(Response::new(v1::RekeyResponse {
            state_key: name(done.state_key),
            entry_index: done.index,
            rotated_agents: done.rotated,
            changed: done.changed,
        }))
    }

    async fn rotate_identity(&self, request: Request<v1::RotateIdentityRequest>) -> Reply<v1::RotateIdentityResponse> {
        let uid = uid_of(&request)?;
        let agent = convert::unless_empty(request.into_inner().agent).ok_or_else(|| convert::missing("agent"));
        Ok(Response::new(rotated(self.blocking(move |node| node.admin(uid)?.rotate(&agent?)).await?)))
    }

    async fn reset_clock(&self, request: Request<v1::ResetClockRequest>) -> Reply<v1::ResetClockResponse> {
        let uid = uid_of(&request)?;
        let (reset, entry_index) = self.blocking(move |node| node.admin(uid)?.reset_clock()).await?;
        Ok(Response::new(v1::ResetClockResponse {
            previous_now: reset.mark_ms / 1000,
            now: reset.wall_ms / 1000,
            entry_index,
        }))
    }

    async fn seal_segment(&self, request: Request<v1::SealSegmentRequest>) -> Reply<v1::SealSegmentResponse> {
        let uid = uid_of(&request)?;
        let sealed_entries = self.blocking(move |node| node.admin(uid)?.seal_segment()).await?;
        Ok(Response::new(v1::SealSegmentResponse { sealed_entries }))
    }

    async fn archive_segment(&self, request: Request<v1::ArchiveSegmentRequest>) -> Reply<v1::ArchiveSegmentResponse> {
        let (uid, request) = (uid_of(&request)?, request.into_inner());
        let archived = self.blocking(move |node| {
            node.admin(uid)?.archive_segment(request.first_index, convert::parsed("digest", &request.digest)?)
        });
        Ok(Response::new(v1::ArchiveSegmentResponse { entry_index: archived.await? }))
    }

    async fn get_evidence(&self, request: Request<v1::GetEvidenceRequest>) -> Reply<v1::GetEvidenceResponse> {
        let (own, collateral) = self.node.evidence(uid_of(&request)?)?;
        let own = own.as_ref().map(|own| own.view());
        Ok(Response::new(v1::GetEvidenceResponse {
            platform: own.as_ref().map(|own| own.platform.to_string()).unwrap_or_default(),
            evidence: own.as_ref().map(|own| own.raw.to_vec()).unwrap_or_default(),
            event_log: own.and_then(|own| own.event_log).unwrap_or_default().to_vec(),
            collateral: collateral.to_bytes(),
        }))
    }

    async fn add_collateral(&self, request: Request<v1::AddCollateralRequest>) -> Reply<v1::AddCollateralResponse> {
        let (uid, document) = (uid_of(&request)?, request.into_inner().collateral);
        let (changed, held) = self.blocking(move |node| node.add_collateral(uid, &document)).await?;
        Ok(Response::new(v1::AddCollateralResponse { changed, collateral: items(held) }))
    }
}

pub(super) fn status(status: Status) -> v1::StatusResponse {
    v1::StatusResponse {
        version: crate::VERSION.to_owned(),
        assurance: convert::assurance(Some(status.assurance)),
        state_key: name(status.state_key),
        config_digest: status.config_digest.to_string(),
        log_id: status.run.log_id.uri(),
        log_key: status.run.log_key.to_string(),
        checkpoint: status.checkpoint.as_deref().map(convert::checkpoint),
        now: status.now,
        started_at: status.started_at,
        agents: status.agents.into_iter().map(convert::description).collect(),
        warnings: status.warnings,
        guest: status.guest.map(|guest| v1::Guest {
            platform: guest.evidence.view().platform.to_string(),
            measurement: guest.evidence.measurement(),
            measured: guest.measured,
            reports_made: guest.reports.made,
            reports_refused: guest.reports.refused,
            reports_failed: guest.reports.failed,
            trouble: guest.trouble.unwrap_or_default(),
        }),
        collateral: items(status.collateral),
        administration: status.administration.map(administration),
    }
}

pub(super) fn rotated((rotation, entry_index): (Rotation, u64)) -> v1::RotateIdentityResponse {
    v1::RotateIdentityResponse {
        previous_identity_key: rotation.previous_identity.to_string(),
        identity_key: rotation.keys.identity.to_string(),
        entry_index,
    }
}

fn administration(status: AdministrationStatus) -> v1::Administration {
    let setting = |Signed { setting, target, serial, .. }| {
        let Slot { agent, peer, key } = setting.slot();
        let (peer, value, target) = (peer.unwrap_or_default(), setting.summary(), target.to_string());
        v1::SettingInForce { agent, peer, key, value, target, serial }
    };
    v1::Administration {
        key: status.administrator.key.to_string(),
        groups: status.administrator.groups,
        min_serial: status.administrator.min_serial,
        serials: status.serials.into_iter().map(|(target, serial)| (target.to_string(), serial)).collect(),
        settings: status.settings.into_iter().map(setting).collect(),
        secrets: status.secrets.into_iter().map(|(agent, name)| v1::SecretName { agent, name }).collect(),
    }
}

fn items(items: Vec<Item>) -> Vec<v1::CollateralItem> {
    items.into_iter().map(|item| v1::CollateralItem { name: item.name, expires_at: item.expires_at }).collect()
}

fn name(kind: StateKeyKind) -> String {
    ca2ad_profile::json::to_value(&kind).as_str().unwrap_or_default().to_owned()
}
