//! Quotes from real hardware, through Gramine's `/dev/attestation`.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    path::PathBuf,
    sync::Mutex,
};

use crate::{Binding, Platform};

/// The attestation directory. The mutex serialises quoting, because a quote covers the report data
/// that was written last.
pub struct Gramine(Mutex<PathBuf>);

impl Gramine {
    pub fn open_device() -> io::Result<Self> {
        Self::from_directory("/dev/attestation".into())
    }

    fn from_directory(directory: PathBuf) -> io::Result<Self> {
        match fs::read_to_string(directory.join("attestation_type")).as_deref() {
            Ok("dcap") => Ok(Self(Mutex::new(directory))),
            _ => Err(io::Error::other(
                "there is no DCAP attestation here; run the enclave with gramine-sgx",
            )),
        }
    }
}

impl Platform for Gramine {
    fn create_quote(&self, binding: &Binding) -> io::Result<Vec<u8>> {
        let directory = self.0.lock().expect("no thread panics while holding the attestation lock");
        // Gramine commits the report data when the file is closed.
        OpenOptions::new()
            .write(true)
            .open(directory.join("user_report_data"))?
            .write_all(&binding.to_report_data())?;
        fs::read(directory.join("quote"))
    }
}

#[cfg(test)]
mod tests {
    use manyseal_identity::Digest;
    use manyseal_identity::Fingerprint;

    use super::*;

    #[test]
    fn requires_dcap_and_writes_report_data_before_reading_quote() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        fs::write(path("attestation_type"), "none").unwrap();
        assert!(Gramine::from_directory(directory.path().into()).is_err());

        fs::write(path("attestation_type"), "dcap").unwrap();
        fs::write(path("user_report_data"), [0; 64]).unwrap();
        std::os::unix::fs::symlink("user_report_data", path("quote")).unwrap();
        let binding = Binding { channel_key: Fingerprint([1; 32]), nonce: Digest([2; 32]) };
        assert_eq!(
            Gramine::from_directory(directory.path().into())
                .unwrap()
                .create_quote(&binding)
                .unwrap(),
            binding.to_report_data()
        );
    }
}
