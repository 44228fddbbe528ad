//! Platform-specific file operations. Windows has no file modes, and can neither sync nor lock a
//! directory.

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io,
    path::Path,
};

pub(crate) use system::*;

use crate::FileAccess;

#[cfg(unix)]
mod system {
    use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

    use super::*;

    pub(crate) fn create_open_options(access: FileAccess) -> OpenOptions {
        OpenOptions::new().mode(access as u32).clone()
    }

    pub(crate) fn create_private_directory_builder() -> DirBuilder {
        let mut builder = DirBuilder::new();
        builder.mode(0o700);
        builder
    }

    pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
        File::open(directory)?.sync_all()
    }

    pub(crate) fn open_lock_file(directory: &Path) -> io::Result<File> {
        File::open(directory)
    }
}

#[cfg(windows)]
mod system {
    use super::*;

    pub(crate) fn create_open_options(_: FileAccess) -> OpenOptions {
        OpenOptions::new()
    }

    pub(crate) fn create_private_directory_builder() -> DirBuilder {
        DirBuilder::new()
    }

    pub(crate) fn sync_directory(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn open_lock_file(directory: &Path) -> io::Result<File> {
        File::create(directory.join("lock"))
    }
}
