//! The configuration of a run: its approach, tier, model profile and stages. It is fixed at the
//! start, except that the tier may rise and eco mode may be enabled.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray as _;

use super::plan::{Plan, Task};
use super::request::RunRequest;
use super::requirement::Spec;
use super::triage::{self, Assessment, Tier, TierOverride};
use crate::model::oid::Oid;
use crate::model::session::ModelClass;
use crate::model::strand::name::StrandName;

/// The minimum triage score at which builders start on the strong model class.
const MIN_STRONG_CLASS_SCORE: u8 = 9;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunConfig {
    pub approach: Approach,
    /// The goal's assessment. The tasks of a plan file or a fan-out are scored individually.
    pub assessment: Assessment,
    #[serde(rename = "choice")]
    pub tier_override: Option<TierOverride>,
    pub profile: Profile,
    #[serde(rename = "skip")]
    pub skipped_stages: Vec<OptionalStage>,
    /// The target's commit at the start. The context that all sessions share is read from it.
    #[serde(rename = "origin")]
    pub start_commit: Option<Oid>,
    /// Whether `--yes` was passed, so that roles make assumptions instead of asking the user.
    #[serde(rename = "yes")]
    pub assume_yes: bool,
    /// Whether the sandbox is on, so that a command that a model proposes may run without approval.
    #[serde(rename = "confined")]
    pub is_sandboxed: bool,
    /// Whether the target is empty, so that the first task defines the gates.
    #[serde(rename = "scaffolds")]
    pub is_bootstrap: bool,
    /// The requirements that the plan must cover, as they were when the run started.
    pub spec: Option<Spec>,
    /// The number and title of the issue that the run resolves.
    pub issue: Option<(u64, String)>,
    /// Pairs of a title and untrusted text, which are added to every session's prompt as data.
    #[serde(default)]
    #[serde(rename = "exhibits")]
    pub attachments: Vec<(String, String)>,
    /// A commit outside the target that the tasks start from, such as a pull request's head.
    pub base: Option<Oid>,
    /// Whether the `eco` setting is `off`, so that a subscription's quota never enables eco mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_auto_eco_disabled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best_of: Option<BestOfOptions>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Approach {
    /// The user supplied the plan.
    #[default]
    #[serde(rename = "given")]
    UserPlan,
    /// One builder, with an open contract and a size limit.
    #[serde(rename = "solo")]
    SingleBuilder,
    /// The same change in each of many files, starting with a small pilot batch.
    FanOut,
    /// One debugger writes a regression test and then the fix. The council diagnoses a bug that
    /// the debugger cannot reproduce.
    Council,
    /// An architect writes the plan.
    Planned(PlanningOptions),
}

impl Approach {
    /// Returns the default approach for a goal with this `assessment`. An estimated size is too
    /// unreliable to justify a plan, so only the risk floor and `tier_override` select one.
    pub fn from_assessment(assessment: &Assessment, tier_override: Option<TierOverride>) -> Self {
        let is_tier_binding = tier_override.is_some() || !assessment.risk.is_empty();
        match assessment.goal_kind {
            triage::GoalKind::HardBug => Self::Council,
            _ if is_tier_binding && assessment.tier >= Tier::T2 => {
                Self::Planned(PlanningOptions::default())
            }
            _ => Self::SingleBuilder,
        }
    }
}

/// The attempts at which a task builds several candidates, of which one is selected.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BestOfOptions {
    pub candidate_count: usize,
    /// The agents that build candidates in turn with the run's agent.
    pub other_agents: Vec<String>,
    pub applies_to_first_attempt: bool,
    pub applies_after_last_attempt: bool,
}

impl BestOfOptions {
    pub const DEFAULT_CANDIDATE_COUNT: usize = 2;
    /// Each candidate's tests run on every other, so the number of gate runs is quadratic in this.
    pub const MAX_CANDIDATE_COUNT: usize = 5;
}

/// The condition under which a run uses eco mode without `--eco`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum EcoSetting {
    Off,
    On,
    /// When the agent's subscription quota is nearly used.
    Auto,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanningOptions {
    /// Whether several architects each write a plan, of which one is selected.
    pub panel: bool,
    /// Whether the plan contains complete code.
    pub detailed: bool,
    /// Whether the run ends after planning, without building.
    #[serde(rename = "only")]
    pub plan_only: bool,
}

/// A stage that the policy can skip. Gates, the code review and the security review cannot be
/// skipped.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum OptionalStage {
    Research,
    Interview,
    PlanReview,
    DesignReview,
    AdversarialReview,
    Verify,
    Simplify,
    Document,
    Lesson,
    BestOf,
}

