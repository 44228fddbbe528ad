//! The endpoints that manage tokens and webhooks.

use std::time::Duration;

use manyseal_api::{
    DeliveryPage, ReplayRequest, ReplayResponse, Token, TokenGrant, TokenList, Webhook, WebhookList,
};
use manyseal_charter::Name;

use crate::{Client, Result, append_query};

impl Client {
    pub fn create_token(&self, grant: &TokenGrant) -> Result<Token> {
        self.http.post_json("/v1/tokens", grant)
    }

    pub fn list_tokens(&self) -> Result<Vec<Token>> {
        Ok(self.http.get_json::<TokenList>("/v1/tokens", Duration::ZERO)?.tokens)
    }

    pub fn revoke_token(&self, name: &Name) -> Result<Token> {
        self.http.post_json(&format!("/v1/tokens/{name}/revoke"), &())
    }

    pub fn list_webhooks(&self) -> Result<Vec<Webhook>> {
        Ok(self.http.get_json::<WebhookList>("/v1/webhooks", Duration::ZERO)?.webhooks)
    }

    /// Ends the suspension of a webhook that is disabled or paused, and returns its new state.
    pub fn resume_webhook(&self, webhook: &Name) -> Result<Webhook> {
        self.http.post_json(&format!("/v1/webhooks/{webhook}/resume"), &())
    }

    pub fn list_deliveries(
        &self,
        webhook: &Name,
        filters: &[(&str, &str)],
    ) -> Result<DeliveryPage> {
        self.http.get_json(
            &append_query(&format!("/v1/webhooks/{webhook}/deliveries"), filters),
            Duration::ZERO,
        )
    }

    /// Queues the log entries in `replay` for delivery to `webhook`, and returns the number queued.
    pub fn replay_webhook(&self, webhook: &Name, replay: &ReplayRequest) -> Result<u64> {
        Ok(self
            .http
            .post_json::<ReplayResponse>(&format!("/v1/webhooks/{webhook}/replay"), replay)?
            .queued_count)
    }
}
