//! `manyseal webhook`.

use manyseal_api::{Delivery, DeliveryState, ReplayRequest, Webhook};
use manyseal_charter::Name;

use crate::{
    settings::Settings,
    terminal::{FormatArgs, print_json, print_line},
};

#[derive(clap::Subcommand)]
pub enum WebhookCommand {
    /// List the targets in the host's settings
    List(FormatArgs),
    /// Show a target's latest deliveries
    Deliveries {
        name: Name,
        /// pending, delivered or failed
        #[arg(long)]
        state: Option<DeliveryState>,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Resume deliveries to a target that has responded with 410, or has requested a pause
    Resume { name: Name },
    /// Send entries of the audit log again
    Replay {
        name: Name,
        /// The first entry's index
        #[arg(long, value_name = "INDEX")]
        from: u64,
        /// The number of entries to replay, up to 100,000
        #[arg(long, default_value_t = 1)]
        count: u32,
        /// Replay only the entries whose delivery has failed permanently
        #[arg(long)]
        only_failed: bool,
    },
}

pub fn run_command(command: WebhookCommand, settings: &Settings) -> anyhow::Result<()> {
    let client = settings.get_client()?;
    match command {
        WebhookCommand::List(FormatArgs { json: true }) => print_json(&client.list_webhooks()?)?,
        WebhookCommand::List(_) => {
            for webhook in client.list_webhooks()? {
                print_line(describe_webhook(&webhook))?;
            }
        }
        WebhookCommand::Resume { name } => {
            print_line(describe_webhook(&client.resume_webhook(&name)?))?
        }
        WebhookCommand::Deliveries { name, state, format } => {
            let state = state.map(|state| state.to_string());
            let page = client.list_deliveries(
                &name,
                state.as_deref().map(|state| ("state", state)).as_slice(),
            )?;
            for delivery in &page.deliveries {
                let Delivery { index, kind, state, attempt_count, last_result, at } = delivery;
                let result = last_result.as_deref().unwrap_or_default();
                format.print_list_item(delivery, || {
                    format!(
                        "{index}  {kind}  {state}  {at:.0}  attempts: {attempt_count}  {result}"
                    )
                })?;
            }
        }
        WebhookCommand::Replay { name, from, count, only_failed } => {
            print_line(format_args!(
                "Queued {}.",
                client.replay_webhook(
                    &name,
                    &ReplayRequest { from, count: Some(count), only_failed }
                )?
            ))?;
        }
    }
    Ok(())
}

fn describe_webhook(webhook: &Webhook) -> String {
    let Webhook { name, origin, pending_count, failed_count, .. } = webhook;
    let suspension = match (webhook.disabled_at, webhook.paused_until) {
        (Some(disabled_at), _) => format!("  DISABLED by a 410 at {disabled_at:.0}"),
        (None, Some(paused_until)) => format!("  paused until {paused_until:.0}"),
        (None, None) => String::new(),
    };
    format!("{name}  {origin}  {pending_count} pending  {failed_count} failed{suspension}")
}