/// The rule that selects each role's model class.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Profile {
    /// The class that the role specifies.
    #[default]
    Balanced,
    /// One class stronger than the role specifies.
    Quality,
    /// At most the standard class for a first attempt.
    Budget,
    /// No model is specified, so the agent uses its default.
    Inherit,
}

impl Profile {
    /// Returns the model class for a role that specifies `role_class`. If `is_risky` is true, the
    /// result is the strong class under every profile.
    pub fn select_class(self, role_class: ModelClass, is_risky: bool) -> ModelClass {
        if is_risky {
            return ModelClass::Strong;
        }
        match (self, role_class) {
            (Self::Quality, ModelClass::Fast) => ModelClass::Standard,
            (Self::Quality, _) => ModelClass::Strong,
            (Self::Budget, _) => role_class.min(ModelClass::Standard),
            (Self::Balanced | Self::Inherit, _) => role_class,
        }
    }
}

impl RunConfig {
    /// Returns the planning options, if an architect writes the plan.
    pub fn get_planning_options(&self) -> Option<PlanningOptions> {
        match self.approach {
            Approach::Planned(options) => Some(options),
            _ => None,
        }
    }

    /// Returns true if the user selected `tier` or a higher one.
    pub fn has_selected_tier(&self, tier: Tier) -> bool {
        self.tier_override.is_some() && self.assessment.tier >= tier
    }

    /// Returns true if the builder may replace its task with a plan from the architect.
    pub fn allows_plan_request(&self) -> bool {
        self.approach == Approach::SingleBuilder
            && self.tier_override.is_none()
            && self.base.is_none()
            && !self.best_of.as_ref().is_some_and(|options| options.applies_to_first_attempt)
    }

    /// Switches to [`Approach::Planned`] at the request of a builder, which gave `reason`.
    pub fn enable_planning(&mut self, reason: &str) {
        self.approach = Approach::Planned(PlanningOptions::default());
        self.assessment.tier = Tier::T2;
        self.attachments.push(("Why the first builder asked for a plan".into(), reason.into()));
    }

    /// Returns true if the run's strands land and ship together. That is so for an architect's
    /// plan, whose tasks are parts of one change.
    pub fn lands_whole(&self) -> bool {
        self.get_planning_options().is_some()
    }

    /// Selects the budget profile and skips every optional stage. Gates, the code review and the
    /// security review still run.
    pub fn enable_eco_mode(&mut self) {
        self.profile = Profile::Budget;
        self.skipped_stages = OptionalStage::VARIANTS.to_vec();
    }

    /// Applies `--eco` and `setting`. `--profile` and `--full` take precedence over the setting.
    pub fn apply_eco_setting(&mut self, setting: EcoSetting, request: &RunRequest) {
        let is_overridden =
            request.profile.is_some() || self.tier_override == Some(TierOverride::Full);
        if request.eco || (setting == EcoSetting::On && !is_overridden) {
            self.enable_eco_mode();
        }
        self.is_auto_eco_disabled = setting == EcoSetting::Off;
    }

    pub fn is_eco(&self) -> bool {
        self.profile == Profile::Budget
            && OptionalStage::VARIANTS.iter().all(|stage| self.skipped_stages.contains(stage))
    }

    /// Returns the tier of the whole run. For a plan file or a fan-out, it is computed from all
    /// tasks of `plan` together.
    pub fn get_tier(&self, plan: Option<&Plan>) -> Tier {
        match (self.approach, plan) {
            (Approach::UserPlan | Approach::FanOut, Some(plan)) => {
                triage::assess_plan(plan).with_override(self.tier_override).tier
            }
            _ => self.assessment.tier,
        }
    }

    /// Returns true if `stage` applies to the run's approach and tier, and is not skipped.
    pub fn is_stage_enabled(&self, stage: OptionalStage) -> bool {
        let is_single_goal = !matches!(self.approach, Approach::UserPlan | Approach::FanOut);
        let (min_tier, is_applicable) = match stage {
            OptionalStage::PlanReview => (Tier::T0, self.get_planning_options().is_some()),
            OptionalStage::Research
            | OptionalStage::Interview
            | OptionalStage::Simplify
            | OptionalStage::Document => (Tier::T3, self.get_planning_options().is_some()),
            // The code review of a run's only strand already checks the whole goal.
            OptionalStage::Verify => (
                Tier::T2,
                self.get_planning_options().is_some()
                    || (is_single_goal && self.has_selected_tier(Tier::T2)),
            ),
            OptionalStage::Lesson => (Tier::T2, is_single_goal),
            OptionalStage::BestOf => (
                Tier::T0,
                self.best_of.as_ref().is_some_and(|options| options.applies_after_last_attempt),
            ),
            // These reviews depend on each strand's tier and diff, not on the run's tier.
            OptionalStage::DesignReview | OptionalStage::AdversarialReview => (Tier::T0, true),
        };
        is_applicable && self.assessment.tier >= min_tier && !self.skipped_stages.contains(&stage)
    }

