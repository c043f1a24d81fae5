//! Builds the branch and the contract ref that `check --ci` needs to check strands.
//! It writes commits but updates no ref, so a dry run can use it too.

use anyhow::Result;

use crate::git::{MergeOutcome, NewCommit, Repo};
use crate::model::change::FileMode;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::name::Branch;
use crate::query::Workspace;
use crate::query::check::combined::{PARTS_FILE, Part, Parts};
use crate::query::strands::resolve_contract_tip;
use crate::text;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PushSpec {
    /// The branch on the remote.
    pub branch: Branch,
    pub head: Oid,
    /// The commit to push to the branch's contract ref.
    pub contract: Oid,
}

impl PushSpec {
    /// Returns the refs for `strand` at `head` as `branch`. The base branch of its pull request must
    /// contain its dependencies: the target if they have landed, or else the branch below it.
    pub fn from_strand(
        workspace: &Workspace,
        branch: &Branch,
        strand: &Strand,
        head: Oid,
    ) -> Result<Self> {
        Ok(Self {
            branch: branch.clone(),
            head,
            contract: resolve_contract_tip(workspace, &strand.name)?,
        })
    }

    /// Merges the pinned commits of `strands`, which are in dependency order, onto `base`. Both
    /// refs descend from those of `previous_push`, so that shipping again needs no force push.
    pub fn from_strands(
        workspace: &Workspace,
        branch: &Branch,
        base: Oid,
        strands: &[(Strand, Oid)],
        previous_push: Option<&Self>,
    ) -> Result<Self> {
        // CI replays these merges without the user's merge drivers.
        let repo = workspace.repo.without_drivers();
        let write_commit = |tree, parents, message| {
            repo.write_commit(&NewCommit { tree, parents, message, author: None, is_public: true })
        };
        let mut head = previous_push.map_or(base, |previous_push| previous_push.head);
        let tips = strands.iter().map(|(strand, tip)| (strand.name.as_str(), *tip));
        for (label, tip) in [("the base", base)].into_iter().chain(tips) {
            if repo.is_ancestor(tip, head)? {
                continue;
            }
            head = match repo.merge_commits_keeping_additions(head, tip)? {
                MergeOutcome::Clean(tree) => {
                    write_commit(tree, vec![head, tip], format!("Merge {label}"))?
                }
                MergeOutcome::Conflict { paths, .. } => {
                    let message =
                        format!("{label} conflicts with {branch} in {}", text::format_list(paths));
                    return Err(CommandError::refused(ErrorCode::Conflict, message)
                        .with_hint("git team status")
                        .into());
                }
            };
        }
        let create_part = |(strand, head): &(Strand, Oid)| {
            let contract = resolve_contract_tip(workspace, &strand.name)?;
            Ok(Part { name: strand.name.clone(), head: *head, base: strand.base, contract })
        };
        let parts = Parts { entries: strands.iter().map(create_part).collect::<Result<_>>()? };
        Self::from_parts(
            &repo,
            branch,
            head,
            &parts,
            previous_push.map(|previous_push| previous_push.contract),
        )
    }

    /// Returns the refs for a branch at `head` that combines `parts`. The contract ref descends
    /// from `previous_contract`.
    pub(super) fn from_parts(
        repo: &Repo,
        branch: &Branch,
        head: Oid,
        parts: &Parts,
        previous_contract: Option<Oid>,
    ) -> Result<Self> {
        let file_entry = (FileMode::File, repo.write_blob(toml::to_string(parts)?.as_bytes())?);
        let tree =
            repo.edit_tree(repo.get_empty_tree_id(), [(PARTS_FILE.into(), Some(file_entry))])?;
        let contract = match previous_contract {
            Some(commit) if repo.peel_to_tree(commit)? == tree => commit,
            _ => {
                let part_contracts = parts.entries.iter().map(|part| part.contract);
                let parents = previous_contract.into_iter().chain(part_contracts).collect();
                let message = format!("List the parts of {branch}");
                repo.write_commit(&NewCommit {
                    tree,
                    parents,
                    message,
                    author: None,
                    is_public: false,
                })?
            }
        };
        Ok(Self { branch: branch.clone(), head, contract })
    }

    /// Returns the refspecs of the branch and the contract ref, for `git push --atomic`.
    pub fn to_refspecs(&self) -> [String; 2] {
        let Self { branch, head, contract } = self;
        [
            format!("{head}:{}", branch.to_ref()),
            format!("{contract}:{}", branch.to_remote_contract_ref()),
        ]
    }
}
