//! Reads refs by full name, reads and sets HEAD, and resolves user-supplied revisions.

use std::path::Path;

use anyhow::{Context, Result, bail};
use gix::objs::{FindExt, Kind, TagRefIter};
use gix::refs::transaction::{PreviousValue, RefEdit};
use gix::refs::{FullName, Target};
use gix::revision::spec::parse::{Options, RefsHint};

use super::Repo;
use super::objects::{from_gix_id, to_gix_id};
use crate::git::binary;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::model::strand::name::Branch;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Head {
    Branch(Branch),
    /// A branch that has no commits yet.
    Unborn(Branch),
    Detached(Oid),
}

impl Repo {
    /// Returns HEAD of the current worktree.
    pub fn read_head(&self) -> Result<Head> {
        self.read_head_in(&self.layout.git_dir)
    }

    /// Returns the commit that `head` resolves to, or `None` if its branch does not exist.
    pub fn resolve_head(&self, head: &Head) -> Result<Option<Oid>> {
        match head {
            Head::Branch(branch) | Head::Unborn(branch) => self.find_branch_tip(branch),
            Head::Detached(commit) => Ok(Some(*commit)),
        }
    }

    pub fn find_branch_tip(&self, branch: &Branch) -> Result<Option<Oid>> {
        self.find_ref(&branch.to_ref())
    }

    /// Returns the target of the ref named exactly `ref_name`. Tags are not peeled.
    pub fn find_ref(&self, ref_name: &str) -> Result<Option<Oid>> {
        if FullName::try_from(ref_name).is_err() {
            return Ok(None);
        }
        if self.layout.refs_require_git_binary {
            let references = self.list_refs_with_git_binary(ref_name)?;
            return Ok(references.into_iter().find(|(name, _)| name == ref_name).map(|(_, id)| id));
        }
        // gix also searches under prefixes such as `refs/tags/`, so the name is compared.
        match self
            .gix_repo
            .refs
            .try_find(ref_name)?
            .filter(|reference| reference.name.as_bstr() == ref_name)
        {
            Some(reference) => self.resolve_target(reference.target),
            None => Ok(None),
        }
    }

    /// Returns all refs whose name starts with `prefix`, sorted by name.
    pub fn list_refs(&self, prefix: &str) -> Result<Vec<(String, Oid)>> {
        let directory = prefix.rsplit_once('/').map_or("refs", |(directory, _)| directory);
        let mut references = Vec::new();
        if self.layout.refs_require_git_binary {
            references = self.list_refs_with_git_binary(directory)?;
        } else {
            for reference in
                self.gix_repo.references()?.prefixed(format!("{directory}/").as_str())?
            {
                let reference = reference?.detach();
                let id = self.resolve_target(reference.target)?;
                references.extend(id.map(|id| (reference.name.to_string(), id)));
            }
        }
        references.retain(|(name, _)| name.starts_with(prefix));
        references.sort();
        Ok(references)
    }

    fn resolve_target(&self, mut target: Target) -> Result<Option<Oid>> {
        const MAX_SYMREF_DEPTH: usize = 5;
        for _ in 0..MAX_SYMREF_DEPTH {
            target = match target {
                Target::Object(id) => return Ok(Some(from_gix_id(id))),
                Target::Symbolic(name) => match self.gix_repo.refs.try_find(name.as_ref())? {
                    Some(reference) if reference.name == name => reference.target,
                    _ => return Ok(None),
                },
            };
        }
        bail!("symbolic refs nest more than {MAX_SYMREF_DEPTH} deep")
    }

    fn list_refs_with_git_binary(&self, pattern: &str) -> Result<Vec<(String, Oid)>> {
        let command = self
            .binary
            .build_command()?
            .args(["for-each-ref", "--format=%(refname) %(objectname)"]);
        let stdout = binary::run_git(command.args(["--", pattern]))?;
        let pairs = stdout.lines().filter_map(|line| line.split_once(' '));
        pairs.map(|(name, id)| Ok((name.to_owned(), id.parse()?))).collect()
    }

    /// Resolves `revision` to a commit. Unlike git, fails if the name matches more than one ref.
    pub fn resolve_revision(&self, revision: &str) -> Result<Oid> {
        let object_id = match revision.parse::<Oid>() {
            Ok(id) => self.has_object(id).then_some(id),
            Err(_) => self.parse_revision(revision)?,
        };
        let commit = object_id.map(|id| self.peel_to_commit(id)).transpose()?.flatten();
        commit.ok_or_else(|| {
            CommandError::fatal(
                ErrorCode::UnknownRevision,
                format!("{revision:?} does not name one commit here"),
            )
            .with_hint("list the branches with: git branch --all")
            .into()
        })
    }

