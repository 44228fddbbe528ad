//! The rules for which sessions a token may create and read.

use manyseal_api::{Scope, TokenGrant};
use manyseal_charter::Name;

use crate::{
    service::{Result, ServiceError},
    store::SessionRecord,
};

/// The sessions that one call may read. The host reports any other session as not found.
#[derive(Clone, Copy)]
pub(crate) struct SessionAccess<'a> {
    pub grant: &'a TokenGrant,
    /// The scopes that give this call access to other requesters' sessions. [`Scope::Approve`]
    /// covers only the sessions that required approval.
    pub privileged_scopes: &'a [Scope],
}

impl SessionAccess<'_> {
    pub(super) fn can_read(self, session: &SessionRecord) -> bool {
        let gives_access = |scope: &Scope| {
            self.grant.scopes.contains(scope)
                && (*scope != Scope::Approve || session.requires_approval())
        };
        can_act_for_requester(self.grant, &session.requester)
            || self.privileged_scopes.iter().any(gives_access)
    }
}

/// Fails unless `grant` may create sessions for `requester`.
pub(super) fn authorize_requester(grant: &TokenGrant, requester: &Name) -> Result<()> {
    if !can_act_for_requester(grant, requester.as_str()) {
        return Err(ServiceError::RequesterMismatch);
    }
    Ok(())
}

/// Returns the requester filter for a listing in which the caller has asked for `requested`. A
/// grant that is bound to a requester and lacks [`Scope::Audit`] lists only its own sessions.
pub(super) fn restrict_requester(
    grant: &TokenGrant,
    requested: Option<Name>,
) -> Result<Option<Name>> {
    match &grant.requester {
        Some(own_requester) if !grant.scopes.contains(&Scope::Audit) => {
            if let Some(requested) = &requested {
                authorize_requester(grant, requested)?;
            }
            Ok(Some(own_requester.clone()))
        }
        _ => Ok(requested),
    }
}

fn can_act_for_requester(grant: &TokenGrant, requester: &str) -> bool {
    grant.scopes.contains(&Scope::Sign)
        && grant.requester.as_ref().is_none_or(|own_requester| own_requester.as_str() == requester)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_name(text: &str) -> Name {
        text.parse().unwrap()
    }

    fn build_grant(scopes: &[Scope], requester: Option<&str>) -> TokenGrant {
        TokenGrant {
            name: parse_name("token"),
            scopes: scopes.iter().copied().collect(),
            requester: requester.map(parse_name),
            rate_limit: None,
            expires_at: None,
        }
    }

    #[test]
    fn refuses_requester_without_matching_sign_grant() {
        let alice = parse_name("alice");
        for (grant, expected) in [
            (build_grant(&[Scope::Sign], Some("alice")), true),
            (build_grant(&[Scope::Sign], None), true),
            (build_grant(&[Scope::Sign], Some("bob")), false),
            (build_grant(&[Scope::Admin], None), false),
        ] {
            assert_eq!(authorize_requester(&grant, &alice).is_ok(), expected, "{grant:?}");
        }
    }

    #[test]
    fn restricts_listing_to_own_requester_without_audit_scope() {
        let signer = build_grant(&[Scope::Sign], Some("alice"));
        assert_eq!(restrict_requester(&signer, None).unwrap(), Some(parse_name("alice")));
        assert!(restrict_requester(&signer, Some(parse_name("bob"))).is_err());

        let auditor = build_grant(&[Scope::Sign, Scope::Audit], Some("alice"));
        assert_eq!(restrict_requester(&auditor, None).unwrap(), None);
        let requested = Some(parse_name("bob"));
        assert_eq!(restrict_requester(&auditor, requested.clone()).unwrap(), requested);
    }
}
