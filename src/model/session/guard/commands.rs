//! Classifies the commands that the guard refuses by their effect.

use crate::text;
use crate::text::shell::format_placeholders;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusalCategory {
    Push,
    Deployment,
    DataLoss,
    DiscardedChanges,
    SharedGitState,
    KillByName,
    PrivilegeEscalation,
    UserDecision,
}

impl RefusalCategory {
    pub fn format_refusal(self, command: &[String]) -> String {
        let reason = match self {
            Self::Push => {
                "sends work to the forge, which only the user may do. Leave your edits in the worktree"
            }
            Self::Deployment => {
                "publishes or deploys, which only the user may do. Give them the command in your answer"
            }
            Self::DataLoss => {
                "destroys data that this session does not own. If it is needed, say so in your answer"
            }
            Self::DiscardedChanges => {
                "discards uncommitted work. Revert single files with `git restore PATH` or `rm PATH`"
            }
            Self::SharedGitState => {
                "changes git state that all worktrees share. Edit files and leave them uncommitted: `git team` makes the commits"
            }
            Self::KillByName => {
                "kills processes by name, including other agents'. Use `kill` with the id of one that you started"
            }
            Self::PrivilegeEscalation => {
                "needs root. Say in your answer what must be installed or changed"
            }
            Self::UserDecision => {
                "requires the user's decision. Say what you need, and the user will decide"
            }
        };
        let command = format_placeholders(&command.join(" "));
        format!("`{}` {reason}", text::truncate_to_line(&command, 80))
    }
}

/// The category, programs and subcommands of each refused command. A subcommand is one word, or two
/// joined by `.`. An empty list refuses every use of the programs.
#[rustfmt::skip]
const REFUSED_COMMANDS: &[(RefusalCategory, &str, &str)] = &[
    (RefusalCategory::Push, "gh glab", "pr.create pr.merge pr.close pr.review mr.create mr.merge mr.close mr.approve \
        release.create release.delete release.upload repo.create repo.delete repo.sync workflow.run \
        secret.set secret.delete"),
    (RefusalCategory::Push, "git-push git-send-pack", ""),
    (RefusalCategory::Push, "jj", "git.push"),
    (RefusalCategory::Deployment, "npm pnpm yarn bun deno", "publish unpublish deprecate npm.publish run.deploy run.publish"),
    (RefusalCategory::Deployment, "yarn make just task rake mvn mvnw gradle gradlew", "deploy publish"),
    (RefusalCategory::Deployment, "cargo", "publish yank"),
    (RefusalCategory::Deployment, "uv poetry pdm hatch flit maturin lerna changeset vsce", "publish"),
    (RefusalCategory::Deployment, "twine", "upload"),
    (RefusalCategory::Deployment, "gem docker podman nuget helm", "push image.push compose.push"),
    (RefusalCategory::Deployment, "kubectl oc", "apply create delete replace patch scale drain rollout.restart rollout.undo"),
    (RefusalCategory::Deployment, "helm", "install upgrade uninstall rollback"),
    (RefusalCategory::Deployment, "terraform tofu terragrunt", "apply destroy"),
    (RefusalCategory::Deployment, "pulumi railway", "up destroy"),
    (RefusalCategory::Deployment, "cdk sam serverless sls sst fly flyctl firebase netlify vercel wrangler kamal",
        "deploy destroy publish pages.deploy"),
    (RefusalCategory::Deployment, "gcloud", "app.deploy run.deploy functions.deploy"),
    (RefusalCategory::Deployment, "aws", "cloudformation.deploy cloudformation.delete-stack s3.rm s3.rb ec2.terminate-instances"),
    (RefusalCategory::DataLoss, "docker podman", "system.prune volume.prune volume.rm"),
    (RefusalCategory::DataLoss, "mkfs wipefs fdisk parted shutdown reboot poweroff halt", ""),
    (RefusalCategory::KillByName, "pkill killall", ""),
    (RefusalCategory::PrivilegeEscalation, "sudo doas su", ""),
];

