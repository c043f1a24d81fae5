//! Implements the MCP tools of a session. No tool updates a branch or stores a strand's gate record:
//! the turn is evaluated after it ends.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

use super::server::SessionServer;
use crate::engine::Engine;
use crate::engine::strand::scope::{extend_scope, remove_unclaimed_overreaches};
use crate::git::NewCommit;
use crate::model::contract::rules;
use crate::model::contract::standing::StandingContract;
use crate::model::contract::violation::ViolationKind;
use crate::model::event::EventLevel;
use crate::model::memory::note;
use crate::model::path::RepoPath;
use crate::model::run::approval::{ApprovalSubject, Decision, ScopeRequest};
use crate::model::session::protocol::McpToolCall;
use crate::model::strand::Strand;
use crate::model::strand::gate_record::list_required_gates;
use crate::prompt::{self, instructions};
use crate::query::contract::load_standing_contracts;
use crate::query::contract_check::{
    CheckScope, CommitRange, ContractCheck, check_contract, open_worktree, resolve_head,
};
use crate::query::guard::load_effective_rules;
use crate::query::lessons::recall_lessons;
use crate::query::run_state::load_run_state;
use crate::query::strands::load_active_strands;
use crate::sys::fs::log::redact;
use crate::text;

const MAX_LISTED_VIOLATIONS: usize = 30;
const MAX_REQUESTED_PATHS: usize = 20;
const MAX_TEXT_BYTES: usize = 4000;
/// The limit over a strand's lifetime, so that two agents cannot message each other forever.
const MAX_PEER_MESSAGES: usize = 20;

pub(super) fn call_tool(
    engine: &Engine,
    server: &SessionServer,
    tool: McpToolCall,
) -> Result<String> {
    match tool {
        McpToolCall::ReadContract {} => {
            let effective_rules =
                load_effective_rules(&engine.workspace, server.require_strand()?)?;
            Ok(prompt::render_contract(
                &effective_rules.contract,
                effective_rules.target.policy(),
                &effective_rules.owners,
            ))
        }
        McpToolCall::RunGates {} => {
            run_gates_on_worktree(engine, server.require_writable_strand()?)
        }
        McpToolCall::RequestScope { paths, reason, remove_tests } => {
            server.count_submission()?;
            request_scope(
                engine,
                server.require_writable_strand()?,
                &paths,
                validate_and_redact(&reason)?,
                remove_tests,
            )
        }
        McpToolCall::MessagePeer { strand, text } => {
            server.count_submission()?;
            send_peer_message(
                engine,
                server.require_writable_strand()?,
                &strand,
                &validate_and_redact(&text)?,
            )
        }
        McpToolCall::Note { text } => {
            server.count_submission()?;
            let name = server.session_guard.strand.as_ref().map(|strand| &strand.name);
            engine.store().add_note(
                note::NoteKind::Idea,
                &validate_and_redact(&text)?,
                name,
                engine.run_id,
            )?;
            Ok("Noted. Go on with your task.".to_owned())
        }
        McpToolCall::Recall { question } => {
            let lessons = recall_lessons(
                &engine.workspace,
                server.policy_commit,
                &validate_and_redact(&question)?,
            )?;
            Ok(if lessons.is_empty() {
                "No lesson matches.".into()
            } else {
                prompt::fence_data(&lessons)
            })
        }
    }
}

/// Checks the contract and runs the gates on a snapshot of the worktree, as an unreferenced commit.
/// Gate results are cached by tree, so the evaluation after the turn reuses them.
fn run_gates_on_worktree(engine: &Engine, strand: &Strand) -> Result<String> {
    let tip = engine.workspace.load_target(&strand.target)?.tip;
    let head = resolve_head(&engine.workspace, strand)?;
    let base = CommitRange::from_strand(engine.repo(), strand, tip, head)?.base;
    let tree = open_worktree(&engine.workspace, strand)?.write_snapshot(engine.repo())?;
    ensure!(
        tree != engine.repo().peel_to_tree(base)?,
        "nothing has changed, so there is nothing to check"
    );
    let commit = engine.repo().write_commit(&NewCommit {
        tree,
        parents: vec![base],
        message: format!("The work of {} so far\n", strand.name),
        author: None,
        is_public: false,
    })?;
    let ContractCheck { target, contract, result: mut check_result, .. } = check_contract(
        &engine.workspace,
        &load_active_strands(&engine.workspace)?,
        strand,
        CheckScope::Commit(commit),
    )?;
    // The evaluation after the turn adds these paths to the contract, if they are still changed.
    remove_unclaimed_overreaches(engine, strand, &mut check_result.violations)?;
    if !check_result.violations.is_empty() {
        let listed_violations = check_result.violations.iter().take(MAX_LISTED_VIOLATIONS);
        let lines: String = listed_violations
            .map(|violation| format!("\n{}: you {}", violation.kind, violation.message))
            .collect();
        return Ok(format!("Red. The contract is broken, so no gate ran.{lines}"));
    }
    target.policy().require_gates()?;
    let gates = list_required_gates(target.policy(), &contract);
    let report = engine.with_gate_runner(&target, Some(&strand.name), |runner| {
        runner.run_against_base(commit, base, &gates)
    })?;
    Ok(match report.find_failure() {
        Some(failed_gate) => {
            format!(
                "Red. Your work {}:\n{}",
                failed_gate.describe_failure(),
                prompt::fence_data(&failed_gate.excerpt)
            )
        }
        None => "Green. The contract holds and every gate passes.".to_owned(),
    })
}

