//! Defines the user settings. The `settings!` table is their only definition: each row generates
//! the field, the key in every layer, the default and the entry in `git team config`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::layers::Origin;
use super::value_type::*;
use crate::model::policy::{AgentSpec, Forge, SandboxPolicy};
use crate::model::run::config::{EcoSetting, Profile, RunConfig};
use crate::model::run::{self, RunOptions};
use crate::model::session::{McpServer, ModelClass};
use crate::model::strand::name::DEFAULT_BRANCH_PREFIX;

/// The definition of one setting.
pub(super) struct SettingKey {
    pub name: &'static str,
    pub description: &'static str,
    pub expected: &'static str,
    pub schema: fn() -> serde_json::Value,
    /// Parses the text and assigns it. Returns `None` if the text is invalid for this key.
    pub set: fn(&mut Settings, &str) -> Option<()>,
    pub get: fn(&Settings) -> Option<toml::Value>,
}

macro_rules! setting_key {
    ($name:expr, $description:literal, $value_type:ident, $($field:ident).+) => {
        SettingKey {
            name: $name,
            description: $description,
            expected: $value_type.expected,
            schema: $value_type.schema,
            set: |settings, text| ($value_type.parse)(text).map(|value| settings.$($field).+ = value),
            get: |settings| ($value_type.to_toml)(&settings.$($field).+),
        }
    };
}

macro_rules! settings {
    (
        $($name:literal $field:ident: $type:ty = $default:expr, $value_type:ident, $description:literal;)*
        $([$group:ident: $Group:ident]
            $($member:ident: $member_type:ty = $member_default:expr, $member_value_type:ident, $member_description:literal;)*)*
    ) => {
        #[derive(Debug, Clone)]
        pub struct Settings {
            $(#[doc = $description] pub $field: $type,)*
            $(pub $group: $Group,)*
            /// The agents from the policy, overridden by those from the personal file.
            pub agents: BTreeMap<String, AgentSpec>,
            /// The MCP servers from the policy, overridden by those from the personal file.
            pub mcp: BTreeMap<String, McpServer>,
            /// The `sandbox.*` lists of all layers together.
            pub sandbox_access: SandboxPolicy,
            pub models: BTreeMap<(String, ModelClass), String>,
            /// The layer that set each key that is not at its default.
            pub(super) origins: BTreeMap<String, Origin>,
        }

        $(#[derive(Debug, Clone)]
        pub struct $Group {
            $(#[doc = $member_description] pub $member: $member_type,)*
        })*

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($field: $default,)*
                    $($group: $Group { $($member: $member_default,)* },)*
                    agents: BTreeMap::new(),
                    mcp: BTreeMap::new(),
                    sandbox_access: SandboxPolicy::default(),
                    models: BTreeMap::new(),
                    origins: BTreeMap::new(),
                }
            }
        }

        pub(super) const SETTING_KEYS: &[SettingKey] = &[
            $(setting_key!($name, $description, $value_type, $field),)*
            $($(setting_key!(
                concat!(stringify!($group), ".", stringify!($member)),
                $member_description, $member_value_type, $group.$member
            ),)*)*
        ];
    };
}

settings! {
    "agent" agent: Option<String> = None, NAME, "The agent to use; unset, the first on PATH";
    "profile" profile: Profile = Profile::Balanced, PROFILE, "Which class of model each role gets";
    "effort" effort: Option<String> = None, EFFORT, "The reasoning effort of roles that specify none; unset, the agent's own";
    "eco" eco: EcoSetting = EcoSetting::Auto, ECO, "When runs use eco mode: off, on, or auto when a subscription is nearly used";
    "jobs" jobs: usize = 4, WORKER_COUNT, "Maximum number of concurrent tasks";
    "gate_jobs" gate_jobs: usize = 2, WORKER_COUNT, "Maximum number of concurrent gates, across all commands";
    "max_attempts" max_attempts: u32 = 5, ATTEMPT_COUNT, "Attempts before a strand is blocked";
    "pool_size" pool_size: usize = 4, COUNT, "Worktrees kept for reuse";
    "link_dependencies" link_dependencies: bool = true, BOOLEAN, "Hard-link installed packages between the strands that you create, if the file system cannot clone them";
    "forge" forge: Option<Forge> = None, FORGE, "The forge of the remote, if its hostname does not identify it";
    "branch_prefix" branch_prefix: String = DEFAULT_BRANCH_PREFIX.to_owned(), BRANCH_PREFIX, "The text before a new strand's name in its branch";
    "worktree.root" worktree_root: Option<PathBuf> = None, DIRECTORY, "The parent directory of worktrees; unset, ../REPO.team";
    "sandbox.enabled" sandbox: bool = true, BOOLEAN, "Confine agents, tasks, setup and gates";

    [budget: Budget]
    cost: f64 = 50.0, DOLLARS, "Dollars that a run may spend";
    daily: f64 = 200.0, DOLLARS, "Dollars that all runs together may spend in 24 hours";
    tokens: u64 = 50_000_000, TOKEN_COUNT, "Tokens that a run may use where no price is reported";
    hours: Duration = Duration::from_mins(240), HOURS, "Hours before a run pauses for user input";

    [commit: CommitSettings]
    hooks: bool = true, BOOLEAN, "Run the prepare-commit-msg and commit-msg hooks on new commits";
    signoff: bool = false, BOOLEAN, "Add Signed-off-by to new commits; git's format.signOff also enables this";

    [notify: Notify]
    bell: bool = true, BOOLEAN, "Ring the terminal's bell when a run needs user input";
    command: Option<String> = None, SHELL_COMMAND, "Run by sh when a run needs user input, or ends; never from policy";

    [timeouts: Timeouts]
    turn: Duration = Duration::from_mins(60), DURATION, "Timeout for one agent turn";
    idle: Duration = Duration::from_mins(5), DURATION, "Timeout for an agent that produces no output outside a tool call";
    after_result: Duration = Duration::from_secs(10), DURATION, "Timeout for an agent to exit after its result";
    gate: Duration = Duration::from_mins(30), DURATION, "Timeout for setup, and for a gate without a timeout";
}

impl Settings {
    /// Returns the default options for a run with `run_config`. Command-line flags override them.
    pub fn build_run_options(&self, run_config: RunConfig) -> RunOptions {
        RunOptions {
            agent: self.agent.clone(),
            jobs: self.jobs,
            max_attempts: self.max_attempts,
            merge: false,
            strict: false,
            detached: false,
            amendments: Vec::new(),
            followed_run: None,
            budget: run::Budget {
                max_cost: self.budget.cost,
                max_daily_cost: self.budget.daily,
                max_tokens: self.budget.tokens,
                max_seconds: self.budget.hours.as_secs(),
            },
            config: run_config,
        }
    }

    /// Returns the configured model for `agent` and `class`. `None` selects the agent's default.
    pub fn get_model(&self, agent: &str, class: ModelClass) -> Option<String> {
        self.models.get(&(agent.to_owned(), class)).cloned()
    }
}
