//! The `database_url` setting.

use std::net::IpAddr;

use manyseal_ca::PrivateCa;
use serde::Deserialize;
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};

/// The URL's options, completed from the `PG*` environment variables.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct DatabaseUrl(PgConnectOptions);

impl DatabaseUrl {
    /// Returns true if no other machine can impersonate the server. sqlx checks no certificate under
    /// `sslmode=prefer` or `require`, and no name under `verify-ca`.
    pub(crate) fn is_local_or_verified(&self) -> bool {
        self.is_local() || matches!(self.0.get_ssl_mode(), PgSslMode::VerifyFull)
    }

    fn is_local(&self) -> bool {
        if self.0.get_socket().is_some() || self.0.get_host().starts_with('/') {
            return true;
        }
        // sqlx connects to `hostaddr` if that is set, whatever the host's name.
        let address = self.get_parameter("hostaddr").unwrap_or_else(|| self.0.get_host().into());
        match address.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback(),
            Err(_) => address.eq_ignore_ascii_case("localhost"),
        }
    }

    /// Returns an option for which sqlx has no getter.
    fn get_parameter(&self, name: &str) -> Option<String> {
        // `to_url_lossy` panics on a host or a user name that a URL cannot hold.
        let url = self.0.clone().host("host").username("user").to_url_lossy();
        url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// Returns the options to connect with. `private_ca` is used if `sslrootcert` is absent; sqlx adds either
    /// to the system's roots.
    pub(crate) fn to_connect_options(&self, private_ca: Option<&PrivateCa>) -> PgConnectOptions {
        let options = self.0.clone();
        match private_ca.filter(|_| self.get_parameter("sslrootcert").is_none()) {
            Some(private_ca) => options.ssl_root_cert_from_pem(private_ca.to_pem().into()),
            None => options,
        }
    }
}

impl TryFrom<String> for DatabaseUrl {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        url.parse().map(Self).map_err(|error| format!("`database_url` is invalid: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn authenticates_server_only_with_loopback_unix_socket_or_verify_full() {
        for (location, expected) in [
            ("localhost/db", true),
            ("127.0.0.2:5433/db?sslmode=disable", true),
            ("[::1]/db", true),
            ("localhost/db?host=/var/run/postgresql", true),
            ("db.example.com/db?hostaddr=127.0.0.1", true),
            ("db.example.com/db?sslmode=verify-full", true),
            ("db.example.com/db", false),
            ("db.example.com/db?sslmode=require", false),
            ("db.example.com/db?sslmode=verify-ca", false),
            ("db.example.com/db?sslmode=verify-full&sslmode=prefer", false),
            ("localhost.example.com/db", false),
            ("localhost/db?host=db.example.com", false),
            ("localhost/db?host=2001:db8::1", false),
            ("localhost/db?hostaddr=192.0.2.1", false),
        ] {
            let url = DatabaseUrl::try_from(format!("postgres://user:password@{location}"));
            assert_eq!(url.unwrap().is_local_or_verified(), expected, "{location}");
        }
    }
}