/// Adds the unclaimed items of `paths` to the contract of `strand`, and creates an approval request
/// for the others.
fn request_scope(
    engine: &Engine,
    strand: &Strand,
    paths: &[String],
    reason: String,
    remove_tests: bool,
) -> Result<String> {
    ensure!(
        (1..=MAX_REQUESTED_PATHS).contains(&paths.len()),
        "`paths` must list 1 to {MAX_REQUESTED_PATHS} files"
    );
    let paths: Vec<_> =
        paths.iter().map(|path| parse_requested_path(strand, path)).collect::<Result<_>>()?;
    let is_extended = extend_scope(engine, strand, &paths)?;
    let effective_rules = load_effective_rules(&engine.workspace, strand)?;
    let rules = effective_rules.to_rules();
    let mut scope = ScopeRequest { reason, is_from_tool: true, ..ScopeRequest::default() };
    let standing_contracts =
        load_standing_contracts(&engine.workspace, &effective_rules.target, strand)?;
    for path in paths {
        for StandingContract { file, contract, .. } in &standing_contracts {
            let standing_rules = rules::Rules::new(contract, effective_rules.target.policy(), &[]);
            let decision =
                standing_rules.with_protections(&effective_rules.protections).decide_path(&path);
            ensure!(
                decision.is_allowed(),
                "{path} is {decision} ({file}), and cannot be requested"
            );
        }
        let decision = rules.decide_path(&path);
        let is_never_allowed =
            matches!(decision, rules::PathDecision::Policy | rules::PathDecision::Forbidden(_));
        ensure!(!is_never_allowed, "{path} is {decision}, and cannot be requested");
        if remove_tests {
            scope.remove_tests.push(path.clone());
        }
        match decision.to_violation_kind() {
            Some(ViolationKind::Protected) => scope.grant.push(path),
            Some(_) => scope.allow.push(path),
            None => {}
        }
    }
    if scope.list_paths().next().is_none() {
        let reply = if is_extended {
            "Your contract now allows those files. Go on with your task."
        } else {
            "Your contract allows those files already."
        };
        return Ok(reply.to_owned());
    }
    let approvals = match strand.run {
        Some(run_id) => engine.store().list_run_approvals(run_id)?,
        None => Vec::new(),
    };
    for approval in approvals.iter().filter(|approval| approval.strand == Some(strand.id)) {
        let ApprovalSubject::Scope(previous_scope) = &approval.subject else { continue };
        let repeated_path = scope
            .list_paths()
            .find(|path| previous_scope.list_paths().any(|previous_path| previous_path == *path));
        let Some(path) = repeated_path else { continue };
        ensure!(approval.decision != Decision::Pending, "you have already requested {path}");
        ensure!(approval.decision != Decision::Denied, "the user denied your request for {path}");
    }
    let subject = ApprovalSubject::Scope(scope);
    engine.store().add_pending_approval(strand.run, Some(strand.id), &subject)?;
    engine.emit(Some(&strand.name), EventLevel::Attention, subject.to_string());
    Ok("The user has been asked, and the answer will come as a message. Leave those files \
            alone until then. Do what you can without them, and end your turn rather than wait."
        .to_owned())
}

fn send_peer_message(
    engine: &Engine,
    sender: &Strand,
    name: &str,
    message: &str,
) -> Result<String> {
    let tasks = sender
        .run
        .map(|run| load_run_state(&engine.workspace, run))
        .transpose()?
        .map(|run_state| run_state.tasks);
    let active_tasks = tasks.iter().flatten().filter(|task| {
        // A message would give a finished task another turn, which only the user may do.
        task.strand.id != sender.id
            && task.strand.is_live()
            && task.strand.suspension.is_none()
            && task.reviews.is_none()
            && !task.is_command()
    });
    let peers: Vec<_> = active_tasks.map(|task| &task.strand).collect();
    let Some(peer) = peers.iter().find(|peer| peer.name.as_str() == name) else {
        let names = text::format_list(peers.iter().map(|peer| &peer.name));
        let names = if names.is_empty() { "none" } else { &names };
        anyhow::bail!("no active peer has that name. Active peers: {names}");
    };
    let message_count = engine.store().count_messages(peer.id)?;
    ensure!(
        message_count < MAX_PEER_MESSAGES,
        "{name} has received {message_count} messages, and accepts no more from peers"
    );
    engine
        .store()
        .add_message(peer.id, &instructions::render_peer_message(sender.name.as_str(), message))?;
    let event_text = format!("told {name}: {}", text::truncate_to_line(message, 200));
    engine.emit(Some(&sender.name), EventLevel::Step, event_text);
    Ok(format!("{name} will get the message."))
}

fn validate_and_redact(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "the text is empty");
    ensure!(text.len() <= MAX_TEXT_BYTES, "the text is over {MAX_TEXT_BYTES} bytes");
    Ok(redact(text))
}

/// Parses `requested_path` as one file in the worktree of `strand`. Rejects globs, directories and
/// `..`, so that an approval covers only the file that the user sees.
fn parse_requested_path(strand: &Strand, requested_path: &str) -> Result<RepoPath> {
    let path = Path::new(requested_path);
    let components = path.strip_prefix(&strand.path).unwrap_or(path).components();
    let path: PathBuf = components.filter(|component| *component != Component::CurDir).collect();
    let is_normalized =
        path.components().all(|component| matches!(component, Component::Normal(_)));
    let is_file = !requested_path.contains('*')
        && requested_path.len() <= 500
        && !strand.path.join(&path).is_dir();
    let display_path = text::truncate_to_line(requested_path, 100);
    ensure!(
        is_normalized && is_file,
        "{display_path} is not one file, relative to the repository root"
    );
    Ok(RepoPath::new(path.as_os_str().as_encoded_bytes()))
}
