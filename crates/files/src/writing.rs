//! Crash-safe creation, replacement and removal of files and directories.

use std::{
    fs::{File, TryLockError},
    io::{self, Write},
    path::Path,
};

use tempfile::NamedTempFile;

use crate::{create_path_error, get_parent_directory, platform};

pub(crate) const TEMPORARY_FILE_PREFIX: &str = ".manyseal-draft-";

/// The permissions of a new file. On Windows, the file inherits those of its directory instead.
#[derive(Clone, Copy)]
pub enum FileAccess {
    Owner = 0o600,
    /// Restricted only by the umask.
    Everyone = 0o666,
}

/// Writes `contents` to `path`, which must not exist. The write is atomic, and durable on return.
pub fn create_file(path: &Path, contents: &[u8], access: FileAccess) -> io::Result<()> {
    write_atomically(path, contents, access, |temporary_file| {
        temporary_file.persist_noclobber(path)
    })
}

/// As [`create_file`], but replaces any existing file at `path`.
pub fn replace_file(path: &Path, contents: &[u8], access: FileAccess) -> io::Result<()> {
    write_atomically(path, contents, access, |temporary_file| temporary_file.persist(path))
}

/// As [`create_file`], for contents that are too large to hold in memory. The output of
/// `write_contents` passes through a buffer that is not zeroised.
pub fn create_file_with<E: From<io::Error>>(
    path: &Path,
    access: FileAccess,
    write_contents: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    let add_path_to_error = |error: io::Error| create_path_error(path, error.kind(), error);
    let mut buffer = io::BufWriter::new(
        create_temporary_file(get_parent_directory(path), &[], access)
            .map_err(add_path_to_error)?,
    );
    write_contents(&mut buffer)?;
    let temporary_file =
        buffer.into_inner().map_err(|error| add_path_to_error(error.into_error()))?;
    Ok(persist_temporary_file(temporary_file, path, |temporary_file| {
        temporary_file.persist_noclobber(path)
    })
    .map_err(add_path_to_error)?)
}

fn write_atomically(
    path: &Path,
    contents: &[u8],
    access: FileAccess,
    persist: impl FnOnce(NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> io::Result<()> {
    create_temporary_file(get_parent_directory(path), contents, access)
        .and_then(|temporary_file| persist_temporary_file(temporary_file, path, persist))
        .map_err(|error| create_path_error(path, error.kind(), error))
}

fn create_temporary_file(
    directory: &Path,
    contents: &[u8],
    access: FileAccess,
) -> io::Result<NamedTempFile> {
    let open_new_file =
        |path: &Path| platform::create_open_options(access).write(true).create_new(true).open(path);
    let temporary_file =
        tempfile::Builder::new().prefix(TEMPORARY_FILE_PREFIX).make_in(directory, open_new_file)?;
    temporary_file.as_file().write_all(contents)?;
    Ok(temporary_file)
}

fn persist_temporary_file(
    temporary_file: NamedTempFile,
    path: &Path,
    persist: impl FnOnce(NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> io::Result<()> {
    temporary_file.as_file().sync_all()?;
    persist(temporary_file)?;
    platform::sync_directory(get_parent_directory(path))
}

/// Removes the file at `path`. The removal is durable on return.
pub fn remove_file_durably(path: &Path) -> io::Result<()> {
    fs_err::remove_file(path)?;
    platform::sync_directory(get_parent_directory(path))
        .map_err(|error| create_path_error(path, error.kind(), error))
}

/// Checks that a file of `len` bytes can currently be written in `directory`.
pub fn check_free_space(directory: &Path, len: usize) -> io::Result<()> {
    create_temporary_file(directory, &vec![0; len], FileAccess::Owner)
        .and_then(|temporary_file| temporary_file.as_file().sync_all())
        .map_err(|error| create_path_error(directory, error.kind(), error))
}

/// Removes the temporary files that interrupted writes left in `directory` and its subdirectories.
pub fn remove_temporary_files(directory: &Path) -> io::Result<()> {
    for entry in fs_err::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_temporary_files(&entry.path())?;
        } else if entry.file_name().to_string_lossy().starts_with(TEMPORARY_FILE_PREFIX) {
            match fs_err::remove_file(entry.path()) {
                // Another process's `check_free_space` has already removed its temporary file.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            }
        }
    }
    Ok(())
}

/// Opens `path` for reading and appending. A missing file is created with owner-only permissions.
pub fn open_log(path: &Path) -> io::Result<fs_err::File> {
    let opened = platform::create_open_options(FileAccess::Owner)
        .read(true)
        .append(true)
        .create(true)
        .open(path);
    Ok(fs_err::File::from_parts(
        opened.map_err(|error| create_path_error(path, error.kind(), error))?,
        path,
    ))
}

/// Creates the directory `path` and any missing ancestors, with owner-only permissions.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let created = platform::create_private_directory_builder().recursive(true).create(path);
    created
        .and_then(|()| platform::sync_directory(get_parent_directory(path)))
        .map_err(|error| create_path_error(path, error.kind(), error))
}

/// Locks the directory `path` exclusively until the returned file is dropped.
pub fn lock_directory(path: &Path) -> io::Result<File> {
    let lock = platform::open_lock_file(path)
        .map_err(|error| create_path_error(path, error.kind(), error))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(create_path_error(
            path,
            io::ErrorKind::ResourceBusy,
            "another process is using this directory",
        )),
        Err(TryLockError::Error(error)) => Err(create_path_error(path, error.kind(), error)),
    }
}
