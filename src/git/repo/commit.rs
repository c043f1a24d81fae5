//! Reads and writes commits. Only public commits, which enter the user's history, require the
//! user's identity and are signed.

use anyhow::{Context, Result};
use gix::date::Time;
use gix::objs::{FindExt, Write};

use super::Repo;
use super::objects::{from_gix_id, to_gix_id};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::sys::fs::log::redact;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommitAuthor {
    pub name: String,
    pub email: String,
    /// The author time, in seconds since the Unix epoch.
    pub unix_seconds: i64,
    /// The time zone offset, in seconds east of UTC.
    pub utc_offset_seconds: i32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Commit {
    pub id: Oid,
    pub tree: Oid,
    pub parents: Vec<Oid>,
    pub message: String,
    pub author: CommitAuthor,
}

#[derive(Debug, Clone)]
pub struct NewCommit {
    pub tree: Oid,
    pub parents: Vec<Oid>,
    pub message: String,
    /// The author, or `None` for the configured user and the current time.
    pub author: Option<CommitAuthor>,
    /// Whether the commit will enter the user's history.
    pub is_public: bool,
}

impl Repo {
    pub fn read_commit(&self, id: Oid) -> Result<Commit> {
        let mut buffer = Vec::new();
        let commit = self.objects.find_commit(&to_gix_id(id), &mut buffer)?;
        let author = commit.author()?;
        let Time { seconds, offset } = author.time().unwrap_or_default();
        let name = author.name.to_string();
        let email = author.email.to_string();
        Ok(Commit {
            id,
            tree: from_gix_id(commit.tree()),
            parents: commit.parents().map(from_gix_id).collect(),
            message: commit.message.to_string(),
            author: CommitAuthor { name, email, unix_seconds: seconds, utc_offset_seconds: offset },
        })
    }

    /// Writes `new_commit` to the object store without updating any ref.
    pub fn write_commit(&self, new_commit: &NewCommit) -> Result<Oid> {
        let is_public = new_commit.is_public && self.writes_public_commits();
        let committer = if is_public {
            self.resolve_committer().ok_or_else(build_missing_identity_error)?
        } else {
            self.resolve_committer_or_default()
        };
        let author = match new_commit.author.clone() {
            Some(CommitAuthor {
                name,
                email,
                unix_seconds: seconds,
                utc_offset_seconds: offset,
            }) => gix::actor::Signature {
                name: name.into(),
                email: email.into(),
                time: Time { seconds, offset },
            },
            None => self
                .resolve_identity(self.gix_repo.author(), "author")
                .unwrap_or_else(|| committer.clone()),
        };
        // Reads synthesize the empty tree, but `git fsck` requires it on disk.
        if new_commit.tree == self.get_empty_tree_id() {
            self.objects.write(&gix::objs::Tree::empty())?;
        }
        // git treats a NUL byte in a commit message as corruption.
        let mut message = new_commit.message.replace('\0', "");
        // A commit with an explicit author is being replayed, so its message is not redacted.
        if new_commit.author.is_none() {
            message = redact(&message);
        }
        if !message.ends_with('\n') {
            message.push('\n');
        }
        let commit = gix::objs::Commit {
            tree: to_gix_id(new_commit.tree),
            parents: new_commit.parents.iter().copied().map(to_gix_id).collect(),
            author,
            committer,
            encoding: None,
            message: message.into(),
            extra_headers: Vec::new(),
        };
        let commit =
            if is_public { self.sign_commit(commit).map_err(build_signing_error)? } else { commit };
        Ok(from_gix_id(self.objects.write(&commit).context("cannot write a commit")?))
    }

    /// Returns the committer as `NAME <EMAIL>`. Fails if the user has not configured one.
    pub fn format_committer(&self) -> Result<String> {
        let committer = self.resolve_committer().ok_or_else(build_missing_identity_error)?;
        Ok(format!("{} <{}>", committer.name, committer.email))
    }

    fn sign_commit(&self, commit: gix::objs::Commit) -> Result<gix::objs::Commit> {
        match self.gix_repo.commit_signing_options_if_enabled()? {
            Some(options) => Ok(commit.sign(options)?),
            None => Ok(commit),
        }
    }

    fn resolve_committer(&self) -> Option<gix::actor::Signature> {
        self.resolve_identity(self.gix_repo.committer(), "committer")
    }

    pub(super) fn resolve_committer_or_default(&self) -> gix::actor::Signature {
        self.resolve_committer().unwrap_or_else(|| gix::actor::Signature {
            name: "git team".into(),
            email: "git-team@localhost".into(),
            time: Time::now_local_or_utc(),
        })
    }

    fn resolve_identity(
        &self,
        configured_identity: Option<gix::Result<gix::actor::SignatureRef<'_>>>,
        role: &str,
    ) -> Option<gix::actor::Signature> {
        let mut identity = configured_identity?.ok()?.to_owned().ok()?;
        // gix caches the current time, and a run can last hours. This key mirrors `GIT_*_DATE`.
        if self.get_config_value(&format!("gitoxide.commit.{role}Date")).is_none() {
            identity.time = Time::now_local_or_utc();
        }
        (!identity.name.is_empty()).then_some(identity)
    }
}

fn build_missing_identity_error() -> CommandError {
    CommandError::fatal(
        ErrorCode::NoIdentity,
        "cannot commit: user.name and user.email are not configured",
    )
    .with_hint(
        "git config --global user.name 'Your Name' && \
             git config --global user.email you@example.com",
    )
}

fn build_signing_error(error: anyhow::Error) -> CommandError {
    CommandError::fatal(
        ErrorCode::CannotSign,
        format!("cannot sign a commit (commit.gpgSign is set): {error:#}"),
    )
    .with_hint("check your key with: git commit-tree -S -m test 'HEAD^{tree}'")
}
