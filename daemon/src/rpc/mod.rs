//! The `ca2ad.v1` services. Generated types stop here: each handler converts, asks the node, and converts back.

mod a2a;
mod administration;
mod agent;
mod callee;
mod caller;
mod convert;
mod ledger;
mod node;
mod payload;
mod payment;
mod status;
mod visit;

use std::sync::Arc;

use ca2ad_api::{MAX_MESSAGE_BYTES, v1};
pub use status::add_code_to_transport_errors;
use tonic::{Request, Response, Status, service::RoutesBuilder};

pub use self::visit::Received;
use self::visit::Visit;
use crate::{
    failure::{Reason, Result},
    node::Node,
};

type Reply<T> = std::result::Result<Response<T>, Status>;

#[derive(Clone)]
struct Api {
    node: Arc<Node>,
    strangers: administration::Queue,
}

/// The uid at the other end of a request's connection, as the kernel reported it.
#[derive(Debug, Clone, Copy)]
pub struct PeerUid(pub u32);

/// Adds every service, and returns their names.
pub fn add_services(node: &Arc<Node>, routes: &mut RoutesBuilder) -> Vec<&'static str> {
    let api = Api { node: node.clone(), strangers: administration::Queue::default() };
    macro_rules! add {
        ($($module:ident::$server:ident),*) => {
            vec![$({
                routes.add_service(v1::$module::$server::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES));
                v1::$module::SERVICE_NAME
            }),*]
        };
    }
    add!(
        administration_service_server::AdministrationServiceServer,
        agent_service_server::AgentServiceServer,
        callee_service_server::CalleeServiceServer,
        caller_service_server::CallerServiceServer,
        ledger_service_server::LedgerServiceServer,
        node_service_server::NodeServiceServer,
        payload_service_server::PayloadServiceServer,
        payment_service_server::PaymentServiceServer
    )
}

impl Api {
    /// Runs work that waits for the disk or takes long. It finishes even if the client goes away.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Node) -> Result<T> + Send + 'static) -> Result<T> {
        let node = self.node.clone();
        tokio::task::spawn_blocking(move || work(&node)).await.map_err(|cause| Reason::Internal.because(cause))?
    }
}

pub fn uid_of<T>(request: &Request<T>) -> Result<u32> {
    let uid = request.extensions().get::<PeerUid>();
    uid.map(|uid| uid.0).ok_or_else(|| Reason::NotGranted.because("the connection has no peer credentials"))
}
