//! The middleware that counts and times REST calls.

use std::time::Instant;

use actix_web::{
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    middleware::Next,
    web,
};

use crate::metrics::{CallSample, Metrics};

/// Records the call's method, route, status and duration. No label contains client-supplied text.
pub(super) async fn record_call(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let started_at = Instant::now();
    let response = next.call(request).await?;
    let duration = started_at.elapsed();
    let request = response.request();
    let status = response.status().as_u16();
    let method = ["GET", "POST", "DELETE"]
        .into_iter()
        .find(|known_method| request.method() == *known_method)
        .unwrap_or("other");
    let route = request.match_name().unwrap_or("other");
    tracing::debug!(method, route, status, micros = duration.as_micros(), "sent a response");
    if let Some(metrics) = request.app_data::<web::Data<Metrics>>() {
        metrics.record_call(CallSample { method, route, status, duration });
    }
    Ok(response)
}
