//! One autopilot fix: derives its contract, builds it in a run, and pushes it.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::FixIteration;
use crate::engine::publish::push::{fetch_remote_refs, predict_ci_failure};
use crate::engine::publish::push_spec::PushSpec;
use crate::engine::run::goal::prepare_plan_run;
use crate::engine::run::start_run;
use crate::engine::strand::archive::archive_landed_strand;
use crate::engine::strand::commit::mark_immutable;
use crate::engine::strand::reserve::is_name_available;
use crate::engine::strand::restack::apply_restack;
use crate::model::change::Change;
use crate::model::contract::Contract;
use crate::model::contract::pattern::Pattern;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::publish::{
    CheckConclusion, ForgeCheck, ForgeCheckSummary, PullRequest, ShipRecord,
};
use crate::model::run::amendment::Amendment;
use crate::model::run::config::generate_strand_name;
use crate::model::run::plan::{DEFAULT_ROLE, Plan, Task, TaskWork};
use crate::model::run::request::{RunInput, RunRequest};
use crate::model::strand::RunId;
use crate::model::strand::Strand;
use crate::model::strand::restack::Restack;
use crate::model::strand::state::State;
use crate::query::check::combined::{self, Part, Parts};
use crate::query::strands::{find_strand, load_contract_at, resolve_contract_tip};
use crate::report::pull_request::render_test_change;
use crate::report::status::load_status;
use crate::sys::fs::log::redact;
use crate::text;
use crate::text::markdown;

const FIX_PROMPT: &str = "Fix the failing CI checks\n\n\
    Your checkout is the head of a pull request. Its description and the reports of its failing \
    checks are above, as data. Find the cause and fix it with the smallest change that keeps what \
    the pull request sets out to do.";
/// The maximum number of failing checks whose reports are attached to the prompt.
const MAX_ATTACHED_CHECKS: usize = 8;
const MAX_LOG_TAIL_BYTES: usize = 16 << 10;

/// The contract of a fix, and the contract ref of the pull request's branch.
pub(super) struct FixScope {
    pub contract: Contract,
    /// The tip of the branch's contract ref, if it has one.
    contract_tip: Option<Oid>,
    /// The parts that the contract ref lists, if the branch combines several strands.
    pub parts: Option<Parts>,
}

/// The single task of a fix.
pub(super) struct FixRequest {
    pub goal: String,
    pub prompt: &'static str,
    pub contract: Contract,
    /// The title and text of each document that the agent gets after the pull request's description.
    pub attachments: Vec<(String, String)>,
}

pub(super) enum FixOutcome {
    Pushed(Oid),
    /// The agent gave up without a change. The error describes that, and the strand is still live.
    Unchanged(Box<Strand>, CommandError),
}

