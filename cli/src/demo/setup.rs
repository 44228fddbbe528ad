//! The installation steps. A step is skipped if its output exists, so an interrupted demo resumes.

use std::{collections::BTreeMap, net::SocketAddr, process::Command};

use manyseal_api::HostUrl;
use manyseal_attestation::simulated::SimulatedPlatform;
use manyseal_charter::{CharterTerms, Name};
use manyseal_client::Config;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::KeyId;
use serde_json::json;

use super::{
    directory::{DemoDirectory, DemoParameters},
    processes::ProcessSupervisor,
};
use crate::{charter, draft, settings::read_document};

pub const REQUESTER: &str = "demo";
/// The requester for clients that cannot sign with ML-DSA yet.
const ED25519_REQUESTER: &str = "demo-ed25519";
pub const APPROVER_GROUP: &str = "approvers";
/// The key that `client.toml` names.
pub const DEFAULT_KEY: DemoKey = DemoKey { policy: "demo", proposal_file: "proposal.json" };
/// The key with a pending request.
pub const PAYMENT_KEY: DemoKey =
    DemoKey { policy: "payments", proposal_file: "payments-proposal.json" };

#[derive(Clone, Copy)]
pub struct DemoKey {
    pub policy: &'static str,
    proposal_file: &'static str,
}

/// The addresses on which a host listens.
#[derive(Clone, Copy)]
pub struct HostAddresses {
    pub api: SocketAddr,
    pub enclave: SocketAddr,
}

pub fn parse_name(text: &str) -> Name {
    text.parse().expect("the demo's names are valid")
}

/// Returns the command `manyseal signer <action>` for the daemon `name`.
pub fn build_signer_command(
    directory: &DemoDirectory,
    processes: &ProcessSupervisor,
    action: &str,
    name: &str,
) -> Command {
    let mut command = processes.build_command(["signer", action]);
    command.arg("--dir").arg(directory.get_path(&format!("signers/{name}")));
    command.arg("--passphrase-file").arg(directory.get_path(&format!("signers/{name}.passphrase")));
    command
}

/// Creates the identities, the simulated platform, and a charter that every daemon has pinned.
pub fn prepare_installation(
    directory: &DemoDirectory,
    parameters: DemoParameters,
    processes: &mut ProcessSupervisor,
) -> anyhow::Result<()> {
    for name in ["admin", REQUESTER, ED25519_REQUESTER]
        .map(String::from)
        .into_iter()
        .chain(parameters.iter_approver_names())
    {
        let algorithm = if name == ED25519_REQUESTER { "Ed25519" } else { "ML-DSA-65" };
        if !directory.has_file(&format!("{name}.pub")) {
            directory.remove_file(&format!("{name}.key"))?;
            let arguments = ["identity", &name, "--algorithm", algorithm, "--unencrypted"];
            processes.run_to_completion(&mut processes.build_command(arguments))?;
        }
    }
    files::create_private_directory(&directory.get_path("signers"))?;
    for name in parameters.iter_daemon_names() {
        directory.read_or_create_secret(&format!("signers/{name}.passphrase"))?;
    }
    run_on_daemons_missing_file("identity.pub", directory, parameters, processes, "init", &[])?;

    if !directory.has_file("charter.json") {
        write_charter(directory, parameters)?;
    }
    endorse_document(processes, "charter.json")?;
    let hash = read_document(&directory.get_path("charter.json"))?.compute_hash().to_string();
    run_on_daemons_missing_file(
        "charter",
        directory,
        parameters,
        processes,
        "join",
        &["charter.json", "--expect", &hash],
    )
}

fn run_on_daemons_missing_file(
    file: &str,
    directory: &DemoDirectory,
    parameters: DemoParameters,
    processes: &mut ProcessSupervisor,
    action: &str,
    arguments: &[&str],
) -> anyhow::Result<()> {
    let names = parameters
        .iter_daemon_names()
        .filter(|name| !directory.has_file(&format!("signers/{name}/{file}")));
    let mut commands =
        Vec::from_iter(names.map(|name| build_signer_command(directory, processes, action, &name)));
    for command in commands.iter_mut() {
        command.args(arguments);
    }
    commands.chunks_mut(4).try_for_each(|chunk| processes.run_concurrently(chunk, || ()).map(drop))
}

