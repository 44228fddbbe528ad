//! The relay's errors.

use std::io;

use manyseal_identity::Fingerprint;
use manyseal_wire::{HEARTBEAT_TIMEOUT, InvalidFrame, VERSION};

use crate::store::StoreError;

/// The reason why a connection was refused or has ended, or why attestation failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RelayError {
    #[error("the peer sent no login frame within {HEARTBEAT_TIMEOUT:?}")]
    LoginTimeout,
    #[error("the peer's first frame is not a login")]
    MissingLogin,
    #[error("daemon {0} did not prove possession of a key that is in the charter")]
    UnauthenticatedDaemon(Fingerprint),
    #[error("daemon {0} exceeded the rate limit on logins")]
    LoginRateExceeded(Fingerprint),
    #[error("pairing applications exceeded their rate limit")]
    PairingRateExceeded,
    #[error("the enclave's token does not match `enclave_token`")]
    WrongEnclaveToken,
    #[error("the enclave uses wire version {0}, and the host uses version {VERSION}")]
    VersionMismatch(u32),

    #[error("the peer sent no frame for {HEARTBEAT_TIMEOUT:?}")]
    ReadTimeout,
    #[error("the peer read no frame for {HEARTBEAT_TIMEOUT:?}")]
    WriteTimeout,
    #[error("the peer closed the connection")]
    ConnectionClosed,
    #[error("the peer sent a text message, and only binary messages are allowed")]
    TextMessage,
    #[error("a newer connection replaced this connection, or the charter removed the daemon")]
    DaemonDetached,
    #[error(
        "the host detached the enclave, because the signers refuse it and another enclave is on \
         standby, or because the host's number has changed"
    )]
    EnclaveDetached,
    #[error(transparent)]
    InvalidFrame(#[from] InvalidFrame),
    #[error(transparent)]
    WebSocket(#[from] actix_ws::ProtocolError),
    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("the enclave is offline")]
    EnclaveOffline,
    #[error("the enclave gave no quote; see its log")]
    MissingQuote,
    #[error("the enclave's quote is malformed: {0}")]
    MalformedQuote(String),
    #[error("the host's settings have no `collateral_url`")]
    MissingCollateralUrl,
    #[error("cannot fetch collateral: {0}")]
    CollateralUnavailable(String),
    #[error("the database failed: {0}")]
    Store(#[from] StoreError),
}

impl From<actix_ws::Closed> for RelayError {
    fn from(_: actix_ws::Closed) -> Self {
        Self::ConnectionClosed
    }
}
