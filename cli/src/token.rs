//! `manyseal token`.

use std::num::NonZeroU16;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use manyseal_api::{Scope, Token, TokenGrant};
use manyseal_charter::Name;
use manyseal_content::format_list;
use strum::VariantArray;

use crate::{
    settings::Settings,
    terminal::{FormatArgs, print_json, print_line, print_notice},
};

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Create and print a token. The host stores only its hash
    Create {
        /// The token's name, which must never have been used
        name: Name,
        /// The token's scopes, separated by commas
        #[arg(long, required = true, value_delimiter = ',', value_parser = create_scope_parser())]
        scope: Vec<Scope>,
        /// With the scope sign: the requester whose sessions the token may open and read
        #[arg(long)]
        requester: Option<Name>,
        /// The maximum number of requests per second [default: the host's `rate_limit`]
        #[arg(long, value_name = "N")]
        rate_limit: Option<NonZeroU16>,
        /// The validity period in days [default: until the token is revoked]
        #[arg(long, value_name = "DAYS")]
        valid_for_days: Option<NonZeroU16>,
    },
    /// List the tokens
    List(FormatArgs),
    /// Revoke a token. Every host refuses the token within a second
    Revoke { name: Name },
}

fn create_scope_parser() -> impl TypedValueParser<Value = Scope> {
    PossibleValuesParser::new(Scope::VARIANTS.iter().map(Scope::to_string))
        .try_map(|name| name.parse::<Scope>())
}

pub fn run_command(command: TokenCommand, settings: &Settings) -> anyhow::Result<()> {
    let client = settings.get_client()?;
    match command {
        TokenCommand::Create { name, scope, requester, rate_limit, valid_for_days } => {
            let expires_at =
                valid_for_days.map(|days| crate::expiry::compute_expiry_in_days(days.get()));
            let token = client.create_token(&TokenGrant {
                name,
                scopes: scope.into_iter().collect(),
                requester,
                rate_limit,
                expires_at,
            })?;
            print_notice("The token is shown only once.");
            print_line(token.secret.context("the host gave no secret")?)?;
        }
        TokenCommand::List(FormatArgs { json: true }) => print_json(&client.list_tokens()?)?,
        TokenCommand::List(_) => {
            client.list_tokens()?.iter().map(describe_token).try_for_each(print_line)?
        }
        TokenCommand::Revoke { name } => print_line(describe_token(&client.revoke_token(&name)?))?,
    }
    Ok(())
}

fn describe_token(Token { grant, revoked, .. }: &Token) -> String {
    let fields = [
        Some(grant.name.to_string()),
        Some(format_list(&grant.scopes)),
        grant.requester.as_ref().map(|requester| format!("for {requester}")),
        grant.rate_limit.map(|limit| format!("{limit} a second")),
        grant.expires_at.map(|expires_at| format!("until {expires_at}")),
        revoked.then(|| "REVOKED".into()),
    ];
    Vec::from_iter(fields.into_iter().flatten()).join("  ")
}
