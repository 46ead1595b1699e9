//! Pings systemd for as long as the ledger's writer works, so that a daemon which can record nothing is restarted.
//!
//! A writer that fails, as on a full disk, still works: it refuses calls with the cause, and a restart would not help.

use std::{pin::pin, sync::Arc, time::Instant};

use ca2ad_service::notify;
use tokio::time::{sleep, timeout};

use super::status_line;
use crate::node::Node;

pub async fn ping_while_the_ledger_moves(node: Arc<Node>) {
    let Some(period) = notify::watchdog_period() else { return };
    loop {
        let (asked, mut sign_of_life, mut was_late) = (Instant::now(), pin!(node.store.sign_of_life()), false);
        while timeout(period, &mut sign_of_life).await.is_err() {
            let complaint = format!("stuck: the ledger's writer has not moved for {:.1?}", asked.elapsed());
            tracing::error!("{complaint}");
            notify::status(complaint);
            was_late = true;
        }
        notify::ping();
        if was_late {
            tracing::info!("the ledger's writer moves again");
            notify::status(status_line(&node).await);
        }
        sleep(period).await;
    }
}
