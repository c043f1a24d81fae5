//! A request to start a run. It is never stored: the engine derives [`super::RunOptions`] from it.

use super::config::{PlanningOptions, Profile};
use super::plan::Plan;
use super::requirement::Spec;
use super::triage::TierOverride;
use crate::model::contract::pattern::Pattern;
use crate::model::strand::name::StrandName;

/// The work that a run is asked to do.
#[derive(Debug, Clone)]
pub enum RunInput {
    Goal(String),
    /// The symptom of a bug, for the council to diagnose.
    Symptom(String),
    /// The same goal for each file that matches `pattern`.
    ForEach {
        goal: String,
        pattern: Pattern,
    },
    /// An issue on the forge. `instructions` may be empty.
    Issue {
        number: u64,
        instructions: String,
    },
    Plan(Plan),
    /// One task of `plan`, whose result is pushed.
    Task {
        plan: Plan,
        name: StrandName,
    },
    /// The results that have been pushed for the tasks of a plan.
    Collect(Plan),
}

impl RunInput {
    /// Returns the plan, if the caller supplied one.
    pub fn get_plan(&self) -> Option<&Plan> {
        match self {
            Self::Plan(plan) | Self::Task { plan, .. } | Self::Collect(plan) => Some(plan),
            Self::Goal(_) | Self::Symptom(_) | Self::ForEach { .. } | Self::Issue { .. } => None,
        }
    }

    /// Returns the goal that the caller supplied, or `None` for an issue or a plan.
    pub fn get_goal(&self) -> Option<&str> {
        match self {
            Self::Goal(goal) | Self::Symptom(goal) | Self::ForEach { goal, .. } => Some(goal),
            Self::Issue { .. } | Self::Plan(_) | Self::Task { .. } | Self::Collect(_) => None,
        }
    }
}

/// The arguments of `start` and `debug`. A field that is `None` takes its value from the settings.
#[derive(Debug, Clone)]
pub struct RunRequest {
    pub input: RunInput,
    /// The branch to start from and land on.
    pub target: Option<String>,
    /// The requirements that the plan must cover.
    pub spec: Option<Spec>,
    pub tier: Option<TierOverride>,
    /// The planning options. If any is set, an architect writes the plan regardless of the tier.
    pub planning: PlanningOptions,
    pub agent: Option<String>,
    pub profile: Option<Profile>,
    pub jobs: Option<usize>,
    pub max_attempts: Option<u32>,
    /// The number of candidates that each task builds at its first attempt.
    pub best_of: Option<usize>,
    pub eco: bool,
    pub yes: bool,
    pub merge: bool,
    pub strict: bool,
    pub detach: bool,
    pub dry_run: bool,
}

impl RunRequest {
    /// Creates a request with no flag set.
    pub fn new(input: RunInput) -> Self {
        Self {
            input,
            target: None,
            spec: None,
            tier: None,
            planning: PlanningOptions::default(),
            agent: None,
            profile: None,
            jobs: None,
            max_attempts: None,
            best_of: None,
            eco: false,
            yes: false,
            merge: false,
            strict: false,
            detach: false,
            dry_run: false,
        }
    }
}