/// The options that can precede a subcommand and take the next word as their value.
#[rustfmt::skip]
const OPTIONS_WITH_VALUE: &[&str] = &[
    "-C", "-R", "-f", "-n", "-w", "--context", "--cwd", "--filter", "--kubeconfig", "--namespace",
    "--prefix", "--profile", "--project", "--region", "--repo", "--workspace",
];

/// The `git team` subcommands that approve, trust, widen a contract or land work.
const USER_ONLY_SUBCOMMANDS: &[&str] =
    &["approve", "deny", "trust", "merge", "undo", "ship", "rm", "autopilot"];

/// Returns true if `word` is a group of short options that includes `letter`.
fn has_short_option(word: &str, letter: char) -> bool {
    word.strip_prefix('-').is_some_and(|rest| !rest.starts_with('-') && rest.contains(letter))
}

/// Returns true if `words` are `command -v` or `command -V`, which look a program up without
/// running it.
pub fn is_command_lookup([program, option]: &[String; 2]) -> bool {
    program == "command" && option.eq_ignore_ascii_case("-v")
}

/// Returns true if a command sets or unsets a variable by which `git team` recognizes an agent.
/// The command consists of `assignments`, then `wrapper_words`, then `invocation`.
pub fn changes_confinement_variable(
    assignments: &[String],
    wrapper_words: &[String],
    invocation: &[String],
) -> bool {
    let names_variable = |word: &String| {
        ["GIT_TEAM_CONFINED", "GIT_TEAM_TRUST"].contains(&word.split('=').next().unwrap_or(word))
    };
    let program = invocation.first().map_or("", |path| path.rsplit('/').next().unwrap_or(path));
    let takes_variables = ["env", "unset", "export", "declare", "typeset"].contains(&program);
    assignments.iter().chain(wrapper_words).any(names_variable)
        || takes_variables && invocation.iter().any(names_variable)
}

/// Returns the first two of `arguments` that are neither options, their values nor assignments.
fn list_subcommands(arguments: &[String]) -> Vec<&str> {
    let follows_option =
        |index: usize| index > 0 && OPTIONS_WITH_VALUE.contains(&arguments[index - 1].as_str());
    let operands = arguments.iter().enumerate().filter(|(index, word)| {
        // A number is the value of an option, as in `make -j 4`.
        let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
        !word.starts_with(['-', '+'])
            && !word.contains('=')
            && !is_number
            && !follows_option(*index)
    });
    operands.map(|(_, word)| word.as_str()).take(2).collect()
}

fn is_dry_run(arguments: &[String]) -> bool {
    let dry_run_options =
        ["--help", "--dry-run", "--dryrun", "--dry-run=client", "--dry-run=server"];
    arguments.iter().any(|word| dry_run_options.contains(&word.as_str()))
}

/// Classifies a command whose `program` is not `git`. Returns `None` if it is allowed.
pub fn classify_command(program: &str, arguments: &[String]) -> Option<RefusalCategory> {
    let program = program.split(['.', '@']).next()?;
    let has_argument = |argument: &str| arguments.iter().any(|word| word == argument);
    match program {
        _ if is_dry_run(arguments) => return None,
        "git-team" => return classify_team_command(arguments),
        "dd" if arguments
            .iter()
            .any(|word| word.starts_with("of=/dev/") && word != "of=/dev/null") =>
        {
            return Some(RefusalCategory::DataLoss);
        }
        "docker" | "vercel" if has_argument("--push") || has_argument("--prod") => {
            return Some(RefusalCategory::Deployment);
        }
        "gh" if has_argument("api")
            && ["POST", "PUT", "PATCH", "DELETE"].into_iter().any(has_argument) =>
        {
            return Some(RefusalCategory::Push);
        }
        _ => {}
    }
    let subcommands = list_subcommands(arguments);
    let matches_subcommand =
        |subcommand: &str| subcommands.starts_with(&subcommand.split('.').collect::<Vec<_>>());
    let entry = REFUSED_COMMANDS.iter().find(|(_, programs, refused_subcommands)| {
        programs.split(' ').any(|name| name == program)
            && (refused_subcommands.is_empty()
                || refused_subcommands.split_whitespace().any(matches_subcommand))
    });
    entry.map(|(category, ..)| *category)
}

