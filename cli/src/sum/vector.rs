//! Reads a contributor's vector from a file.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use manyseal_sums::{
    Amount, Cohort, EncodedVector,
    files::{self, DecimalMark, FirstLine, MAX_FILE_LEN, ParseHints},
};

#[derive(clap::Args)]
pub struct ParsingArgs {
    /// The decimal mark of an ambiguous file: point or comma
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
    /// The role of an ambiguous first line, such as the 0 that pandas writes: header or value
    #[arg(long, value_name = "ROLE")]
    first_line: Option<FirstLine>,
}

impl ParsingArgs {
    /// Reads a vector that must have `length` values.
    pub fn read_vector(&self, path: &Path, length: usize) -> anyhow::Result<Vec<Amount>> {
        let hints = ParseHints { length: Some(length), ..self.to_hints() };
        files::parse_vector(&read_bytes(path)?, hints).with_context(|| path.display().to_string())
    }

    /// Reads vectors of equal length, which is inferred from the files.
    pub fn read_vectors(&self, paths: &[PathBuf]) -> anyhow::Result<Vec<Vec<Amount>>> {
        let contents = paths.iter().map(|path| read_bytes(path)).collect::<io::Result<Vec<_>>>()?;
        files::parse_vectors(&contents, self.to_hints())
            .map_err(|(index, error)| anyhow!(error).context(paths[index].display().to_string()))
    }

    fn to_hints(&self) -> ParseHints {
        ParseHints { length: None, decimal_mark: self.decimal_mark, first_line: self.first_line }
    }
}

/// Reads at most one byte more than `MAX_FILE_LEN`, which the parser then refuses.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs_err::File::open(path)?.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn encode_vector(
    cohort: &Cohort,
    path: &Path,
    amounts: &[Amount],
) -> anyhow::Result<EncodedVector> {
    cohort.encode_vector(amounts.iter().copied()).with_context(|| path.display().to_string())
}
