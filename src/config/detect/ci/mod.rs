//! Extracts gate candidates from the CI configuration. Only recognized commands are taken, so that
//! uploads, system installs and deployments never become gates.

mod expression;
mod github;
mod gitlab;
mod local_command;

use std::collections::HashMap;

use self::local_command::{
    INHERITED_VARIABLES, Variables, expand_variables, format_local_command, is_unresolved,
};
use super::analysis::analyze_command;
use super::arguments::widen_command;
use super::effects::Effects;
use super::files::{Repository, is_auxiliary_name, is_listed};
use super::invocation::Invocation;
use super::kind::{GateKind, split_name};
use super::statement::{
    WorkingDirectory, is_variable_name, parse_assignment, split_statements, unquote_word,
};
use super::yaml::Node;

pub(super) const MAX_WORKFLOWS: usize = 100;
const MAX_JOBS: usize = 1000;
const MAX_STEPS: usize = 10_000;

/// The words in the name of a workflow, job, task or directory that mark it as something other
/// than the project's ordinary checks.
const SPECIAL_PURPOSE_WORDS: &str = "release* publish* deploy* docs doc documentation website pages bench* perf \
    performance fuzz* nightly canary codeql label* stale autofix msrv minimal minver* lowest miri sanitiz* asan \
    tsan loom valgrind wasm* wasi cross android ios tvos watchos visionos catalyst windows win macos freebsd downstream ecosystem example examples \
    sample samples demo playground fixtures size mutation* infection visual storybook graal* watch fix update upload";

/// One job with one matrix combination.
struct Job {
    workflow: String,
    name: String,
    is_linux: bool,
    has_services: bool,
    variables: Vec<(String, String)>,
    steps: Vec<Step>,
}

struct Step {
    directory: String,
    script: String,
    variables: Vec<(String, String)>,
}

/// The recognized commands of one job.
pub(super) struct CiJob {
    pub workflow: String,
    /// Lowest for the job that is most likely to run the main tests in the ordinary way.
    pub rank: usize,
    pub commands: Vec<CiCommand>,
    /// The directory and the words of each command that installs Python packages or copies a file.
    pub preparations: Vec<(String, Vec<String>)>,
}

pub(super) struct CiCommand {
    pub kind: GateKind,
    pub directory: String,
    pub command: String,
    pub effects: Effects,
}

impl CiCommand {
    /// Returns true if the command's own arguments may omit tests. A task that is called without
    /// arguments does not count, because the gate's name says which tests it runs.
    pub fn is_partial(&self) -> bool {
        let Effects { runs_whole_suite, has_unknown_argument, omits_tests, task_name, .. } =
            &self.effects;
        self.kind.is_test()
            && !runs_whole_suite
            && (*has_unknown_argument || *omits_tests || task_name.is_none())
    }

    /// Returns the command without the arguments that may omit tests, if its runner allows that.
    pub fn widen(&self, repository: &Repository) -> Option<Self> {
        let command = widen_command(&self.command, INHERITED_VARIABLES)?;
        let effects = analyze_command(repository, &self.directory, &command);
        let directory = self.directory.clone();
        effects.runs_whole_suite.then_some(Self { kind: self.kind, directory, command, effects })
    }
}

/// Returns the jobs that have recognized commands, in the order of the configuration.
pub(super) fn read_ci_jobs(repository: &Repository) -> Vec<CiJob> {
    let mut jobs = github::read_jobs(repository);
    jobs.extend(gitlab::read_jobs(repository));
    let mut cache = HashMap::new();
    let jobs = jobs.iter().map(|job| recognize_commands(repository, job, &mut cache));
    jobs.filter(|job| !job.commands.is_empty()).collect()
}

/// Returns true if `name` contains a special-purpose word. In `build-test-deploy.yml` the jobs
/// decide, so a name that combines such a word with ordinary checks does not count.
fn is_special_purpose(name: &str) -> bool {
    let words = split_name(name);
    let has_word = |patterns| words.iter().any(|word| is_listed(patterns, word));
    has_word(SPECIAL_PURPOSE_WORDS)
        && !(has_word("release publish deploy") && has_word("test tests ci"))
}

