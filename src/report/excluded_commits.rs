//! Describes the commits that do not land with a strand because its target dropped them.

use crate::model::strand::Strand;
use crate::model::strand::lineage::ExcludedCommit;
use crate::text;

/// The state of the strand, which determines the command that restores an excluded commit.
#[derive(Debug, Clone, Copy)]
pub enum ExclusionStage {
    /// The branch still contains the commits, so a cherry-pick would be empty.
    BeforeSync,
    AfterSync,
    /// The strand has landed or is removed.
    Closed,
}

/// Returns a message that follows the strand's name, and the command that restores `commits`.
/// Returns `None` if `commits` is empty.
pub fn describe_excluded_commits(
    strand: &Strand,
    commits: &[ExcludedCommit],
    stage: ExclusionStage,
) -> Option<(String, String)> {
    if commits.is_empty() {
        return None;
    }
    let ids: Vec<_> = commits.iter().map(|commit| commit.id.to_short_hex()).collect();
    let descriptions =
        ids.iter().zip(commits).map(|(id, commit)| format!("{id} ({})", commit.subject));
    let message = format!(
        "excludes {} that {} dropped: {}",
        text::format_count(commits.len(), "commit"),
        strand.target,
        text::format_list(descriptions)
    );
    // Without `-x`, a copy with the same parent and timestamp would be the dropped commit itself.
    let arguments = format!("cherry-pick -x {}", ids.join(" "));
    let worktree_command = format!("git -C {} {arguments}", text::quote_path(&strand.path));
    let command = match stage {
        ExclusionStage::BeforeSync => {
            format!("git team sync {} && {worktree_command}", strand.name)
        }
        ExclusionStage::AfterSync => worktree_command,
        ExclusionStage::Closed => format!("git {arguments}"),
    };
    Some((message, command))
}
