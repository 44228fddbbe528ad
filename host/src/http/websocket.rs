//! The endpoint that upgrades a daemon's connection to a WebSocket and passes it to the relay.

use actix_web::{
    HttpRequest, HttpResponse, rt,
    web::{Data, Payload},
};
use manyseal_wire::RELAY_PATH;

use super::{
    auth::RoutePolicy,
    problem::{Problem, Result},
    routing::{ApiResource, Endpoint},
};
use crate::relay::RelayServer;

/// The route is public, because a daemon authenticates with its own key inside the WebSocket.
pub(super) fn build_resource() -> ApiResource {
    Endpoint::new_undocumented(RELAY_PATH, upgrade_connection, RoutePolicy::Public).into()
}

async fn upgrade_connection(
    relay_server: Data<RelayServer>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    let (response, session, stream) = actix_ws::handle(&request, payload)
        .map_err(|error| Problem::new_invalid_request(error).with_field("Upgrade"))?;
    rt::spawn(relay_server.into_inner().serve_daemon(session, stream));
    Ok(response)
}
