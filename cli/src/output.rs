//! The output destination of a result that may require approval first.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use manyseal_files::{self as files, FileAccess};

use crate::message::is_standard_stream;

#[derive(clap::Args)]
pub struct OutputArgs {
    /// A new file for the result [default: standard output]
    #[arg(long, short, value_name = "FILE", default_value = "-", hide_default_value = true)]
    out: PathBuf,
}

impl OutputArgs {
    pub fn has_path(&self, path: &Path) -> bool {
        self.out == path
    }

    /// Writes the bytes that `produce_result` returns. An existing output file, other than
    /// `replaceable`, is refused before `produce_result` requests any approval.
    pub fn write_result(
        &self,
        replaceable: Option<&Path>,
        produce_result: impl FnOnce() -> anyhow::Result<Vec<u8>>,
    ) -> anyhow::Result<()> {
        let out = &self.out;
        if is_standard_stream(out) {
            let result = produce_result()?;
            return Ok(io::stdout().write_all(&result).and_then(|()| io::stdout().flush())?);
        }
        let is_replaced = replaceable.is_some_and(|path| self.has_path(path));
        if !is_replaced {
            require_new_file(out)?;
        }
        let write = if is_replaced { files::replace_file } else { files::create_file };
        write(out, &produce_result()?, FileAccess::Everyone)
            .context("the session has the signature, but the result cannot be written")
    }
}

pub fn require_parent_directory(out: &Path) -> anyhow::Result<()> {
    let directory = files::get_parent_directory(out);
    ensure!(directory.is_dir(), "{} is not a directory", directory.display());
    Ok(())
}

/// Checks that `out` does not exist and that its directory does. Call this before work whose result
/// would be lost if the file could not be created.
pub fn require_new_file(out: &Path) -> anyhow::Result<()> {
    ensure!(
        out.symlink_metadata().is_err(),
        "{} exists already, so it is not replaced",
        out.display()
    );
    require_parent_directory(out)
}
