//! Throttles runs as a subscription's quota fills, so that they never exhaust the user's quota.
//! All runs in a repository read the same quota samples, so they are throttled together.

mod totals;

use serde::Serialize;

pub use self::totals::{UsageTotals, format_compact_count};
use crate::model::session::QuotaWindow;

const REDUCED_THRESHOLD: f64 = 0.70;
const ECONOMY_THRESHOLD: f64 = 0.80;
const APPROVAL_THRESHOLD: f64 = 0.85;
pub const SECONDS_PER_DAY: i64 = 86_400;
pub const SECONDS_PER_WEEK: i64 = 7 * SECONDS_PER_DAY;

/// The most recent quota usage that an agent reported for its subscription.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct QuotaSample {
    pub agent: String,
    #[serde(rename = "short")]
    pub short_window: Option<QuotaWindow>,
    #[serde(rename = "weekly")]
    pub weekly_window: Option<QuotaWindow>,
    /// The Unix time until which the provider rejects requests.
    pub refused_until: Option<i64>,
    #[serde(rename = "seen")]
    pub sampled_at: i64,
}

/// The throttling level. Each level includes the restrictions of the lower levels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum QuotaLevel {
    #[default]
    #[serde(rename = "easy")]
    Normal,
    /// Half as many agents run concurrently.
    #[serde(rename = "narrow")]
    Reduced,
    /// One agent at a time, with cheaper models and no optional roles.
    #[serde(rename = "eco")]
    Economy,
    /// No turn starts until the user approves.
    #[serde(rename = "ask")]
    ApprovalRequired,
}

impl QuotaSample {
    /// Returns the sample without the parts that have expired at `now`. A window with no reset time
    /// expires one window length after the sample was taken.
    pub fn without_expired(self, now: i64) -> Self {
        let filter_unexpired = |window: Option<QuotaWindow>, duration_seconds| {
            window.filter(|window| {
                now < window.reset_time.unwrap_or(self.sampled_at + duration_seconds)
            })
        };
        Self {
            short_window: filter_unexpired(self.short_window, 5 * 3600),
            weekly_window: filter_unexpired(self.weekly_window, SECONDS_PER_WEEK),
            refused_until: self.refused_until.filter(|until| now < *until),
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        self.short_window.is_none() && self.weekly_window.is_none() && self.refused_until.is_none()
    }

    /// Returns the used fraction of the weekly quota, from 0 to 1.
    pub fn get_weekly_usage(&self) -> f64 {
        self.weekly_window.map_or(0.0, |window| window.used_fraction)
    }

    pub fn get_level(&self) -> QuotaLevel {
        match self.get_weekly_usage() {
            APPROVAL_THRESHOLD.. => QuotaLevel::ApprovalRequired,
            ECONOMY_THRESHOLD.. => QuotaLevel::Economy,
            REDUCED_THRESHOLD.. => QuotaLevel::Reduced,
            _ => QuotaLevel::Normal,
        }
    }
}

impl QuotaLevel {
    /// Returns how many of `job_count` agents may run concurrently at this level.
    pub fn limit_concurrency(self, job_count: usize) -> usize {
        match self {
            Self::Normal => job_count,
            Self::Reduced => job_count.div_ceil(2),
            Self::Economy | Self::ApprovalRequired => job_count.min(1),
        }
    }
}

/// The usage that all runs in a repository share.
#[derive(Debug, Clone, Default)]
pub struct SharedUsage {
    pub quota_samples: Vec<QuotaSample>,
    /// The number of running turns in other runs. Only turns of throttled agents are counted.
    pub running_turn_count: usize,
    /// The cost in dollars of all runs in the last day, or since this run's last budget approval.
    pub spent_today: f64,
}
