//! The assisting nodes of a new cohort. They come from the draft and the client's own charter file, and never from
//! the host.

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use manyseal_charter::{Charter, Name};
use manyseal_sums::AssistedParams;
use serde::Deserialize;

use super::to_invalid_error;
use crate::{Config, Result};

/// The `assisted` table of a draft.
#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeSettings {
    daemons: Option<Vec<Name>>,
    enclave: Option<bool>,
    corrupt_nodes: Option<usize>,
    proof: Option<bool>,
}

impl NodeSettings {
    /// Applies the defaults from the charter file that `config` names.
    ///
    /// The host chooses which amendments it serves, so no value is taken from an amendment. An
    /// amendment that changes the nodes only causes an error, which excludes a removed member or an
    /// old enclave from a new cohort.
    pub(super) fn resolve_nodes(&self, config: &Config) -> Result<AssistedParams> {
        let path = config.charter.as_ref();
        let path =
            path.ok_or_else(|| to_invalid_error("set `charter` in the client's settings"))?;
        let pinned = manyseal_files::parse_text_file(path, |text| Charter::from_json(text))
            .map_err(to_invalid_error)?;
        let latest = config.create_client()?.fetch_latest_charter(&pinned)?;
        self.check_charter_is_current(path, &pinned, &latest)?;
        self.apply_defaults(&pinned)
    }

    fn check_charter_is_current(
        &self,
        path: &Path,
        pinned: &Charter,
        latest: &Charter,
    ) -> Result<()> {
        let [pinned_nodes, latest_nodes] = [pinned, latest].map(|charter| {
            let nodes = self.apply_defaults(charter).ok();
            serde_json::to_value(nodes).expect("`AssistedParams` has only string keys")
        });
        if pinned_nodes != latest_nodes {
            return Err(to_invalid_error(format!(
                "{} is version {} of the charter, and version {} has other assisting nodes; save that version \
                 to a new file with `manyseal charter export`, confirm with an administrator that its hash is \
                 {}, and set `charter` in the client's settings to that file",
                path.display(),
                pinned.version,
                latest.version,
                latest.hash()
            )));
        }
        if latest.expires_at <= Timestamp::now() {
            return Err(to_invalid_error(format!(
                "version {} of the charter expired at {}, and the host shows no later version",
                latest.version, latest.expires_at
            )));
        }
        Ok(())
    }

    /// By default every round needs all members and the enclave, of which one must be honest.
    ///
    /// A key tolerates T − 1 corrupt members and, in P3+, the enclave as well. The charter does not record any key's
    /// T, which can be as high as the number of members, so no smaller round is sure to include an honest node.
    fn apply_defaults(&self, charter: &Charter) -> Result<AssistedParams> {
        let find_daemon =
            |name: &Name| match charter.iter_daemons().find(|(known, _)| *known == name) {
                Some((_, key)) => Ok((name.clone(), key.fingerprint())),
                None => Err(to_invalid_error(format!("`{name}` is not a daemon in the charter"))),
            };
        let daemons: BTreeMap<_, _> = match &self.daemons {
            Some(names) => names.iter().map(find_daemon).collect::<Result<_>>()?,
            None => charter.members.keys().map(find_daemon).collect::<Result<_>>()?,
        };
        let enclave = self.enclave.unwrap_or(true).then(|| charter.enclave.clone());
        let node_count = daemons.len() + usize::from(enclave.is_some());
        Ok(AssistedParams {
            enclave,
            daemons,
            corrupt_node_count: self.corrupt_nodes.unwrap_or(node_count.saturating_sub(1)),
            has_proof: self.proof.unwrap_or(true),
        })
    }
}