fn write_charter(directory: &DemoDirectory, parameters: DemoParameters) -> anyhow::Result<()> {
    let platform = SimulatedPlatform::new_random()?;
    files::replace_file(
        &directory.get_path("platform.json"),
        &serde_json::to_vec_pretty(&platform)?,
        FileAccess::Owner,
    )?;
    let requesters = [REQUESTER, ED25519_REQUESTER];
    let build_approver_entry = |name: String| {
        (name.clone(), json!({"groups": [APPROVER_GROUP], "key": format!("{name}.pub")}))
    };
    let build_daemon_entry = |name: String| (name.clone(), format!("signers/{name}/identity.pub"));
    let mut draft = json!({
        "name": "demo", "quorum": 1, "valid_for_days": 3650,
        "administrators": {"admin": "admin.pub"},
        "members": BTreeMap::from_iter(parameters.iter_signer_names().map(build_daemon_entry)),
        "parties": BTreeMap::from_iter(parameters.iter_party_names().map(build_daemon_entry)),
        "requesters": BTreeMap::from(requesters.map(|name| (name, format!("{name}.pub")))),
        "approvers": BTreeMap::from_iter(parameters.iter_approver_names().map(build_approver_entry)),
        "enclave": {"measurements": [platform.measurement]},
        "policies": {
            DEFAULT_KEY.policy: {"requesters": requesters, "allow_mu": true},
            // The demo's invited approver votes in the host's console.
            PAYMENT_KEY.policy: {
                "requesters": requesters, "approvals": format!("1 of {APPROVER_GROUP} within 1d"),
                "count_host_approvals": true,
            },
            // Signers refuse to sign a total under a policy that allows μ.
            "sums": {"requesters": requesters},
        },
    });
    if parameters.approval_count > 0 {
        draft["policies"][DEFAULT_KEY.policy]["approvals"] =
            format!("{} of {APPROVER_GROUP}", parameters.approval_count).into();
        draft["policies"][DEFAULT_KEY.policy]["count_host_approvals"] = true.into();
    }
    directory.write_toml("charter.toml", &draft)?;
    // No command offers this step, which adds the simulated platform's root to the charter.
    let terms = CharterTerms {
        enclave: platform.create_policy(),
        ..draft::read_draft(&directory.get_path("charter.toml"))?
    };
    charter::write_charter(&terms, None, &directory.get_path("charter.json")).map(drop)
}

fn endorse_document(processes: &mut ProcessSupervisor, file: &str) -> anyhow::Result<()> {
    let arguments =
        ["endorse", file, "--charter", "charter.json", "--identity", "admin.key", "--yes"];
    processes.run_to_completion(&mut processes.build_command(arguments)).map(drop)
}

/// Writes and endorses new proposals, unless `client.toml` exists. Until then, an earlier proposal
/// may have expired or been consumed by a failed ceremony.
pub fn write_proposals(
    directory: &DemoDirectory,
    parameters: DemoParameters,
    processes: &mut ProcessSupervisor,
) -> anyhow::Result<()> {
    if directory.has_file("client.toml") {
        return Ok(());
    }
    let threshold = parameters.threshold.to_string();
    let level = parameters.level.to_string();
    for DemoKey { policy, proposal_file: file } in [DEFAULT_KEY, PAYMENT_KEY] {
        directory.remove_file(file)?;
        let mut propose = processes.build_command([
            "key",
            "propose",
            "--charter",
            "charter.json",
            "--policy",
            policy,
        ]);
        processes.run_to_completion(propose.args([
            "--threshold",
            &threshold,
            "--level",
            &level,
            "--profile",
            &parameters.profile.to_string(),
            "--out",
            file,
        ]))?;
        endorse_document(processes, file)?;
    }
    Ok(())
}

/// Creates `key` unless it exists, and returns its id. `config` is the client's settings file.
pub fn create_key(
    processes: &mut ProcessSupervisor,
    config: &str,
    key: DemoKey,
) -> anyhow::Result<KeyId> {
    Ok(processes
        .run_to_completion(&mut processes.build_command([
            "--config",
            config,
            "key",
            "create",
            key.proposal_file,
        ]))?
        .trim()
        .parse()?)
}

/// Writes a host's settings, and returns its URL.
pub fn configure_host(
    directory: &DemoDirectory,
    file: &str,
    addresses: HostAddresses,
    database_url: &str,
) -> anyhow::Result<HostUrl> {
    let host = json!({
        "listen": addresses.api, "enclave_listen": addresses.enclave, "database_url": database_url,
        "charter": "charter.json", "token": directory.read_or_create_secret("token")?, "enclave_token": directory.read_or_create_secret("enclave.token")?,
    });
    directory.write_toml(file, &host)?;
    format!("http://localhost:{}", addresses.api.port()).parse().map_err(anyhow::Error::msg)
}

pub fn build_client_config(
    directory: &DemoDirectory,
    url: HostUrl,
    other_urls: Vec<HostUrl>,
) -> anyhow::Result<Config> {
    Ok(Config {
        url,
        other_urls,
        ca_file: None,
        token: directory.read_or_create_secret("token")?,
        requester: Some(parse_name(REQUESTER)),
        requester_key: Some(directory.get_path("demo.key")),
        key: None,
        administrator_key: Some(directory.get_path("admin.key")),
        charter: Some(directory.get_path("charter.json")),
        key_passphrase_file: None,
    })
}
