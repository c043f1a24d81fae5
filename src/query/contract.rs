//! Reads a contract and its history, and explains which rule applies to a path.

use anyhow::Result;
use serde::Serialize;

use super::strands::{ActiveStrands, CONTRACT_FILE, resolve_contract_tip};
use super::{Target, Workspace};
use crate::audit;
use crate::config;
use crate::git::Repo;
use crate::model::contract::Contract;
use crate::model::contract::rules::{PathDecision, Rules};
use crate::model::contract::standing::StandingContract;
use crate::model::contract::violation::ViolationKind;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::files::FileReader;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::Strand;
use crate::model::strand::name::StrandName;
use crate::text;

/// One commit in the history of a contract. The first commit contains the original contract.
#[derive(Debug, Clone, Serialize)]
pub struct Amendment {
    pub commit: Oid,
    pub author: String,
    /// Seconds since the Unix epoch.
    pub time: i64,
    pub message: String,
    /// The removed lines, prefixed with `-`, and the added lines, prefixed with `+`.
    pub diff: String,
}

/// The rule that determines whether one strand may change one path.
#[derive(Debug, Clone, Serialize)]
pub struct PathExplanation {
    /// The strand, or `None` for a hypothetical new strand with an open contract.
    pub strand: Option<StrandName>,
    pub path: RepoPath,
    #[serde(rename = "allowed")]
    pub is_allowed: bool,
    /// The kind of violation that a change to `path` would cause.
    pub kind: Option<ViolationKind>,
    pub rule: String,
    /// The explanation, worded to be printed after `path`.
    pub reason: String,
    /// True if `path` is allowed, except for the test or lint settings that it contains.
    #[serde(rename = "partly_protected")]
    pub is_partly_protected: bool,
}

/// Reads the contract in `commit`, which is a commit of a contract ref.
pub fn read_contract(repo: &Repo, commit: Oid) -> Result<Contract> {
    let bytes = repo.open_tree(commit)?.read_file(CONTRACT_FILE)?;
    let create_error =
        || CommandError::usage(ErrorCode::BadContract, format!("{commit} has no {CONTRACT_FILE}"));
    config::contract::parse(&String::from_utf8(bytes.ok_or_else(create_error)?)?, CONTRACT_FILE)
}

/// Reads the history of the contract ref at `tip`, oldest first.
pub fn read_amendments(repo: &Repo, tip: Oid) -> Result<Vec<Amendment>> {
    let mut history = Vec::new();
    let mut old_text = String::new();
    for id in repo.list_commits(tip, &[])? {
        let commit = repo.read_commit(id)?;
        let bytes = repo.open_tree(id)?.read_file(CONTRACT_FILE)?.unwrap_or_default();
        let new_text = String::from_utf8_lossy(&bytes).into_owned();
        let text_diff = similar::TextDiff::from_lines(&old_text, &new_text);
        let changed_lines =
            text_diff.iter_all_changes().filter(|line| line.tag() != similar::ChangeTag::Equal);
        let diff = changed_lines.map(|line| format!("{}{}\n", line.tag(), line.value().trim_end()));
        history.push(Amendment {
            commit: id,
            author: commit.author.name,
            time: commit.author.unix_seconds,
            message: text::truncate_to_line(&commit.message, 200),
            diff: diff.collect(),
        });
        old_text = new_text;
    }
    Ok(history)
}

pub fn list_amendments(workspace: &Workspace, name: &StrandName) -> Result<Vec<Amendment>> {
    read_amendments(&workspace.repo, resolve_contract_tip(workspace, name)?)
}

/// Loads the standing contracts that match the local branch or the pushed branch of `strand`.
pub fn load_standing_contracts(
    workspace: &Workspace,
    target: &Target,
    strand: &Strand,
) -> Result<Vec<StandingContract>> {
    let mut contracts =
        config::contract::load_standing_contracts(&workspace.repo.open_tree(target.tip)?)?;
    contracts.retain(|contract| {
        contract.applies_to(&strand.branch) || contract.applies_to(&strand.name.to_branch())
    });
    Ok(contracts)
}

/// Explains whether `strand` may change each of `paths`. If `strand` is `None`, the result is for a
/// new strand on `target`.
pub fn explain_paths(
    workspace: &Workspace,
    active_strands: &ActiveStrands,
    target: &Target,
    strand: Option<&Strand>,
    paths: &[RepoPath],
) -> Result<Vec<PathExplanation>> {
    let mut contract = Contract::default();
    let mut owners = Vec::new();
    let mut standing_contracts = Vec::new();
    if let Some(strand) = strand {
        contract = active_strands.load_contract(workspace, strand)?;
        owners = active_strands.load_path_owners(workspace, strand);
        standing_contracts = load_standing_contracts(workspace, target, strand)?;
    }
    let find_protections =
        |contract| audit::find_protections(&workspace.repo, target.tip, target.policy(), contract);
    let protections = find_protections(&contract)?;
    let strand_rules =
        Rules::new(&contract, target.policy(), &owners).with_protections(&protections);
    let mut standing_rules = Vec::new();
    for StandingContract { file, contract, .. } in &standing_contracts {
        let rules = Rules::new(contract, target.policy(), &[]);
        standing_rules.push((file, rules.with_protections(&find_protections(contract)?)));
    }
    let explain_path = |path: &RepoPath| {
        let mut standing_decisions = standing_rules
            .iter()
            .map(|(file, rules)| (rules.decide_path(path), format!(" ({file})")));
        let strand_decision = strand_rules.decide_path(path);
        let standing_denial = standing_decisions
            .find(|(decision, _)| strand_decision.is_allowed() && !decision.is_allowed());
        let (decision, source) = standing_denial.unwrap_or((strand_decision, String::new()));
        PathExplanation {
            strand: strand.map(|strand| strand.name.clone()),
            path: path.clone(),
            is_allowed: decision.is_allowed(),
            kind: decision.to_violation_kind(),
            rule: decision.format_rule(),
            reason: format!("{decision}{source}"),
            is_partly_protected: decision.is_allowed()
                && !matches!(decision, PathDecision::Granted(_))
                && audit::is_partly_protected(path, &protections),
        }
    };
    Ok(paths.iter().map(explain_path).collect())
}
