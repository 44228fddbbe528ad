//! Reads user-edited files, and writes files atomically and durably.
//!
//! Every error includes the file's path.

mod platform;
mod settings;
mod writing;

use std::{
    error::Error,
    fmt::Display,
    io::{self, BufRead, Read},
    path::Path,
};

pub use settings::{create_setting_error, read_toml};
pub use writing::*;
use zeroize::Zeroizing;

/// The maximum size of a file or line in bytes. Keys, charters, signatures and settings files are
/// far smaller.
const MAX_FILE_SIZE: u64 = 16 << 20;

fn create_path_error(path: &Path, kind: io::ErrorKind, problem: impl Display) -> io::Error {
    io::Error::new(kind, format!("{}: {problem}", path.display()))
}

/// Reads the file at `path`, of at most 16 MiB, and passes its bytes to `parse`.
pub fn parse_file<T, E: Into<Box<dyn Error>>>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> io::Result<T> {
    let file = fs_err::File::open(path)?;
    let mut bytes =
        Zeroizing::new(Vec::with_capacity(file.metadata()?.len().min(MAX_FILE_SIZE) as usize));
    if file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
        return Err(create_path_error(
            path,
            io::ErrorKind::FileTooLarge,
            "the file is over 16 MiB",
        ));
    }
    parse(&bytes).map_err(|error| create_path_error(path, io::ErrorKind::InvalidData, error.into()))
}

/// As [`parse_file`], for UTF-8 text. Strips the byte order mark that Windows tools prepend.
pub fn parse_text_file<T, E: Into<Box<dyn Error>>>(
    path: &Path,
    parse_text: impl FnOnce(&str) -> Result<T, E>,
) -> io::Result<T> {
    parse_file(path, |bytes| {
        let text = str::from_utf8(bytes).map_err(|_| "the file is not UTF-8; save it as UTF-8")?;
        parse_text(text.trim_start_matches('\u{feff}')).map_err(E::into)
    })
}

/// Calls `handle_line` for each line of a JSON Lines file of any size. Skips blank lines, and
/// strips byte order marks and the white space around each line.
pub fn for_each_line<E: Display>(
    path: &Path,
    mut handle_line: impl FnMut(&[u8]) -> Result<(), E>,
) -> io::Result<()> {
    let mut file = io::BufReader::new(fs_err::File::open(path)?);
    let mut line = Vec::new();
    for line_number in 1.. {
        line.clear();
        let problem = match (&mut file).take(MAX_FILE_SIZE).read_until(b'\n', &mut line)? as u64 {
            0 if line_number == 1 => "the file is empty".into(),
            0 => break,
            MAX_FILE_SIZE => "the line is over 16 MiB".into(),
            _ if line.starts_with(b"\xff\xfe") => "the file is not UTF-8; save it as UTF-8".into(),
            _ => match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii() {
                [] => continue,
                line => match handle_line(line) {
                    Ok(()) => continue,
                    Err(error) => format!("{error:#}"),
                },
            },
        };
        return Err(create_path_error(
            path,
            io::ErrorKind::InvalidData,
            format!("line {line_number}: {problem}"),
        ));
    }
    Ok(())
}

/// Reads a token or a passphrase: the file's only line, without surrounding white space.
pub fn read_secret(path: &Path) -> io::Result<Zeroizing<String>> {
    parse_text_file(path, |text| match text.trim() {
        "" => Err("the file is empty"),
        line if line.contains('\n') => Err("the file has more than one line"),
        line => Ok(line.to_owned().into()),
    })
}

/// Returns the directory that contains `path`. Relative paths in a settings file are resolved
/// against this directory.
pub fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tempfile::NamedTempFile;

    use super::*;

    #[test]
    fn tolerates_concurrent_removal_of_temporary_files() {
        let directory = tempfile::tempdir().unwrap();
        for n in 0..2000 {
            std::fs::write(
                directory.path().join(format!("{}{n}", writing::TEMPORARY_FILE_PREFIX)),
                "",
            )
            .unwrap();
        }
        // Each thread lists temporary files that the other thread then removes.
        let barrier = std::sync::Barrier::new(2);
        let run_cleanup = || {
            barrier.wait();
            remove_temporary_files(directory.path()).unwrap();
        };
        std::thread::scope(|scope| {
            scope.spawn(run_cleanup);
            run_cleanup();
        });
        assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);
    }

    fn create_test_file(contents: &[u8]) -> NamedTempFile {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(contents).unwrap();
        file
    }

    #[test]
    fn reads_same_secret_for_every_line_ending() {
        for text in ["a b", "a b\n", "a b \r\n", "\u{feff}a b\r\n \r\n"] {
            assert_eq!(*read_secret(create_test_file(text.as_bytes()).path()).unwrap(), "a b");
        }
    }

    #[test]
    fn refuses_empty_multiline_or_utf16_secret() {
        for (bytes, cause) in
            [(&b"\n"[..], "empty"), (b"a\nb", "more than one"), (b"\xff\xfea\0", "UTF-8")]
        {
            assert!(
                read_secret(create_test_file(bytes).path())
                    .unwrap_err()
                    .to_string()
                    .contains(cause)
            );
        }
    }

    #[test]
    fn reports_line_number_without_line_text_in_settings_error() {
        let file = create_test_file(b"a = 1\ntoken = \"hunter2\n");
        let error = read_toml::<toml::Table>(file.path()).unwrap_err().to_string();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn suggests_fix_for_common_toml_syntax_errors() {
        for (line, expected_hint) in [
            ("a = \u{201c}b\u{201d}", "straight quotes"),
            (r#"a = "C:\Users\keys""#, "single quotes"),
            ("a =\u{a0}1", "plain space"),
            ("a: 1", "name = "),
        ] {
            let error =
                read_toml::<toml::Table>(create_test_file(format!("\n{line}\n").as_bytes()).path());
            let error = error.unwrap_err().to_string();
            assert!(error.contains("line 2") && error.contains(expected_hint), "{error}");
        }
    }

    #[test]
    fn refuses_to_overwrite_existing_file() {
        let file = create_test_file(b"precious");
        let error = create_file(file.path(), b"new", FileAccess::Owner).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(fs_err::read(file.path()).unwrap(), b"precious");
    }

    #[test]
    fn refuses_file_over_size_limit() {
        assert_eq!(
            read_secret(Path::new("/dev/zero")).unwrap_err().kind(),
            io::ErrorKind::FileTooLarge
        );
    }
}
