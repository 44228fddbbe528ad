//! The program's log: its format, and its optional file.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Mutex,
};

use tracing_subscriber::fmt::writer::BoxMakeWriter;

/// A file that has reached this size is renamed to `FILE.old`, replacing any previous `FILE.old`.
const MAX_FILE_LEN: u64 = 8 << 20;

/// Starts logging to the file at `path`, or else to standard error.
pub fn start_logging(path: Option<&Path>) -> anyhow::Result<()> {
    let writer = match path {
        Some(path) => BoxMakeWriter::new(Mutex::new(LogFile::open(path)?)),
        None => BoxMakeWriter::new(io::stderr),
    };
    let layer = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    match std::env::var("MANYSEAL_LOG_FORMAT").as_deref() {
        Ok("json") => manyseal_enclave::start_logging(layer.json().flatten_event(true)),
        Ok("text") | Err(_) => manyseal_enclave::start_logging(layer),
        Ok(format) => anyhow::bail!("MANYSEAL_LOG_FORMAT is `{format}`; expected text or json"),
    }
    Ok(())
}

/// A log file of bounded size, for a daemon whose service manager keeps no log.
struct LogFile {
    path: PathBuf,
    file: fs_err::File,
}

impl LogFile {
    /// Opens `path` for appending. A new file is readable by its owner alone.
    fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), file: manyseal_files::open_log(path)? })
    }
}

impl Write for LogFile {
    /// Each call passes one complete line, so a rotation never splits a line.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.file.metadata()?.len() >= MAX_FILE_LEN {
            match fs_err::rename(&self.path, self.path.with_added_extension("old")) {
                // The owner has deleted the file.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            }
            *self = Self::open(&self.path)?;
        }
        self.file.write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
