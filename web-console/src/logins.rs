//! The in-memory table of logins. A restart signs everyone out.

use std::collections::HashMap;

use aws_lc_rs::{constant_time, hmac};
use jiff::{SignedDuration, Timestamp};
use manyseal_charter::Name;
use manyseal_identity::{Digest, Fingerprint};

const CHALLENGE_LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const LOGIN_TOKEN_LIFETIME: SignedDuration = SignedDuration::from_mins(5);
pub(crate) const LOGIN_LIFETIME: SignedDuration = SignedDuration::from_hours(12);
const MAX_SECRETS_PER_KEY: usize = 32;

pub(crate) struct LoginStore {
    /// Authenticates challenges, which are not stored, so that unauthenticated clients cannot fill
    /// a table.
    mac_key: hmac::Key,
    used_challenges: HashMap<Digest, Timestamp>,
    /// Indexed by the hash of the secret, so that a lookup need not take constant time.
    secrets: HashMap<Digest, IssuedSecret>,
}

struct IssuedSecret {
    login: Login,
    expires_at: Timestamp,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
enum SecretKind {
    LoginToken,
    Cookie,
}

/// A single-use secret for a sign-in link, which a browser exchanges for a cookie.
pub(crate) struct LoginToken {
    pub secret: Digest,
    pub expires_at: Timestamp,
}

#[derive(Clone)]
pub(crate) struct Login {
    pub name: Name,
    /// The login is valid only while the charter lists this key.
    pub key: Fingerprint,
    /// True if the key has just been enrolled, and awaits the administrators' endorsement.
    pub is_new: bool,
}

impl Default for LoginStore {
    fn default() -> Self {
        let mac_key = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Self { mac_key, used_challenges: HashMap::new(), secrets: HashMap::new() }
    }
}

impl LoginStore {
    /// Returns a challenge that consists of its expiry time, eight random bytes, and a MAC of both.
    pub(crate) fn create_challenge(&self, now: Timestamp) -> Digest {
        let mut nonce: [u8; 32] = rand::random();
        nonce[..8].copy_from_slice(&(now + CHALLENGE_LIFETIME).as_second().to_be_bytes());
        let tag = hmac::sign(&self.mac_key, &nonce[..16]);
        nonce[16..].copy_from_slice(&tag.as_ref()[..16]);
        Digest(nonce)
    }

    /// Consumes the challenge `nonce`, which the key of `login` has signed, and returns a login
    /// token. Returns `None` if the challenge is invalid, expired or used.
    pub(crate) fn redeem_challenge(
        &mut self,
        nonce: Digest,
        login: Login,
        now: Timestamp,
    ) -> Option<LoginToken> {
        let tag = hmac::sign(&self.mac_key, &nonce.0[..16]);
        constant_time::verify_slices_are_equal(&tag.as_ref()[..16], &nonce.0[16..]).ok()?;
        let expires_at =
            Timestamp::from_second(i64::from_be_bytes(*nonce.0.first_chunk()?)).ok()?;
        self.used_challenges.retain(|_, expires_at| now < *expires_at);
        let is_fresh = now < expires_at && self.used_challenges.insert(nonce, expires_at).is_none();
        if is_fresh { Some(self.issue_login_token(login, now)) } else { None }
    }

    pub(crate) fn issue_login_token(&mut self, login: Login, now: Timestamp) -> LoginToken {
        let secret = self.issue_secret(SecretKind::LoginToken, login, now, LOGIN_TOKEN_LIFETIME);
        LoginToken { secret, expires_at: now + LOGIN_TOKEN_LIFETIME }
    }

    /// Exchanges a single-use `login_token`, which has appeared in a URL, for a cookie's secret.
    pub(crate) fn redeem_login_token(
        &mut self,
        login_token: Digest,
        now: Timestamp,
    ) -> Option<Digest> {
        let IssuedSecret { login, expires_at } =
            self.secrets.remove(&hash_secret(SecretKind::LoginToken, login_token))?;
        if now >= expires_at {
            return None;
        }
        Some(self.issue_secret(SecretKind::Cookie, login, now, LOGIN_LIFETIME))
    }

    pub(crate) fn find_login(&mut self, cookie: Digest, now: Timestamp) -> Option<&mut Login> {
        let IssuedSecret { login, expires_at } =
            self.secrets.get_mut(&hash_secret(SecretKind::Cookie, cookie))?;
        (now < *expires_at).then_some(login)
    }

    pub(crate) fn remove_login(&mut self, cookie: Digest) {
        self.secrets.remove(&hash_secret(SecretKind::Cookie, cookie));
    }

    fn issue_secret(
        &mut self,
        kind: SecretKind,
        login: Login,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Digest {
        self.secrets.retain(|_, issued| now < issued.expires_at);
        let secrets_of_key =
            self.secrets.iter().filter(|(_, issued)| issued.login.key == login.key);
        let secrets_of_key =
            Vec::from_iter(secrets_of_key.map(|(&hash, issued)| (issued.expires_at, hash)));
        if let Some((_, oldest)) =
            secrets_of_key.iter().min().filter(|_| secrets_of_key.len() >= MAX_SECRETS_PER_KEY)
        {
            self.secrets.remove(oldest);
        }
        let secret = Digest(rand::random());
        self.secrets
            .insert(hash_secret(kind, secret), IssuedSecret { login, expires_at: now + lifetime });
        secret
    }
}

fn hash_secret(kind: SecretKind, secret: Digest) -> Digest {
    Digest::compute_tagged_digest(kind.into(), &[&secret.0])
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

    fn create_login() -> Login {
        Login { name: "alice".parse().unwrap(), key: Fingerprint([1; 32]), is_new: false }
    }

    #[test]
    fn refuses_reused_expired_or_foreign_challenge() {
        let mut logins = LoginStore::default();
        let [used, late] = [(); 2].map(|()| logins.create_challenge(NOW));
        assert!(logins.redeem_challenge(used, create_login(), NOW).is_some());
        assert!(logins.redeem_challenge(used, create_login(), NOW).is_none());
        assert!(logins.redeem_challenge(late, create_login(), NOW + CHALLENGE_LIFETIME).is_none());
        assert!(
            logins
                .redeem_challenge(LoginStore::default().create_challenge(NOW), create_login(), NOW)
                .is_none()
        );
    }

    #[test]
    fn redeems_login_token_once_and_refuses_it_as_cookie() {
        let mut logins = LoginStore::default();
        let login_token = logins.issue_login_token(create_login(), NOW).secret;
        assert!(logins.find_login(login_token, NOW).is_none());
        let cookie = logins.redeem_login_token(login_token, NOW).unwrap();
        assert!(logins.redeem_login_token(login_token, NOW).is_none());
        assert!(logins.find_login(cookie, NOW).is_some());
        assert!(logins.find_login(cookie, NOW + LOGIN_LIFETIME).is_none());
    }
}
