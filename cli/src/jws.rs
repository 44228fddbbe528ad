//! `manyseal jws`: a JSON Web Signature in the compact form of RFC 7515.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use manyseal_api::Jwk;
use manyseal_charter::MAX_MESSAGE_LEN;
use manyseal_files as files;
use manyseal_identity::base64::encode_url_safe;

use crate::{
    output::OutputArgs,
    requester::{self, Requester},
    settings::Settings,
};

#[derive(clap::Args)]
pub struct JwsArgs {
    /// The payload, such as a token's claims in JSON
    file: PathBuf,
    /// The header's `typ`, such as JWT
    #[arg(long = "type", value_name = "TEXT")]
    media_type: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    request: requester::RequestArgs,
}

pub fn run_command(options: &JwsArgs, settings: &Settings) -> anyhow::Result<()> {
    let payload = files::parse_file(&options.file, |payload| {
        if let Some(ambiguity) = manyseal_content::decode_message(payload).ambiguity {
            bail!("verifiers could parse the payload in different ways: {ambiguity}");
        }
        Ok(encode_url_safe(payload))
    })?;
    let requester = Requester::new(&options.request, settings)?;
    let Jwk { alg, kid, .. } = Jwk::from(&requester.public_key);
    let mut header = serde_json::json!({"alg": alg, "kid": kid});
    if let Some(media_type) = &options.media_type {
        header["typ"] = media_type.as_str().into();
    }
    let input = format!("{}.{payload}", encode_url_safe(header.to_string().as_bytes()));
    ensure!(input.len() <= MAX_MESSAGE_LEN, "the header and payload are over 1 MiB in base64url");
    options.output.write_result(None, || {
        let signature = requester.sign_message(input.clone().into())?;
        Ok(format!("{input}.{}\n", encode_url_safe(&signature)).into())
    })
}