fn list_variables(map: &Node) -> Vec<(String, String)> {
    let entries = map.as_entries().iter().filter(|(name, _)| is_variable_name(name));
    entries.map(|(name, value)| (name.to_string(), value.as_text().to_owned())).collect()
}

fn rank_job(job: &Job) -> usize {
    let words = split_name(
        &format!("{} {}", job.workflow, job.name)
            .to_lowercase()
            .replace("continuous-integration", "ci")
            .replace("continuous_integration", "ci"),
    );
    let has_word = |patterns| words.iter().any(|word| is_listed(patterns, word));
    let is_variant = has_word(
        "integration e2e compat* old* legacy min beta next bun deno browser* smoke native \
        alpine musl arm* 32* i386 race feature* no without optional extra* plugin* adapter* types typescript dist package",
    );
    8 * usize::from(is_variant)
        + 4 * usize::from(!job.is_linux)
        + 2 * usize::from(job.has_services || has_word("cov* sonar*"))
        + usize::from(!has_word("test tests unit ci"))
}

fn recognize_commands(
    repository: &Repository,
    job: &Job,
    cache: &mut HashMap<(String, String), Effects>,
) -> CiJob {
    let mut ci_job = CiJob {
        workflow: job.workflow.clone(),
        rank: rank_job(job),
        commands: Vec::new(),
        preparations: Vec::new(),
    };
    let job_variables = Variables::from_iter(job.variables.iter().cloned());
    for step in &job.steps {
        let mut step_variables = Variables::from_iter(step.variables.iter().cloned());
        let all_variables =
            job_variables.clone().into_iter().chain(step_variables.clone()).collect();
        let mut working_directory = WorkingDirectory::new(&step.directory);
        for statement in split_statements(&expand_variables(&step.script, &all_variables)) {
            if working_directory.apply_statement(&statement) || !statement.is_unconditional {
                continue;
            }
            if statement.words[0] == "export" {
                let assignments = statement.words.iter().filter_map(|word| parse_assignment(word));
                step_variables.extend(
                    assignments.map(|(name, value)| (name.to_owned(), unquote_word(value))),
                );
                continue;
            }
            let Some(directory) = working_directory.current.clone() else { continue };
            let Some(invocation) = Invocation::parse(&statement.words) else { continue };
            // A project under `tests/` usually consumes an artifact that only CI builds.
            if is_special_purpose(&directory)
                || directory.split('/').any(is_auxiliary_name)
                || repository.list_directory(&directory).is_empty()
            {
                continue;
            }
            if invocation.matches_any("pip install,uv pip install,uv sync,poetry install,cp") {
                if !statement.words.iter().any(|word| is_unresolved(word)) {
                    ci_job
                        .preparations
                        .push((directory, statement.words[invocation.index..].to_vec()));
                }
                continue;
            }
            // Composer installs PHPUnit under `vendor/`, so one on `PATH` was installed by CI.
            let is_global_tool = invocation.path == "phpunit" && invocation.wrappers.is_empty();
            // The build directory of `ctest` comes from steps that are specific to the runner.
            let is_local = !invocation.path.starts_with(['/', '~'])
                && invocation.program != "ctest"
                && !is_global_tool;
            let Some(command) =
                format_local_command(&statement.words, &job_variables, &step_variables)
                    .filter(|_| is_local)
            else {
                continue;
            };
            let effects = cache
                .entry((directory.clone(), command.clone()))
                .or_insert_with(|| analyze_command(repository, &directory, &command));
            let is_usable = effects.hazard.is_none()
                && !effects.needs_extra_tool
                && !is_special_purpose(&invocation.path)
                && !["GOOS=", "GOARCH="].iter().any(|variable| command.contains(variable))
                && !effects.task_name.as_deref().is_some_and(is_special_purpose)
                && !effects
                    .scopes
                    .iter()
                    .any(|(path, _)| effects.task_name.is_none() && is_special_purpose(path))
                && !invocation.matches_any("cargo --target|--target=*|-Z*");
            if let Some(kind) = effects.get_kind().filter(|_| is_usable) {
                ci_job.commands.push(CiCommand {
                    kind,
                    directory,
                    command,
                    effects: effects.clone(),
                });
            }
        }
    }
    ci_job
}
