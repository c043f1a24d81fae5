//! Sums the usage of turns. A turn with no price is counted as unpriced, never as free.

use std::fmt;

use serde::Serialize;

use crate::model::run::turn::Turn;
use crate::model::session::Usage;
use crate::text;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct UsageTotals {
    pub turns: u64,
    /// The total usage. Its cost covers only the priced turns, and is `None` if there are none.
    #[serde(flatten)]
    pub usage: Usage,
    pub unpriced_turns: u64,
}

impl UsageTotals {
    pub fn add_turn(&mut self, usage: Usage) {
        self.turns += 1;
        self.usage = self.usage + usage;
        self.unpriced_turns += u64::from(usage.cost.is_none());
    }

    /// Sums the usage of `turns`, skipping those that ran a command instead of an agent.
    pub fn from_turns<'a>(turns: impl IntoIterator<Item = &'a Turn>) -> Self {
        let mut totals = Self::default();
        for turn in turns.into_iter().filter(|turn| turn.agent.is_some()) {
            totals.add_turn(turn.usage);
        }
        totals
    }

    /// Formats the cost as `$1.20`, as `$1.20+` if some turns are unpriced, or as `unknown` if all
    /// are.
    pub fn format_cost(&self) -> String {
        let suffix = if self.unpriced_turns > 0 { "+" } else { "" };
        match self.usage.cost {
            Some(dollars) if dollars > 0.0 && dollars < 0.005 => format!("${dollars:.4}{suffix}"),
            Some(dollars) => format!("${dollars:.2}{suffix}"),
            None if self.turns == 0 => "-".to_owned(),
            None => "unknown".to_owned(),
        }
    }
}

/// `3 turns, 41.2k tokens, $0.31`
impl fmt::Display for UsageTotals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::format_count(self.turns as usize, "turn"))?;
        if self.usage.count_tokens() > 0 {
            write!(f, ", {} tokens", format_compact_count(self.usage.count_tokens()))?;
        }
        match self.usage.cost {
            Some(_) => write!(f, ", {}", self.format_cost()),
            None if self.turns > 0 => f.write_str(", cost unknown"),
            None => Ok(()),
        }
    }
}

/// Formats `count` as `950`, `41.2k` or `3.5M`.
pub fn format_compact_count(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1}M", count as f64 / 1e6),
        _ => format!("{:.1}B", count as f64 / 1e9),
    }
}