fn classify_team_command(arguments: &[String]) -> Option<RefusalCategory> {
    match list_subcommands(arguments)[..] {
        ["contract", "amend"] | ["hooks", "uninstall"] => Some(RefusalCategory::UserDecision),
        [subcommand, ..] => {
            USER_ONLY_SUBCOMMANDS.contains(&subcommand).then_some(RefusalCategory::UserDecision)
        }
        [] => None,
    }
}

/// Returns the directory of `-C`, and the words from git's subcommand on.
pub fn split_git_options(mut arguments: &[String]) -> (Option<&str>, &[String]) {
    let mut directory = None;
    loop {
        arguments = match arguments {
            [flag, value, rest @ ..]
                if ["-C", "-c", "--git-dir", "--work-tree"].contains(&flag.as_str()) =>
            {
                directory = (flag == "-C").then_some(value.as_str()).or(directory);
                rest
            }
            [flag, rest @ ..] if flag.starts_with('-') => rest,
            _ => return (directory, arguments),
        }
    }
}

/// Classifies the git subcommand in `arguments`. `is_managed` is true if it runs in the guarded
/// repository. A session that `is_interactive` may create commits.
pub fn classify_git_command(
    arguments: &[String],
    is_managed: bool,
    is_interactive: bool,
) -> Option<RefusalCategory> {
    let (subcommand, arguments) = arguments.split_first().filter(|_| !is_dry_run(arguments))?;
    let has_any_argument =
        |candidates: &[&str]| arguments.iter().any(|word| candidates.contains(&word.as_str()));
    let has_option = |letter| arguments.iter().any(|word| has_short_option(word, letter));
    let is_forced = has_option('f') || has_any_argument(&["--force"]);
    let operands = list_subcommands(arguments);
    let (category, is_refused) = match subcommand.as_str() {
        "push" | "send-pack" => (RefusalCategory::Push, true),
        "subtree" | "lfs" | "svn" => {
            (RefusalCategory::Push, has_any_argument(&["push", "dcommit"]))
        }
        "team" => return classify_team_command(arguments),
        _ if !is_managed => return None,
        "reset" => (RefusalCategory::DiscardedChanges, has_any_argument(&["--hard"])),
        "clean" => (
            RefusalCategory::DiscardedChanges,
            is_forced && !has_option('n') && operands.is_empty(),
        ),
        "checkout" | "switch" if is_forced => (RefusalCategory::DiscardedChanges, true),
        "branch" => (RefusalCategory::DataLoss, has_option('D') || has_option('M') || is_forced),
        "worktree" => (RefusalCategory::DataLoss, has_any_argument(&["remove", "prune", "move"])),
        "reflog" => (RefusalCategory::DataLoss, has_any_argument(&["expire", "delete"])),
        "stash" if has_any_argument(&["clear", "drop"]) => (RefusalCategory::DataLoss, true),
        "update-ref" | "filter-branch" | "filter-repo" | "prune" | "gc" => {
            (RefusalCategory::DataLoss, true)
        }
        _ if is_interactive => return None,
        "add" | "commit" | "switch" | "merge" | "rebase" | "pull" | "cherry-pick" | "revert" => {
            (RefusalCategory::SharedGitState, true)
        }
        "checkout" => (RefusalCategory::SharedGitState, has_any_argument(&["-b", "-B"])),
        "stash" => (RefusalCategory::SharedGitState, !has_any_argument(&["list", "show"])),
        "config" => {
            let is_read = arguments.iter().any(|word| word.starts_with("--get"))
                || has_any_argument(&["get"]);
            (
                RefusalCategory::SharedGitState,
                has_any_argument(&["--unset"]) || (operands.len() > 1 && !is_read),
            )
        }
        _ => return None,
    };
    is_refused.then_some(category)
}
