//! Usage totals grouped by role, model, tier and period, computed in one pass over the turns.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Serialize;

use crate::model::run::budget::{QuotaSample, SECONDS_PER_DAY, UsageTotals};
use crate::model::run::triage::Tier;
use crate::model::strand::RunId;
use crate::query::Workspace;
use crate::store::TurnUsageRow;
use crate::sys::clock;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    clap::ValueEnum,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Dimension {
    Role,
    Model,
    Agent,
    Tier,
    Run,
    Day,
    Week,
    Month,
}

#[derive(Debug, Clone, Default)]
pub struct StatsQuery {
    /// The dimensions to group by. If empty: role, model, tier and a period chosen from the time span.
    pub dimensions: Vec<Dimension>,
    pub since: Option<i64>,
    pub run: Option<RunId>,
}

#[derive(Debug, Serialize)]
pub struct Stats {
    pub since: Option<i64>,
    pub total: UsageTotals,
    /// Periods are in chronological order. Other groups are sorted by descending cost.
    #[serde(rename = "by")]
    pub groups_by_dimension: BTreeMap<Dimension, Vec<UsageGroup>>,
    #[serde(rename = "subscriptions")]
    pub quotas: Vec<QuotaSample>,
}

#[derive(Debug, Serialize)]
pub struct UsageGroup {
    pub name: String,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

/// The running totals for the groups of one dimension.
struct GroupAccumulator {
    dimension: Dimension,
    groups: Vec<UsageGroup>,
    index_by_name: HashMap<String, usize>,
    /// The index of the previous turn's group, cached because consecutive turns often share a group.
    current_index: usize,
    period_end: i64,
}

impl GroupAccumulator {
    fn add_turn(&mut self, turn: &TurnUsageRow, tier: Option<Tier>, time_zone: &TimeZone) {
        match self.dimension {
            Dimension::Role => self.select_group(turn.role),
            Dimension::Agent => self.select_group(turn.agent),
            Dimension::Model => self.select_group(turn.model.unwrap_or(turn.agent)),
            Dimension::Tier => {
                let name = tier.map_or("none", |tier| ["T0", "T1", "T2", "T3"][tier as usize]);
                self.select_group(name)
            }
            Dimension::Run => {
                self.select_group(&turn.run.map_or("none".to_owned(), |run| run.to_string()))
            }
            _ if turn.start_time < self.period_end => {}
            period => {
                let (name, period_end) =
                    compute_period(period, turn.start_time, time_zone).unwrap_or_default();
                self.period_end = period_end;
                self.select_group(&name);
            }
        }
        self.groups[self.current_index].totals.add_turn(turn.usage);
    }

    /// Makes the group `name` current, and creates it if it does not exist.
    fn select_group(&mut self, name: &str) {
        if self.groups.get(self.current_index).is_some_and(|group| group.name == name) {
            return;
        }
        self.current_index = self.index_by_name.get(name).copied().unwrap_or(self.groups.len());
        if self.current_index == self.groups.len() {
            self.index_by_name.insert(name.to_owned(), self.current_index);
            self.groups.push(UsageGroup { name: name.to_owned(), totals: UsageTotals::default() });
        }
    }

    fn into_sorted_groups(mut self) -> (Dimension, Vec<UsageGroup>) {
        if self.dimension < Dimension::Day {
            let sort_key = |group: &UsageGroup| {
                let totals = &group.totals;
                (totals.usage.cost.unwrap_or(0.0), totals.usage.count_tokens(), totals.turns)
            };
            self.groups.sort_by(|left, right| {
                sort_key(right).partial_cmp(&sort_key(left)).unwrap_or(Ordering::Equal)
            });
        }
        (self.dimension, self.groups)
    }
}

/// Returns the name and the end time of the local day, week or month that contains `time`. A week
/// is named by the date of its Monday.
fn compute_period(
    period: Dimension,
    time: i64,
    time_zone: &TimeZone,
) -> Result<(String, i64), jiff::Error> {
    let day = Timestamp::from_second(time)?.to_zoned_datetime(time_zone.clone()).date();
    let (first_day, length, format) = match period {
        Dimension::Month => (day.first_of_month(), 1.month(), "%Y-%m"),
        Dimension::Week => {
            (day.checked_sub(day.weekday().to_monday_zero_offset().days())?, 1.week(), "%F")
        }
        _ => (day, 1.day(), "%F"),
    };
    let period_end = first_day.checked_add(length)?.to_zoned_datetime(time_zone.clone())?;
    Ok((first_day.strftime(format).to_string(), period_end.timestamp().as_second()))
}

pub fn load_stats(workspace: &Workspace, query: &StatsQuery) -> Result<Stats> {
    let run = query.run.map(|id| workspace.load_run(id)).transpose()?;
    let run_start_time = run.map(|run| run.started_at);
    let since = query.since.max(run_start_time).unwrap_or(i64::MIN);
    let mut dimensions = query.dimensions.clone();
    if dimensions.is_empty() {
        let day_count = workspace
            .store
            .find_first_turn_time(since)?
            .map_or(0, |first_turn_time| (clock::now() - first_turn_time) / SECONDS_PER_DAY);
        let period = match day_count {
            ..=14 => Dimension::Day,
            15..=100 => Dimension::Week,
            _ => Dimension::Month,
        };
        dimensions = vec![Dimension::Role, Dimension::Model, Dimension::Tier, period];
    }
    let tiers = if dimensions.contains(&Dimension::Tier) {
        workspace.store.list_run_tiers()?
    } else {
        HashMap::new()
    };
    let create_accumulator = |dimension| GroupAccumulator {
        dimension,
        groups: Vec::new(),
        index_by_name: HashMap::new(),
        current_index: 0,
        period_end: i64::MIN,
    };
    let mut accumulators: Vec<_> = dimensions.into_iter().map(create_accumulator).collect();
    let mut total = UsageTotals::default();
    let time_zone = TimeZone::system();
    workspace.store.for_each_turn_usage(since, |turn| {
        if query.run.is_none() || turn.run == query.run {
            let tier = turn.run.and_then(|run_id| tiers.get(&run_id)).copied();
            total.add_turn(turn.usage);
            for accumulator in &mut accumulators {
                accumulator.add_turn(turn, tier, &time_zone);
            }
        }
    })?;
    Ok(Stats {
        since: query.since,
        total,
        groups_by_dimension: accumulators
            .into_iter()
            .map(GroupAccumulator::into_sorted_groups)
            .collect(),
        quotas: workspace.store.list_quotas()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_use_local_time_across_dst_change() {
        let time_zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let parse_seconds = |time: &str| time.parse::<Timestamp>().unwrap().as_second();
        for (period, expected_name, expected_end) in [
            (Dimension::Day, "2025-03-30", "2025-03-30T22:00Z"),
            (Dimension::Week, "2025-03-24", "2025-03-30T22:00Z"),
            (Dimension::Month, "2025-03", "2025-03-31T22:00Z"),
        ] {
            let actual =
                compute_period(period, parse_seconds("2025-03-29T23:30Z"), &time_zone).unwrap();
            assert_eq!(actual, (expected_name.to_owned(), parse_seconds(expected_end)));
        }
    }
}
