//! The time and the error of every RPC, those that the gate turns away included.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::LazyLock,
    task::{Context, Poll},
    time::Instant,
};

use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Status, codegen::http};
use tonic_types::StatusExt;
use tower::Service;

use super::{EVENTS, Failed};

/// Each RPC's name by its path. A client chooses the path, so no other becomes a label.
static NAMES: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let api = FileDescriptorSet::decode(ca2ad_api::DESCRIPTORS).expect("the build encoded these descriptors");
    let mut names = HashMap::new();
    for file in &api.file {
        for service in &file.service {
            for method in &service.method {
                let name = format!("{}/{}", service.name(), method.name());
                names.insert(format!("/{}.{name}", file.package()), name);
            }
        }
    }
    names
});

#[derive(Clone)]
pub struct Measured<S>(pub S);

impl<S, In, Out> Service<http::Request<In>> for Measured<S>
where
    S: Service<http::Request<In>, Response = http::Response<Out>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let (rpc, start) = (NAMES.get(request.uri().path()).map_or("other", String::as_str), Instant::now());
        let answer = self.0.call(request);
        Box::pin(async move {
            let response = answer.await?;
            // Only a failure has its status here. Its time is left out, or a flood of quick refusals would hide
            // how long the served calls take.
            match Status::from_header_map(response.headers()) {
                Some(status) => _ = EVENTS.rpc_failures.get_or_create(&Failed { rpc, code: code_of(&status) }).inc(),
                None => EVENTS.rpc_seconds.get_or_create(&[("rpc", rpc)]).observe(start.elapsed().as_secs_f64()),
            }
            Ok(response)
        })
    }
}

/// One of the API's codes. Only tonic's own errors, as for an unknown method, have none.
fn code_of(status: &Status) -> String {
    status.get_details_error_info().map_or_else(|| "OTHER".to_owned(), |info| info.reason)
}
