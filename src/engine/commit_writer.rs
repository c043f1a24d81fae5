//! Writes a commit with a new message by the project's conventions: sign-off, and the target's
//! commit message hooks. A replayed commit keeps its message, as in `git rebase`.

use anyhow::Result;

use super::Engine;
use crate::gate::{MessageContext, MessageVerdict};
use crate::git::{NewCommit, Repo};
use crate::model::commit_message::CommitMessage;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::name::Branch;
use crate::query::Target;
use crate::sys::fs::log::redact;

#[derive(Clone, Copy)]
pub struct CommitWriter<'a> {
    pub engine: &'a Engine,
    /// The handle through which the commit is written.
    pub repo: &'a Repo,
    /// The branch that supplies the settings and the hooks.
    pub target: &'a Branch,
    /// The branch that the commit is for.
    pub branch: &'a Branch,
}

impl<'a> CommitWriter<'a> {
    pub fn for_strand(engine: &'a Engine, strand: &'a Strand) -> Self {
        Self { engine, repo: engine.repo(), target: &strand.target, branch: &strand.branch }
    }

    pub fn for_target(engine: &'a Engine, target: &'a Branch) -> Self {
        Self { engine, repo: engine.repo(), target, branch: target }
    }

    pub fn write_commit(&self, mut commit: NewCommit) -> Result<Oid> {
        // A strand whose target is missing or invalid must still be able to save its work.
        if self.repo.writes_public_commits()
            && let Ok(target) = self.engine.workspace.load_target(self.target)
        {
            commit.message = self.apply_conventions(&target, &commit)?;
        }
        self.repo.write_commit(&commit)
    }

    fn apply_conventions(&self, target: &Target, commit: &NewCommit) -> Result<String> {
        let settings = self.engine.workspace.load_settings(target)?.commit;
        let text = match commit.author {
            Some(_) => commit.message.clone(),
            None => redact(&commit.message),
        };
        let mut message = CommitMessage::parse(&text);
        if settings.signoff || self.repo.get_config_bool("format.signOff") == Some(true) {
            message.add_trailer(format!("Signed-off-by: {}", self.repo.format_committer()?));
        }
        if !settings.hooks {
            return Ok(message.to_string());
        }
        let merge_head = commit.parents.get(1).copied();
        let mut alternatives = vec![message.to_conventional().to_string()];
        if let Some(merge_head) = merge_head {
            // The merged commit's subject has whatever else the hooks require, such as a ticket.
            let merged_message = CommitMessage::parse(&self.repo.read_commit(merge_head)?.message);
            alternatives
                .push(message.with_leading_subject(merged_message.get_subject()).to_string());
        }
        let context = MessageContext { target_commit: target.tip, branch: self.branch, merge_head };
        let verdict = self.engine.with_hook_runner(target, None, |runner| {
            runner.run_message_hooks(&context, message.to_string(), &alternatives)
        })?;
        match verdict {
            MessageVerdict::Accepted(message) => Ok(message),
            MessageVerdict::Rejected { event, output } => {
                let reason = format!(
                    "the {event} hook rejected the message {:?} for {}:\n{}",
                    message.get_subject(),
                    self.branch,
                    redact(&output)
                );
                let hint = "make the hook accept such messages, or skip it: \
                            git config team.commit.hooks false";
                Err(CommandError::refused(ErrorCode::HookRejected, reason).with_hint(hint).into())
            }
        }
    }
}
