//! The rule that applies to a path, and its description for users and agents.

use std::fmt;

use crate::model::contract::pattern::Pattern;
use crate::model::contract::protection::{Protection, ProtectionReason};
use crate::model::contract::violation::{Violation, ViolationHints, ViolationKind};
use crate::model::path::RepoPath;
use crate::model::strand::name::StrandName;
use crate::text;

/// The rule that applies to a path. It is displayed as a phrase that follows the path: `outside
/// docs/**`, `allowed by src/**`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PathDecision<'a> {
    /// In `.team`, which no contract can allow.
    Policy,
    Forbidden(&'a Pattern),
    Granted(&'a Pattern),
    /// Matched by the policy's `protected` list.
    Protected(&'a Pattern),
    /// Protected in every repository.
    Builtin {
        entry: &'static str,
        category: &'static str,
    },
    /// Protected because of how this repository uses the path.
    Derived(Protection),
    Allowed(&'a Pattern),
    Shared(&'a Pattern),
    /// Listed in the contract's `extended`, and not owned by another strand.
    Extended,
    /// Allowed as the lockfile of this manifest.
    Lockfile(RepoPath),
    /// Allowed because the contract has no `allow` list and no other rule applies.
    Open,
    Collision {
        owner: &'a StrandName,
        pattern: &'a Pattern,
    },
    /// Outside this `allow` list.
    Overreach(&'a [Pattern]),
}

impl PathDecision<'_> {
    pub fn is_allowed(&self) -> bool {
        self.to_violation_kind().is_none()
    }

    /// Returns the kind of violation that changing the path would be, or `None` if it is allowed.
    pub fn to_violation_kind(&self) -> Option<ViolationKind> {
        match self {
            Self::Granted(_) | Self::Allowed(_) | Self::Shared(_) => None,
            Self::Extended | Self::Lockfile(_) | Self::Open => None,
            Self::Forbidden(_) => Some(ViolationKind::Forbidden),
            Self::Policy | Self::Protected(_) => Some(ViolationKind::Protected),
            Self::Builtin { .. } | Self::Derived(_) => Some(ViolationKind::Protected),
            Self::Collision { .. } => Some(ViolationKind::Collision),
            Self::Overreach(_) => Some(ViolationKind::Overreach),
        }
    }

    /// Returns the pattern or path of the rule.
    pub fn format_rule(&self) -> String {
        match self {
            Self::Policy => ".team/**".into(),
            Self::Forbidden(pattern)
            | Self::Granted(pattern)
            | Self::Protected(pattern)
            | Self::Allowed(pattern)
            | Self::Shared(pattern)
            | Self::Collision { pattern, .. } => pattern.to_string(),
            Self::Builtin { entry, .. } => (*entry).into(),
            Self::Derived(Protection { path, .. }) | Self::Lockfile(path) => path.to_string(),
            Self::Extended => "extended".into(),
            Self::Open => "open".into(),
            Self::Overreach(allow_patterns) => text::format_list(*allow_patterns),
        }
    }

    /// Returns the violation for `strand` applying `verb` (`changed`, `deleted`) to `path`, or
    /// `None` if that is allowed.
    pub fn to_violation(
        &self,
        verb: &str,
        path: &RepoPath,
        strand: Option<&StrandName>,
    ) -> Option<Violation> {
        let kind = self.to_violation_kind()?;
        let hints = ViolationHints(strand);
        let format_hint = |key| {
            format!(
                "{}, or {}",
                hints.format_trim_hint(),
                hints.format_amend_hint(key, &Pattern::escape_literal(path))
            )
        };
        let hint = match self {
            Self::Policy => {
                format!("{}; policy changes on the target itself", hints.format_trim_hint())
            }
            Self::Forbidden(_) => hints.format_trim_hint(),
            Self::Collision { .. } => format_hint("shared"),
            Self::Overreach(_) => format_hint("allow"),
            _ => format_hint("grant"),
        };
        let message = format!("{verb} {path}, {self}");
        Some(Violation {
            kind,
            path: path.clone(),
            line: None,
            rule: self.format_rule(),
            message,
            hint,
            is_standing: false,
        })
    }
}

impl fmt::Display for PathDecision<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy => write!(formatter, "protected as policy, which no contract can allow"),
            Self::Forbidden(pattern) => write!(formatter, "forbidden by {pattern}"),
            Self::Granted(pattern) => write!(formatter, "granted by {pattern}"),
            Self::Protected(pattern) => write!(formatter, "protected by {pattern}"),
            Self::Builtin { category, .. } => write!(formatter, "protected as {category}"),
            Self::Derived(Protection { reason, .. }) => match reason {
                ProtectionReason::GateScript | ProtectionReason::TaskKeys(_) => {
                    write!(formatter, "protected because a gate executes it")
                }
                ProtectionReason::GitHook => write!(formatter, "protected as git hooks"),
                ProtectionReason::GitScript => {
                    write!(formatter, "protected because a git hook, filter or driver executes it")
                }
                ProtectionReason::SymlinkTarget(symlink)
                | ProtectionReason::SettingsSymlinkTarget(symlink) => {
                    write!(formatter, "protected as the target of the symlink {symlink}")
                }
            },
            Self::Allowed(pattern) => write!(formatter, "allowed by {pattern}"),
            Self::Shared(pattern) => write!(formatter, "shared by {pattern}"),
            Self::Extended => write!(formatter, "allowed because its builder needed it"),
            Self::Lockfile(manifest) => write!(formatter, "allowed as the lockfile of {manifest}"),
            Self::Open => write!(formatter, "allowed because the contract is open"),
            Self::Collision { owner, pattern } => write!(formatter, "owned by {owner} ({pattern})"),
            Self::Overreach([]) => write!(formatter, "outside a contract that owns nothing"),
            Self::Overreach(allow_patterns) => {
                write!(formatter, "outside {}", text::format_list(*allow_patterns))
            }
        }
    }
}
