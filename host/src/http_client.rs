//! The settings that the host's outgoing HTTP requests share.

use manyseal_ca::PrivateCa;
use reqwest::{Certificate, Client, ClientBuilder};

/// Returns a builder of a client that trusts the system's roots and `private_ca`.
pub(crate) fn configure_client(private_ca: Option<&PrivateCa>) -> reqwest::Result<ClientBuilder> {
    let mut builder = Client::builder().no_hickory_dns().user_agent("manyseal");
    for certificate in private_ca.into_iter().flat_map(PrivateCa::certificates) {
        builder = builder.tls_certs_merge([Certificate::from_der(certificate)?]);
    }
    Ok(builder)
}
