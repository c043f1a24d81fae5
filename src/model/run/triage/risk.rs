//! Detects keywords and paths related to auth, payments, infrastructure, migrations, secrets,
//! permissions and personal data. Only whole words match, so `AUTHORS` and "design token" do not.

use bstr::ByteSlice;

use super::paths::{is_documentation, split_extension};
use crate::model::path::RepoPath;
use crate::text::words::WordList;

/// Keywords that indicate risk in both goals and paths.
const COMMON_KEYWORDS: &[&str] = &[
    "auth, authn, authz, auth0, reauth, *authenticat*, *authoriz*, *authoris*, oauth*, oidc, \
     openid, saml, sso, ldap, jwt, 2fa, mfa, totp, otp, two factor, webauthn, passkey, login, logon, \
     logout, signin, signup, sign in!, sign up, sign on!, *password*, passwd, passphrase, csrf, \
     xsrf, xss, cors, security, vulnerab*, sql injection",
    "payment, billing, invoice, refund, payout, paywall, stripe!, paypal, credit card, card number",
    "infra, infrastructure, terraform, kubernetes, k8s, helm, ansible, cloudformation, pulumi, \
     *deploy*, docker*, containerfile, firewall, iam",
    "migrat*, alembic, flyway, liquibase, database schema, db schema",
    "secret, credential, *encrypt*, *decrypt*, crypto*, tls, ssl, certificate, keychain, keystore, \
     apikey, api key, private key, secret key, signing key, ssh key, access key, api token, \
     access token, refresh token, bearer token, session token, reset token",
    "permission, *privilege*, rbac, acl, access control, sudo*",
    "pii, gdpr, hipaa, ssn, privacy, personal data, personal information, personally identifiable",
];

/// Keywords for goals only. "Log in" needs an adjacent word, because it often refers to logging.
const GOAL_KEYWORDS: &str = "\
    to log in, can log in, cannot log in, not log in, t log in, user log in, logged in!, \
    log in page, log in form, log in with, after log in, when log in, log out, logged out, \
    log user in, log user out, signed in, signed out, sign out, session cookie, session id, \
    user session, session expir*, session fixation, admin role, user role, admin access, pay, \
    charge card, charge customer, checkout flow, checkout page, drop table, drop column, \
    alter table, schema change, backfill, user data, customer data, social security, \
    date of birth, delete account, account deletion, ci pipeline, ci workflow, github action";

const PATH_KEYWORDS: &str = "\
    session, github workflows, github actions, gitlab ci, circleci, jenkinsfile, codeowners, \
    htaccess, htpasswd, npmrc, pypirc, netrc, id rsa, id ed25519, nginx, policies, schema prisma, \
    schema sql, structure sql";

const RISKY_EXTENSIONS: &[&str] =
    &["tf", "tfvars", "bicep", "pem", "key", "p12", "pfx", "jks", "env", "envrc"];

pub fn find_keywords(words: &WordList) -> impl Iterator<Item = String> {
    COMMON_KEYWORDS.iter().chain([&GOAL_KEYWORDS]).flat_map(|phrases| words.find_matches(phrases))
}

pub fn is_risky_path(path: &RepoPath) -> bool {
    if is_documentation(path) {
        return false;
    }
    let (stem, extension) = split_extension(path);
    let words = WordList::from_text(&path.as_bstr().to_str_lossy());
    RISKY_EXTENSIONS.contains(&&*extension)
        || stem.starts_with(".env")
        || stem == "compose" && matches!(&*extension, "yml" | "yaml")
        || COMMON_KEYWORDS.iter().chain([&PATH_KEYWORDS]).any(|phrases| words.matches_any(phrases))
}
