//! `manyseal sessions`.

use manyseal_api::Session;

use crate::{
    settings::Settings,
    terminal::{FormatArgs, print_notice},
};

#[derive(clap::Args)]
pub struct SessionsArgs {
    /// pending, signed, rejected, cancelled, expired or failed
    #[arg(long)]
    state: Option<String>,
    #[arg(long)]
    requester: Option<String>,
    /// The requester's own id for the request
    #[arg(long)]
    id: Option<String>,
    #[arg(long)]
    key: Option<String>,
    /// Show sessions from this time on, such as 2030-01-31T00:00:00Z
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The number of sessions to show, newest first
    #[arg(long, value_name = "N", default_value_t = 20)]
    last: usize,
    #[command(flatten)]
    format: FormatArgs,
}

pub fn run_command(options: &SessionsArgs, settings: &Settings) -> anyhow::Result<()> {
    let SessionsArgs { state, requester, id, key, from, until, last, format } = options;
    let client = settings.get_client()?;
    let mut remaining_count = *last;
    let mut cursor = None;
    if !format.json {
        print_notice(
            "The host reports these sessions. `manyseal receipt` proves that one was signed.",
        );
    }
    while remaining_count > 0 {
        let limit = Some(remaining_count.min(200).to_string());
        let names = ["state", "requester", "request_id", "key", "from", "until", "limit", "cursor"]
            .into_iter();
        let filters = names.zip([state, requester, id, key, from, until, &limit, &cursor]);
        let page = client.list_sessions(&Vec::from_iter(
            filters.filter_map(|(name, value)| Some((name, value.as_deref()?))),
        ))?;
        for session in page.sessions.iter().take(remaining_count) {
            let Session { id, state, created_at, requester, request_id, .. } = session;
            format.print_list_item(session, || {
                format!("{id}  {created_at:.0}  {state:<9}  {requester}  {request_id:?}")
            })?;
        }
        remaining_count = if page.next.is_some() {
            remaining_count.saturating_sub(page.sessions.len().max(1))
        } else {
            0
        };
        cursor = page.next;
    }
    Ok(())
}
