//! A request's body and signature, which are read from disk on demand.

use std::io;

use bytes::Bytes;
use manyseal_charter::Request;
use manyseal_identity::RequestId;

use super::format_file_name;
use crate::Store;

pub(super) const EXTENSION: &str = "request";

/// The contents of the file `requests/<id>.request`.
pub(crate) struct StoredRequest {
    pub request: Request,
    pub signature: Bytes,
}

impl StoredRequest {
    pub(crate) fn read_file(store: &Store, id: RequestId) -> io::Result<Self> {
        let (body, signature) =
            store.read_value(&format_file_name(id, EXTENSION))?.ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { request: Request::parse(body).map_err(io::Error::other)?, signature })
    }

    pub(super) fn write_file(&self, store: &Store) -> io::Result<()> {
        store.write_value(
            &format_file_name(self.request.hash(), EXTENSION),
            &(self.request.bytes(), &self.signature),
        )
    }

    pub(super) fn remove_file(store: &Store, id: RequestId) -> io::Result<()> {
        store.remove_file(&format_file_name(id, EXTENSION))
    }
}
