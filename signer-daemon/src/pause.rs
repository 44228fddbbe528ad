//! Pausing a daemon. The marker is a file, so that a pause persists across restarts.

use std::{
    io,
    path::{Path, PathBuf},
};

use manyseal_files::{self as files, FileAccess};

fn get_marker_path(directory: &Path) -> PathBuf {
    directory.join("paused")
}

pub(crate) fn is_paused(directory: &Path) -> bool {
    get_marker_path(directory).try_exists().unwrap_or(true)
}

pub fn pause_daemon(directory: &Path) -> io::Result<()> {
    files::replace_file(&get_marker_path(directory), &[], FileAccess::Owner)
}

pub fn resume_daemon(directory: &Path) -> io::Result<()> {
    if is_paused(directory) { fs_err::remove_file(get_marker_path(directory)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_format_1_marker() {
        assert!(is_paused(Path::new("tests/format-1-restored")));
        let directory = tempfile::tempdir().unwrap();
        pause_daemon(directory.path()).unwrap();
        assert_eq!(fs_err::read(directory.path().join("paused")).unwrap(), b"");
        resume_daemon(directory.path()).unwrap();
        assert!(!is_paused(directory.path()));
    }
}
