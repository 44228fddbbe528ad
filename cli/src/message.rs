//! The file and context that `sign` and `verify` take as input.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use manyseal_charter::{MAX_MESSAGE_LEN, Payload};
use manyseal_mldsa::{MAX_CONTEXT_LEN, Mu, PublicKey};

#[derive(Clone, clap::Args)]
pub struct MessageArgs {
    /// The file, or - for standard input
    pub file: PathBuf,
    /// FIPS 204's context string, as text
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    context: String,
    /// The context string, in hexadecimal
    #[arg(long, value_name = "HEX", conflicts_with = "context")]
    context_hex: Option<String>,
}

/// The form in which a request carries a file.
#[derive(Clone, Copy, PartialEq)]
pub enum PayloadForm {
    /// The file's contents, or its μ if the file exceeds `MAX_MESSAGE_LEN`.
    PreferMessage,
    MuOnly,
}

impl PayloadForm {
    pub fn from_mu_flag(is_set: bool) -> Self {
        if is_set { Self::MuOnly } else { Self::PreferMessage }
    }
}

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

impl MessageArgs {
    /// Returns the arguments for `file` with the same context.
    pub fn with_file(&self, file: PathBuf) -> Self {
        Self { file, ..self.clone() }
    }

    pub fn compute_mu(&self, key: &PublicKey) -> anyhow::Result<Mu> {
        Ok(self.read_payload(key, PayloadForm::MuOnly)?.compute_mu(key)?)
    }

    /// Reads the file as a payload in `form`. μ is computed while the file is read.
    pub fn read_payload(&self, key: &PublicKey, form: PayloadForm) -> anyhow::Result<Payload> {
        self.read_payload_with(form, |context, file| {
            let mut hasher = key.create_mu_hasher(context)?;
            io::copy(&mut io::BufReader::with_capacity(1 << 16, file), &mut hasher)?;
            Ok(hasher.into_mu())
        })
    }

    /// Like [`Self::read_payload`], but calls `compute_mu` with the context and the file to get μ.
    pub fn read_payload_with(
        &self,
        form: PayloadForm,
        compute_mu: impl FnOnce(&[u8], &mut dyn Read) -> anyhow::Result<Mu>,
    ) -> anyhow::Result<Payload> {
        let context = match &self.context_hex {
            Some(hex) => hex::decode(hex).context("--context-hex")?,
            None => self.context.clone().into_bytes(),
        };
        ensure!(
            context.len() <= MAX_CONTEXT_LEN,
            "the context has {} bytes, and the limit is {MAX_CONTEXT_LEN}",
            context.len()
        );
        let mut file: Box<dyn Read> = match is_standard_stream(&self.file) {
            true => Box::new(io::stdin().lock()),
            false => Box::new(fs_err::File::open(&self.file)?),
        };
        let mut message = Vec::new();
        file.by_ref().take(MAX_MESSAGE_LEN as u64 + 1).read_to_end(&mut message)?;
        if message.len() <= MAX_MESSAGE_LEN && form == PayloadForm::PreferMessage {
            return Ok(Payload::Message { message, context });
        }
        compute_mu(&context, &mut self.create_progress_bar()?.wrap_read(message.chain(file)))
            .map(Payload::Mu)
    }

    /// Returns a progress bar that is drawn only on a terminal, and is cleared when dropped.
    fn create_progress_bar(&self) -> anyhow::Result<ProgressBar> {
        let metadata = self.file.metadata().ok();
        let (bar, template) = match metadata
            .filter(|metadata| metadata.is_file() && !is_standard_stream(&self.file))
        {
            Some(file) => {
                (ProgressBar::new(file.len()), "{wide_bar} {bytes}/{total_bytes}, {eta} left")
            }
            None => (ProgressBar::no_length(), "{bytes} read"),
        };
        Ok(bar.with_style(ProgressStyle::with_template(template)?))
    }

    /// Returns `FILE.sig`, or `None` if the message is standard input.
    pub fn get_default_signature_path(&self) -> Option<PathBuf> {
        (!is_standard_stream(&self.file)).then(|| self.file.with_added_extension("sig"))
    }
}
