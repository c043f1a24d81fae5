//! A run, which is one execution of a plan or goal, with its options and limits.

pub mod amendment;
pub mod approval;
pub mod budget;
pub mod config;
pub mod finding;
pub mod permission;
pub mod plan;
pub mod postmortem;
pub mod request;
pub mod requirement;
pub mod role_query;
pub mod routing;
pub mod scheduler;
pub mod triage;
pub mod turn;

use serde::{Deserialize, Serialize};

use self::amendment::Amendment;
use self::config::RunConfig;
use self::plan::Plan;
use super::strand::name::Branch;
use super::strand::{RunId, Suspension};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Run {
    pub id: RunId,
    pub goal: String,
    pub target: Branch,
    pub options: RunOptions,
    /// The plan, or `None` until the run's strands are reserved.
    pub plan: Option<Plan>,
    #[serde(rename = "halt")]
    pub stop_request: Option<StopRequest>,
    /// The reason that a run-level stage cannot proceed.
    #[serde(rename = "hold")]
    pub suspension: Option<Suspension>,
    /// The total time for which a driver has executed the run, across restarts.
    #[serde(rename = "seconds")]
    pub elapsed_seconds: u64,
    #[serde(rename = "started")]
    pub started_at: i64,
    #[serde(rename = "finished")]
    pub finished_at: Option<i64>,
}

impl Run {
    /// Creates a run that is not stored yet, and so has the id 0.
    pub fn new(goal: String, target: Branch, options: RunOptions, plan: Option<Plan>) -> Self {
        Self {
            id: RunId(0),
            goal,
            target,
            options,
            plan,
            stop_request: None,
            suspension: None,
            elapsed_seconds: 0,
            started_at: 0,
            finished_at: None,
        }
    }
}

impl RunId {
    /// Returns the name of the lock that the run's driver holds.
    pub fn get_lock_name(self) -> String {
        format!("run-{self}")
    }
}

/// The options that a run was started with. They are stored, so a restart changes no limit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunOptions {
    /// The default agent, or `None` if no task needs an agent.
    pub agent: Option<String>,
    pub jobs: usize,
    pub max_attempts: u32,
    /// Whether to land the green strands at the end of the run.
    pub merge: bool,
    /// Whether each shell command of an agent needs the user's approval.
    pub strict: bool,
    /// Whether the run executes in the background, and resumes automatically after an approval.
    pub detached: bool,
    pub budget: Budget,
    #[serde(rename = "charter")]
    pub config: RunConfig,
    /// What the user has said since the start, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub amendments: Vec<Amendment>,
    /// The run whose landed work this run changes.
    #[serde(default, rename = "follows", skip_serializing_if = "Option::is_none")]
    pub followed_run: Option<RunId>,
}

/// The usage limits of a run. Each approval extends a limit by its original amount.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// The maximum cost of the run, in dollars.
    #[serde(rename = "cost")]
    pub max_cost: f64,
    /// The maximum total cost of all runs in 24 hours, in dollars.
    #[serde(rename = "daily")]
    pub max_daily_cost: f64,
    /// The maximum token count. Only turns that report no cost are counted.
    #[serde(rename = "tokens")]
    pub max_tokens: u64,
    #[serde(rename = "seconds")]
    pub max_seconds: u64,
}

/// The user's request to pause or stop a whole run. `resume` clears it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StopRequest {
    /// No new step starts.
    Paused,
    /// No new step starts, and running steps are interrupted.
    Stopped,
}

impl From<StopRequest> for Suspension {
    fn from(request: StopRequest) -> Self {
        match request {
            StopRequest::Paused => Self::Paused,
            StopRequest::Stopped => Self::Stopped,
        }
    }
}