    /// Estimates the size and risk of `task`, before its diff is known.
    pub fn assess_task(&self, task: &Task) -> Assessment {
        let task_assessment = triage::assess_task(task).with_override(self.tier_override);
        match self.approach {
            Approach::UserPlan | Approach::FanOut => task_assessment,
            Approach::SingleBuilder | Approach::Council if self.tier_override.is_some() => {
                self.assessment.clone()
            }
            // The reviews of T3 require a diff of that size, and not only an estimate.
            Approach::SingleBuilder | Approach::Council => {
                Assessment { tier: self.assessment.tier.min(Tier::T2), ..self.assessment.clone() }
            }
            Approach::Planned(_) => {
                let risk =
                    self.assessment.risk.iter().cloned().chain(task_assessment.risk).collect();
                Assessment { risk, ..self.assessment.clone() }
            }
        }
    }

    /// Returns the model class for the first attempt of `task`, whose role specifies `role_class`.
    pub fn select_initial_class(&self, task: &Task, role_class: ModelClass) -> ModelClass {
        let assessment = self.assess_task(task);
        let class = if assessment.score >= MIN_STRONG_CLASS_SCORE {
            ModelClass::Strong
        } else {
            role_class
        };
        self.profile.select_class(class, !assessment.risk.is_empty())
    }

    /// Returns a copy whose score and tier are raised to those of `plan`, if it scores higher. A
    /// tier that the user selected is not changed.
    pub fn with_plan_score(&self, plan: &Plan) -> Self {
        let plan_assessment = triage::assess_plan(plan);
        let mut config = self.clone();
        if self.tier_override.is_none() && plan_assessment.score > self.assessment.score {
            config.assessment.score = plan_assessment.score;
            config.assessment.tier = plan_assessment.tier.max(self.assessment.tier);
            config.assessment.reasons = plan_assessment.reasons;
        }
        config
    }
}

/// Returns a strand name made of the first words of `text`, without stop words. A numeric suffix
/// is incremented until `is_available` accepts the name.
pub fn generate_strand_name(
    text: &str,
    mut is_available: impl FnMut(&StrandName) -> bool,
) -> StrandName {
    const STOP_WORDS: &[&str] =
        &["a", "an", "the", "in", "of", "to", "for", "with", "and", "on", "is"];
    const MAX_WORD_COUNT: usize = 4;
    const MAX_WORD_BYTES: usize = 14;
    let text = text.to_lowercase();
    let words: Vec<_> = text
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| word.is_ascii() && (1..=MAX_WORD_BYTES).contains(&word.len()))
        .filter(|word| !STOP_WORDS.contains(word))
        .take(MAX_WORD_COUNT)
        .collect();
    let stem = if words.is_empty() { "task".to_owned() } else { words.join("-") };
    let suffixed_names = (2..).map(|suffix| format!("{stem}-{suffix}"));
    std::iter::once(stem.clone())
        .chain(suffixed_names)
        .filter_map(|name| name.parse().ok())
        .find(|name| is_available(name))
        .expect("the sequence of candidate names is infinite")
}

#[cfg(test)]
mod tests {
    use super::ModelClass::*;
    use super::*;

    #[test]
    fn profiles_map_classes_and_keep_risky_work_on_strong_class() {
        let cases = [
            (Profile::Balanced, [Fast, Standard, Strong]),
            (Profile::Quality, [Standard, Strong, Strong]),
            (Profile::Budget, [Fast, Standard, Standard]),
        ];
        for (profile, expected) in cases {
            let actual =
                [Fast, Standard, Strong].map(|role_class| profile.select_class(role_class, false));
            assert_eq!(actual, expected);
            assert_eq!(profile.select_class(Fast, true), Strong);
        }
    }

    #[test]
    fn generated_strand_name_is_valid_and_available() {
        let generate_name = |goal| {
            generate_strand_name(goal, |name| name.as_str() != "fix-typo-readme").to_string()
        };
        assert_eq!(generate_name("Add a rate-limited /login with tests"), "add-rate-limited-login");
        assert_eq!(generate_name("fix the typo in README"), "fix-typo-readme-2");
        assert_eq!(generate_name("修正する ../$(x)"), "x");
        assert_eq!(generate_name("é"), "task");
    }
}
