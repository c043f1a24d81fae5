//! The value types of settings, each with its parser, serializer and JSON Schema.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use toml::Value;

use crate::model::policy::Forge;
use crate::model::run::config::{EcoSetting, Profile};
use crate::model::strand::name::is_valid_branch_prefix;
use crate::sys::env;

pub(super) struct ValueType<T> {
    /// The description of valid values, which follows "must be" in error messages.
    pub expected: &'static str,
    /// Returns the JSON Schema for the value in a config file.
    pub schema: fn() -> serde_json::Value,
    pub parse: fn(&str) -> Option<T>,
    /// Converts the value to TOML. Returns `None` if the setting is unset.
    pub to_toml: fn(&T) -> Option<Value>,
}

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) const NAME: ValueType<Option<String>> = ValueType {
    expected: "a name",
    schema: || json!({ "type": "string" }),
    parse: |text| (!text.is_empty()).then(|| Some(text.to_owned())),
    to_toml: |name| name.clone().map(Value::from),
};

pub(super) const SHELL_COMMAND: ValueType<Option<String>> =
    ValueType { expected: "a shell command", ..NAME };

pub(super) const BRANCH_PREFIX: ValueType<String> = ValueType {
    expected: "the start of a branch name in ASCII, such as \"agents/\", and not under team/",
    schema: || json!({ "type": "string" }),
    parse: |text| is_valid_branch_prefix(text).then(|| text.to_owned()),
    to_toml: |prefix| Some(prefix.as_str().into()),
};

pub(super) const FORGE: ValueType<Option<Forge>> = ValueType {
    expected: "github or gitlab",
    schema: || json!({ "enum": ["github", "gitlab"] }),
    parse: |text| text.parse().ok().map(Some),
    to_toml: |forge| forge.map(|forge| forge.to_string().into()),
};

pub(super) const PROFILE: ValueType<Profile> = ValueType {
    expected: "balanced, quality, budget or inherit",
    schema: || json!({ "enum": ["balanced", "quality", "budget", "inherit"] }),
    parse: |text| text.parse().ok(),
    to_toml: |profile| Some(profile.to_string().into()),
};

const EFFORT_LEVELS: [&str; 6] = ["minimal", "low", "medium", "high", "xhigh", "max"];

pub(super) const EFFORT: ValueType<Option<String>> = ValueType {
    expected: "minimal, low, medium, high, xhigh or max",
    schema: || json!({ "enum": EFFORT_LEVELS }),
    parse: |text| EFFORT_LEVELS.contains(&text).then(|| Some(text.to_owned())),
    ..NAME
};

pub(super) const ECO: ValueType<EcoSetting> = ValueType {
    expected: "off, on or auto",
    schema: || json!({ "enum": ["off", "on", "auto"] }),
    parse: |text| text.parse().ok(),
    to_toml: |setting| Some(setting.to_string().into()),
};

pub(super) const DIRECTORY: ValueType<Option<PathBuf>> = ValueType {
    expected: "the path of a directory",
    schema: || json!({ "type": "string" }),
    parse: |text| (!text.is_empty()).then(|| Some(env::expand_home(text))),
    to_toml: |path| path.as_ref().map(|path| path.display().to_string().into()),
};

/// A boolean. Git's synonyms are accepted, because the value may come from `git config`.
pub(super) const BOOLEAN: ValueType<bool> = ValueType {
    expected: "true or false",
    schema: || json!({ "type": "boolean" }),
    parse: |text| match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    },
    to_toml: |is_enabled| Some((*is_enabled).into()),
};

pub(super) const WORKER_COUNT: ValueType<usize> = ValueType {
    expected: "a whole number from 1 to 100",
    schema: || json!({ "type": "integer", "minimum": 1, "maximum": 100 }),
    parse: |text| text.parse().ok().filter(|number| (1..=100).contains(number)),
    to_toml: serialize_number,
};

pub(super) const COUNT: ValueType<usize> = ValueType {
    expected: "a whole number from 0 to 1000",
    schema: || json!({ "type": "integer", "minimum": 0, "maximum": 1000 }),
    parse: |text| text.parse().ok().filter(|number| *number <= 1000),
    to_toml: serialize_number,
};

pub(super) const ATTEMPT_COUNT: ValueType<u32> = ValueType {
    expected: "a whole number from 1 to 1000",
    schema: || json!({ "type": "integer", "minimum": 1, "maximum": 1000 }),
    parse: |text| text.parse().ok().filter(|number| (1..=1000).contains(number)),
    to_toml: serialize_number,
};

pub(super) const TOKEN_COUNT: ValueType<u64> = ValueType {
    expected: "a whole number above 0",
    schema: || json!({ "type": "integer", "minimum": 1 }),
    parse: |text| text.parse::<i64>().ok()?.try_into().ok().filter(|number| *number > 0),
    to_toml: serialize_number,
};

pub(super) const DOLLARS: ValueType<f64> = ValueType {
    expected: "a number of dollars, such as 12.50",
    schema: || json!({ "type": "number", "minimum": 0 }),
    parse: |text| text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0),
    to_toml: serialize_number,
};

pub(super) const DURATION: ValueType<Duration> = ValueType {
    expected: "a duration of up to a year, such as \"90s\" or \"10m\"",
    schema: || json!({ "type": "string" }),
    parse: |text| humantime::parse_duration(text).ok().filter(is_valid_duration),
    to_toml: |duration| Some(humantime::format_duration(*duration).to_string().into()),
};

pub(super) const HOURS: ValueType<Duration> = ValueType {
    expected: "a number of hours, or a duration such as \"90m\"",
    schema: || json!({ "type": ["number", "string"] }),
    parse: |text| match text.parse::<f64>() {
        Ok(hours) => Duration::try_from_secs_f64(hours * 3600.0).ok().filter(is_valid_duration),
        Err(_) => (DURATION.parse)(text),
    },
    to_toml: |duration| Some((duration.as_secs_f64() / 3600.0).into()),
};

/// Returns true if `duration` is nonzero and at most [`MAX_DURATION`], so that adding it to the
/// current time cannot overflow.
pub(super) fn is_valid_duration(duration: &Duration) -> bool {
    !duration.is_zero() && *duration <= MAX_DURATION
}

fn serialize_number<T: serde::Serialize>(number: &T) -> Option<Value> {
    Value::try_from(number).ok()
}
