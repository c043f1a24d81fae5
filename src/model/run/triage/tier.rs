//! The tiers, their limits, and the user's tier override.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
pub enum Tier {
    #[default]
    T0,
    T1,
    T2,
    T3,
}

impl Tier {
    pub const RISK_FLOOR: Self = Self::T2;

    pub fn from_score(score: u8) -> Self {
        match score {
            0..=2 => Self::T0,
            3..=5 => Self::T1,
            6..=9 => Self::T2,
            _ => Self::T3,
        }
    }

    /// Returns `max_files` and `max_lines` for the default contract of a tier that has no planner.
    pub fn get_size_limits(self) -> Option<(usize, usize)> {
        match self {
            Self::T0 => Some((3, 150)),
            Self::T1 => Some((6, 300)),
            Self::T2 | Self::T3 => None,
        }
    }
}

impl FromStr for Tier {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix(['T', 't']).unwrap_or(text) {
            "0" => Ok(Self::T0),
            "1" => Ok(Self::T1),
            "2" => Ok(Self::T2),
            "3" => Ok(Self::T3),
            _ => Err("the tiers are 0, 1, 2 and 3".into()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TierOverride {
    Tier(Tier),
    /// All stages, including the optional ones.
    Full,
}

/// Splits a leading `T0:` to `T3:` or `FULL:` prefix from `goal`.
pub fn strip_override(goal: &str) -> (Option<TierOverride>, &str) {
    let goal = goal.trim();
    let Some((prefix, remainder)) = goal.split_once(':') else { return (None, goal) };
    match prefix.parse() {
        Ok(tier) if prefix.len() == 2 => (Some(TierOverride::Tier(tier)), remainder.trim()),
        _ if prefix.eq_ignore_ascii_case("full") => (Some(TierOverride::Full), remainder.trim()),
        _ => (None, goal),
    }
}