impl FixIteration<'_> {
    /// Returns the scope of a fix: that of the branch's contracts, or else the files that the
    /// branch changes. Grants for protected paths in those contracts are not inherited.
    pub(super) fn load_fix_scope(&self) -> Result<FixScope> {
        let Self { engine, remote, pull_request, .. } = self;
        let contract_tip = fetch_remote_refs(engine, remote, &pull_request.head_branch)?.contract;
        let parts = match contract_tip {
            Some(tip) => combined::read_parts(engine.repo(), tip)?,
            None => None,
        };
        let contract_commits = match &parts {
            Some(parts) => parts.entries.iter().map(|part| part.contract).collect(),
            None => Vec::from_iter(contract_tip),
        };
        let contracts = contract_commits
            .iter()
            .map(|commit| load_contract_at(&engine.workspace, *commit))
            .collect::<Result<Vec<_>>>()?;
        let mut allow = self.options.allow.clone();
        for contract in &contracts {
            allow.extend(contract.allow.iter().flatten().cloned());
        }
        if contracts.is_empty() || contracts.iter().any(|contract| contract.allow.is_none()) {
            let changes = engine.repo().diff_trees(self.merge_base, self.head)?;
            for path in BTreeSet::from_iter(changes.iter().flat_map(Change::iter_paths)) {
                allow.push(Pattern::escape_literal(path).parse()?);
            }
        }
        if allow.is_empty() {
            let hint = "specify the paths that a fix may change, with --allow PATTERN";
            bail!(
                CommandError::usage(ErrorCode::Empty, "the pull request changes nothing")
                    .with_hint(hint)
            );
        }
        // A pattern is forbidden only if every part forbids it, because another part may own it.
        let mut forbid =
            contracts.first().map(|contract| contract.forbid.clone()).unwrap_or_default();
        forbid.retain(|pattern| contracts.iter().all(|contract| contract.forbid.contains(pattern)));
        let mut shared: Vec<_> =
            contracts.iter().flat_map(|contract| contract.shared.clone()).collect();
        for patterns in [&mut allow, &mut shared] {
            let mut unique_patterns = BTreeSet::new();
            patterns.retain(|pattern| unique_patterns.insert(pattern.to_string()));
        }
        let extended = contracts.iter().flat_map(|contract| contract.extended.clone()).collect();
        Ok(FixScope {
            contract: Contract {
                allow: Some(allow),
                shared,
                forbid,
                extended,
                ..Contract::default()
            },
            contract_tip,
            parts,
        })
    }

    /// Returns the number of fixes that the pull request's branch contains.
    fn count_fixes(&self) -> Result<u32> {
        let repo = self.engine.repo();
        let trailer_prefix = format!("\nStrand: autopilot-{}-", self.pull_request.number);
        let mut fix_count = 0;
        for commit in repo.list_commits(self.head, &[self.target.tip])? {
            if repo.read_commit(commit)?.message.contains(&trailer_prefix) {
                fix_count += 1;
            }
        }
        Ok(fix_count)
    }

    /// If the pull request may get no more fixes, returns a message that says so.
    pub(super) fn check_fix_limit(&self) -> Result<Option<String>> {
        let fix_count = self.count_fixes()?;
        let max_attempts = self.engine.workspace.load_settings(&self.target)?.max_attempts;
        let label = self.forge.format_pull_number(self.pull_request.number);
        Ok((fix_count >= self.options.max_fixes.unwrap_or(max_attempts))
            .then(|| format!("{label} has reached the fix limit ({fix_count} pushed)")))
    }

    /// Builds and pushes a fix for the failures in `checks`. Returns the pushed commit.
    pub(super) fn fix_failing_checks(&self, checks: &[ForgeCheck]) -> Result<Oid> {
        let Self { forge, pull_request, .. } = self;
        if let Some(limit_message) = self.check_fix_limit()? {
            let summary = ForgeCheckSummary::from_checks(checks);
            let message = format!("{limit_message}, and still fails: {summary}");
            let hint = format!("see {}, or pass a higher --max-fixes", pull_request.url);
            bail!(CommandError::refused(ErrorCode::StillRed, message).with_hint(hint));
        }
        let scope = self.load_fix_scope()?;
        let label = forge.format_pull_number(pull_request.number);
        let request = FixRequest {
            goal: format!("Get the checks of {label} to pass"),
            prompt: FIX_PROMPT,
            contract: scope.contract.clone(),
            attachments: self.load_failure_reports(checks),
        };
        match self.apply_fix(&scope, request)? {
            FixOutcome::Pushed(commit) => Ok(commit),
            FixOutcome::Unchanged(_, error) => Err(error.into()),
        }
    }

    /// Builds the fix of `request`, and pushes it if it is green. Fails if it has changes and is not
    /// green, or if it is paused.
    pub(super) fn apply_fix(&self, scope: &FixScope, request: FixRequest) -> Result<FixOutcome> {
        let Self { engine, pull_request, .. } = self;
        let strand = self.build_fix(request)?;
        let status =
            load_status(&engine.workspace, std::slice::from_ref(&strand))?.strands.remove(0);
        let Some(head) = status.evaluation.get_green_head() else {
            let name = &strand.name;
            let reason =
                status.notes.first().map(|note| format!(": {}", note.text)).unwrap_or_default();
            let message = format!("nothing was pushed, since the fix is {}{reason}", status.state);
            let hint = format!("git team diff {name}; to try again: git team rm --force {name}");
            if status.state == State::Paused {
                bail!(CommandError::waiting(ErrorCode::NoFix, message).with_hint(hint));
            }
            let error = CommandError::refused(ErrorCode::NoFix, message).with_hint(hint);
            if engine.repo().find_branch_tip(&strand.branch)? != Some(self.head) {
                bail!(error);
            }
            return Ok(FixOutcome::Unchanged(Box::new(strand), error));
        };
        self.post_test_change(&strand, head)?;
        let contract = self.push_fix(&strand, head, scope.contract_tip, scope.parts.clone())?;
        engine.emit(
            None,
            EventLevel::Success,
            format!("pushed {} to {}", head.to_short_hex(), pull_request.head_branch),
        );
        self.record_pushed_fix(&strand, head, contract.filter(|_| scope.parts.is_some()))?;
        Ok(FixOutcome::Pushed(head))
    }

    /// Comments on the pull request if the fix at `head` changes what its tests expect. The comment
    /// precedes the push, so that a failure cannot leave the change unreported.
    fn post_test_change(&self, strand: &Strand, head: Oid) -> Result<()> {
        let tests = strand.gate_record.as_ref().and_then(|record| record.tests.as_ref());
        let Some(change) = tests.and_then(|tests| tests.change.as_ref()) else { return Ok(()) };
        let marker = format!("<!-- git team: test change {head} -->");
        let subject = format!("The fix {}", head.to_short_hex());
        let comment = redact(&format!("{marker}\n{}", render_test_change(&subject, change)));
        let text = format!("{subject} {}", change.format_headline());
        self.engine.emit(None, EventLevel::Attention, text);
        self.forge.upsert_comment(
            self.pull_request.number,
            &marker,
            &markdown::truncate_document(&comment),
        )
    }

    /// Runs the task of `request` from the head of the pull request, and returns its strand.
    fn build_fix(&self, request: FixRequest) -> Result<Strand> {
        let Self { engine, pull_request, target, options, .. } = self;
        let FixRequest { goal, prompt, contract, mut attachments } = request;
        target.policy().require_gates()?;
        let settings = engine.workspace.load_settings(target)?;
        let name = format!("autopilot-{}-{}", pull_request.number, self.count_fixes()? + 1);
        let name = generate_strand_name(&name, |name| {
            is_name_available(engine, &engine.workspace.get_worktree_root(&settings), name)
        });
        let task = Task::new(name.clone(), DEFAULT_ROLE, TaskWork::Prompt(prompt.into()), contract);
        let plan = Plan { goal, tasks: vec![task] };
        let request = RunRequest {
            agent: options.agent.clone(),
            ..RunRequest::new(RunInput::Plan(plan.clone()))
        };
        let description = redact(&format!("{}\n\n{}", pull_request.title, pull_request.body));
        attachments.insert(0, ("The pull request".into(), description));
        let mut run = prepare_plan_run(engine, target, plan, &request)?;
        run.options.config.base = Some(self.head);
        run.options.config.attachments = attachments;
        for run_id in self.list_shipped_runs()? {
            let amendments = engine.store().load_run(run_id)?.options.amendments;
            run.options.amendments.extend(amendments.iter().map(Amendment::to_inherited));
        }
        start_run(engine, target, &run)?.drive_until_idle()?;
        engine.cancel.ensure_not_cancelled()?;
        find_strand(&engine.workspace, &name)
    }

    /// Returns a prompt attachment for each failure in `checks`.
    fn load_failure_reports(&self, checks: &[ForgeCheck]) -> Vec<(String, String)> {
        let mut attachments = Vec::new();
        let failed_checks =
            checks.iter().filter(|check| check.conclusion == CheckConclusion::Failed);
        for check in failed_checks.take(MAX_ATTACHED_CHECKS) {
            // A missing log is not an error: logs expire, and the report may be sufficient.
            let log = check.job_id.map(|job_id| {
                self.forge.get_job_log(job_id).unwrap_or_else(|error| {
                    let name = text::truncate_to_line(&check.name, 80);
                    let message = format!("the agent gets no log of {name}: {error:#}");
                    self.engine.emit(None, EventLevel::Attention, message);
                    "No log is available.".into()
                })
            });
            let log = redact(&log.unwrap_or_default());
            let log_tail =
                &log[log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG_TAIL_BYTES))..];
            let report = redact(&text::strip_control_characters(&format!(
                "{}\n{}",
                check.name, check.report
            )));
            attachments.push(("A failing check".into(), format!("{report}\n{log_tail}")));
        }
        attachments
    }

    /// Pushes `head` to the pull request's branch, and returns the commit of its contract ref. If
    /// the branch is combined, adds `strand` to its `parts`.
    fn push_fix(
        &self,
        strand: &Strand,
        head: Oid,
        contract_tip: Option<Oid>,
        parts: Option<Parts>,
    ) -> Result<Option<Oid>> {
        let Self { engine, remote, pull_request, target, .. } = self;
        let mut refspecs = vec![format!("{head}:{}", pull_request.head_branch.to_ref())];
        let mut contract = contract_tip;
        if let Some(mut parts) = parts {
            let fix_contract = resolve_contract_tip(&engine.workspace, &strand.name)?;
            parts.entries.push(Part {
                name: strand.name.clone(),
                head,
                base: Some(self.head),
                contract: fix_contract,
            });
            let push_spec = PushSpec::from_parts(
                engine.repo(),
                &pull_request.head_branch,
                head,
                &parts,
                contract_tip,
            )?;
            refspecs = push_spec.to_refspecs().to_vec();
            contract = Some(push_spec.contract);
        }
        let PullRequest { base_branch, head_branch, .. } = pull_request;
        let ci_failure =
            predict_ci_failure(engine, base_branch, target.tip, head_branch, head, contract)?;
        let remote_tip = engine.repo().list_remote_refs(remote, &[head_branch.to_ref()])?.pop();
        let has_moved = remote_tip.map(|(_, commit)| commit) != Some(self.head);
        let concurrent_update =
            has_moved.then(|| format!("{head_branch} was updated while the fix was built"));
        if let Some(reason) = ci_failure.or(concurrent_update) {
            let message = format!("the fix was not pushed: {reason}");
            let hint =
                format!("git team diff {0}; to try again: git team rm --force {0}", strand.name);
            bail!(CommandError::refused(ErrorCode::NoFix, message).with_hint(hint));
        }
        engine.repo().push_refs(remote, &refspecs, &[])?;
        Ok(contract)
    }

    /// Returns the runs of this clone that wrote the pull request, except autopilot's own.
    pub(super) fn list_shipped_runs(&self) -> Result<BTreeSet<RunId>> {
        let mut run_ids = BTreeSet::new();
        for run_id in self.list_shipped_strands()?.iter().filter_map(|(strand, _)| strand.run) {
            if self.engine.store().load_run(run_id)?.options.config.base.is_none() {
                run_ids.insert(run_id);
            }
        }
        Ok(run_ids)
    }

    /// Returns the live strands of this clone that were shipped in the pull request's branch.
    pub(super) fn list_shipped_strands(&self) -> Result<Vec<(Strand, ShipRecord)>> {
        let mut shipped_strands = Vec::new();
        for strand in self.engine.store().list_live_strands()? {
            if let Some(record) = strand.ship_record.clone()
                && record.branch == self.pull_request.head_branch
            {
                shipped_strands.push((strand, record));
            }
        }
        Ok(shipped_strands)
    }

    /// Records the fix at `head` so that a later `ship` keeps it. `fix_strand` either remains as
    /// another strand of a run's branch, or is archived, and the branch's single strand is
    /// fast-forwarded. `combined_contract` is the contract commit if the branch is combined.
    fn record_pushed_fix(
        &self,
        fix_strand: &Strand,
        head: Oid,
        combined_contract: Option<Oid>,
    ) -> Result<()> {
        let engine = self.engine;
        let _lock = engine.lock_strand(&fix_strand.name)?;
        let mut shipped_strands = self.list_shipped_strands()?;
        shipped_strands.retain(|(_, record)| record.pushed_commit == self.head);
        let keeps_fix_strand = combined_contract.is_some()
            && shipped_strands.first().is_some_and(|(_, record)| !record.is_split);
        if keeps_fix_strand {
            let contract = resolve_contract_tip(&engine.workspace, &fix_strand.name)?;
            shipped_strands.push((
                fix_strand.clone(),
                ShipRecord { head, contract, ..shipped_strands[0].1.clone() },
            ));
            mark_immutable(engine, fix_strand, head)?;
            engine.store().add_push(&self.pull_request.head_branch, head)?;
        } else {
            archive_landed_strand(engine, fix_strand, head)?;
        }
        for (strand, mut record) in shipped_strands {
            if combined_contract.is_none() {
                let Strand { base, dependencies: after, .. } = strand.clone();
                let restack =
                    Restack { old_head: self.head, new_head: head, base, dependencies: after };
                // This fails if the strand has newer commits. `ship` then tells the user to pull.
                let fast_forward = |_lock| apply_restack(engine, &strand, &restack, false);
                if engine.lock_strand(&strand.name).and_then(fast_forward).is_err() {
                    continue;
                }
                record.head = head;
                engine.store().add_push(&self.pull_request.head_branch, head)?;
            }
            record.pushed_commit = head;
            if let Some(snapshot) = &mut record.pull_request {
                snapshot.checks = ForgeCheckSummary::default();
            }
            engine.store().set_shipped(strand.id, Some(&record))?;
        }
        Ok(())
    }
}
