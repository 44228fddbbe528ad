//! The snapshot that the unit tests share.

use std::{path::Path, process::Command};

use tempfile::TempDir;

use crate::Store;

/// A writable copy of `tests/format-1-restored`: the directory of `signer-1`, which was restored
/// from a backup, took part in a retirement and a reshare, stored requests, and was then paused.
/// Its owner is `approver-1`, and it holds the expected version 2 of the charter.
pub(crate) struct RestoredSnapshot {
    pub store: Store,
    copy: TempDir,
}

impl RestoredSnapshot {
    pub(crate) fn open() -> Self {
        let copy = TempDir::new().unwrap();
        let status =
            Command::new("cp").args(["-r", "tests/format-1-restored/."]).arg(copy.path()).status();
        assert!(status.unwrap().success());
        Self { store: Store::open(copy.path(), "format 1 passphrase").unwrap(), copy }
    }

    pub(crate) fn directory(&self) -> &Path {
        self.copy.path()
    }

    /// Asserts that `rewrite` replaces the sealed file `name` with one of the same plaintext.
    pub(crate) fn assert_rewrites_file(&self, name: &str, rewrite: impl FnOnce()) {
        let read_ciphertext = || fs_err::read(self.directory().join(name)).unwrap();
        let ciphertext = read_ciphertext();
        let plaintext = self.store.read_file(name).unwrap();
        rewrite();
        assert_ne!(read_ciphertext(), ciphertext, "{name} was not rewritten");
        assert_eq!(self.store.read_file(name).unwrap(), plaintext, "{name} has changed");
    }
}