    /// Fails if the short `name` matches more than one ref.
    fn reject_ambiguous_name(&self, name: &str) -> Result<()> {
        if name == "HEAD" || name.starts_with("refs/") {
            return Ok(());
        }
        let prefixes = ["refs", "refs/heads", "refs/tags", "refs/remotes"];
        let candidates = prefixes.map(|prefix| format!("{prefix}/{name}"));
        let mut names = Vec::new();
        for ref_name in candidates.into_iter().chain([format!("refs/remotes/{name}/HEAD")]) {
            names.extend(self.find_ref(&ref_name)?.map(|_| ref_name));
        }
        if let [first_name, _, ..] = names.as_slice() {
            let message = format!("{name:?} is ambiguous: it matches {}", names.join(" and "));
            let hint = format!("give the full name, such as {first_name}");
            bail!(CommandError::fatal(ErrorCode::AmbiguousRevision, message).with_hint(hint));
        }
        Ok(())
    }

    fn parse_revision(&self, revision: &str) -> Result<Option<Oid>> {
        let name = revision.split(['~', '^', ':']).next().unwrap_or(revision);
        let name = name.split("@{").next().unwrap_or(name);
        self.reject_ambiguous_name(name)?;
        // gix would resolve a nonexistent full ref name to a tag with that name.
        if revision.starts_with("refs/") && FullName::try_from(revision).is_ok() {
            return self.find_ref(revision);
        }
        if self.layout.refs_require_git_binary || self.is_opened_from_common_dir() {
            let command = self.binary.build_command_in(&self.layout.git_dir)?;
            let command =
                command.args(["rev-parse", "--verify", "--quiet", "--end-of-options", revision]);
            return Ok(binary::query_git(command)?.and_then(|id| id.parse().ok()));
        }
        let options = Options { refs_hint: RefsHint::Fail, object_kind_hint: None };
        let parse_result = gix::revision::Spec::from_bstr(revision, &self.gix_repo, options);
        Ok(parse_result.ok().and_then(|spec| spec.single()).map(from_gix_id))
    }

    fn peel_to_commit(&self, id: Oid) -> Result<Option<Oid>> {
        let mut id = to_gix_id(id);
        let mut buffer = Vec::new();
        loop {
            let object = self.objects.find(&id, &mut buffer)?;
            match object.kind {
                Kind::Commit => return Ok(Some(from_gix_id(id))),
                Kind::Tag => id = TagRefIter::from_bytes(object.data, id.kind()).target_id()?,
                Kind::Tree | Kind::Blob => return Ok(None),
            }
        }
    }

    /// Returns the ref name by which any worktree can address the HEAD in `git_dir`.
    fn format_head_ref(&self, git_dir: &Path) -> Result<FullName> {
        let name = match git_dir.file_name().filter(|_| git_dir != self.common_dir()) {
            Some(id) => format!("worktrees/{}/HEAD", id.display()),
            None => "main-worktree/HEAD".to_owned(),
        };
        Ok(name.try_into()?)
    }

    pub(in crate::git) fn read_head_in(&self, git_dir: &Path) -> Result<Head> {
        let text = if self.layout.refs_require_git_binary {
            let command = self.binary.build_command_in(git_dir)?;
            match binary::query_git(command.clone().args(["symbolic-ref", "--quiet", "HEAD"]))? {
                Some(branch) => branch,
                None => binary::run_git(command.args(["rev-parse", "--verify", "HEAD"]))?,
            }
        } else {
            let head_path = git_dir.join("HEAD");
            std::fs::read_to_string(&head_path)
                .with_context(|| format!("cannot read {}", head_path.display()))?
        };
        let text = text.trim_start_matches("ref:").trim();
        Ok(match Branch::from_ref(text) {
            Some(branch) if self.find_branch_tip(&branch)?.is_some() => Head::Branch(branch),
            Some(branch) => Head::Unborn(branch),
            None => Head::Detached(text.parse().context("HEAD is neither a branch nor a commit")?),
        })
    }

    pub(in crate::git) fn set_head_in(&self, git_dir: &Path, head: &Head) -> Result<()> {
        self.persist_objects()?;

        let target = match head {
            Head::Branch(branch) | Head::Unborn(branch) => {
                Target::Symbolic(branch.to_ref().as_str().try_into()?)
            }
            Head::Detached(commit) => Target::Object(to_gix_id(self.read_commit(*commit)?.id)),
        };
        if self.layout.refs_require_git_binary {
            let command = self.binary.build_command_in(git_dir)?;
            binary::run_git(match target {
                Target::Symbolic(branch) => {
                    command.args(["symbolic-ref", "HEAD", &branch.to_string()])
                }
                Target::Object(id) => {
                    command.args(["update-ref", "--no-deref", "HEAD", &id.to_string()])
                }
            })?;
        } else {
            let edit = RefEdit::update(
                self.format_head_ref(git_dir)?,
                target,
                PreviousValue::Any,
                "git team",
            );
            self.run_ref_transaction(vec![edit], || Ok(true))?;
        }
        Ok(())
    }
}
