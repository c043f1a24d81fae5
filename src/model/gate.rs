//! Gates and their results. A failed gate is a value, not an error.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::contract::pattern::Pattern;
use super::integrity::count::{TestCount, TestLoss};
use super::oid::Oid;

/// The name of the `GateResult` that reports a failed setup command.
pub const SETUP_GATE_NAME: &str = "setup";

/// The environment variable that holds [`Gate::narrowing_base`].
pub const BASE_VARIABLE: &str = "GIT_TEAM_BASE";

/// A command whose exit status determines whether a commit passes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gate {
    pub name: String,
    /// The command, which `sh` runs at the root of a clean checkout of the commit.
    pub run: String,
    /// The input files. A cached result is valid while these, manifests and gate scripts are
    /// unchanged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Pattern>,
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", description = "The time limit, such as \"10m\".")]
    pub timeout: Option<Duration>,
    /// The environment variables that the result depends on. They are passed even if they hold
    /// secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    /// Whether the gate runs exclusively: no other gate runs at the same time, in any checkout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    /// Whether the gate may run concurrently with adjacent `parallel` gates, each in its own
    /// checkout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parallel: bool,
    /// The number of retries after a failure. A gate that passes on a retry is reported as flaky.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The path of the JUnit report that the command writes, relative to the checkout's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub junit: Option<String>,
    /// Whether to ignore tests in the JUnit report that also fail on the base commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_new_failures: bool,
    /// Whether the result depends on commit messages, authors or parents. It is then cached by
    /// commit instead of by tree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reads_history: bool,
    /// The tests and test helpers of this gate that follow no naming convention.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub test_paths: Vec<Pattern>,
    /// The path of the LCOV or Cobertura report that the command writes, if it is not a common one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<String>,
    /// The percentage of the changed lines that the report must show as covered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub min_coverage: Option<u8>,
    /// Whether this is a second run of the gate on the same tree, which has its own cache key.
    #[serde(skip)]
    pub is_repetition: bool,
    /// Whether the result only guides a bisection. A failure that overlaps another gate is then not
    /// confirmed by a second run, and is cached only for other probes.
    #[serde(skip)]
    pub is_probe: bool,
    /// The value of `GIT_TEAM_BASE`, if this run may skip what the changes since it do not affect.
    #[serde(skip)]
    #[schemars(skip)]
    pub narrowing_base: Option<Oid>,
}

/// Error messages that indicate a failure of the machine or the network rather than of the commit.
const MACHINE_FAILURE_MARKERS: &[&str] = &[
    "Address already in use",
    "Cannot allocate memory",
    "Could not resolve host",
    "Disk quota exceeded",
    "EADDRINUSE",
    "EAI_AGAIN",
    "EMFILE",
    "ENOMEM",
    "ENOSPC",
    "Input/output error",
    "Network is unreachable",
    "No space left on device",
    "Out of memory",
    "Read-only file system",
    "Resource temporarily unavailable",
    "SIGKILL",
    "Temporary failure in name resolution",
    "Too many open files",
    "database or disk is full",
];

/// Returns the text in an output `line` that indicates a machine failure, in any letter case.
pub fn find_machine_failure(line: &[u8]) -> Option<String> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"(?i-u)\b(?:{})\b", MACHINE_FAILURE_MARKERS.join("|")))
            .expect("the markers contain no metacharacters")
    });
    PATTERN.find(line).map(|marker| String::from_utf8_lossy(marker.as_bytes()).into_owned())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Gate {
    pub fn new(name: impl Into<String>, run: impl Into<String>) -> Self {
        Self { name: name.into(), run: run.into(), ..Self::default() }
    }

    /// Returns true if this is a build gate, whose output in the checkout later gates may use.
    pub fn is_build(&self) -> bool {
        self.name == "build" || self.name.starts_with("build-")
    }

    /// Returns this gate with `base` as its `narrowing_base`, if `run` or `env` names
    /// [`BASE_VARIABLE`]. Other gates keep the cache key that a landing uses.
    pub fn narrow_to_changes(&self, base: Oid) -> Self {
        let reads_base =
            self.run.contains(BASE_VARIABLE) || self.env.iter().any(|name| name == BASE_VARIABLE);
        // `only_new_failures` compares the number of tests with that of a full run.
        let narrowing_base = (reads_base && !self.only_new_failures).then_some(base);
        Self { narrowing_base, ..self.clone() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GateOutcome {
    Passed,
    /// Passed on a retry.
    Flaky,
    Failed,
    TimedOut,
    /// Not run, because an earlier gate failed.
    Skipped,
}

impl GateOutcome {
    pub fn is_green(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky)
    }

    pub fn is_red(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }
}

/// The summary of a gate's JUnit report.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestReport {
    pub total: usize,
    pub failed: BTreeSet<String>,
}

/// The result of one gate on one commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateResult {
    pub name: String,
    pub outcome: GateOutcome,
    #[serde(rename = "cached")]
    pub is_cached: bool,
    #[serde(rename = "millis")]
    pub duration_millis: u64,
    pub log: Option<PathBuf>,
    /// For a failed gate, a short log excerpt: the failing tests and the first errors.
    pub excerpt: String,
    /// The tests that ran. `None` if the output has no known summary.
    #[serde(rename = "tests", default, skip_serializing_if = "Option::is_none")]
    pub test_count: Option<TestCount>,
    /// Set if the command passed, and the gate failed because it executed too few tests.
    #[serde(rename = "lost_tests", default, skip_serializing_if = "Option::is_none")]
    pub test_loss: Option<TestLoss>,
}

impl GateResult {
    /// Describes a failed gate, as a phrase to follow a strand's name.
    pub fn describe_failure(&self) -> String {
        let verb = match self.outcome {
            GateOutcome::TimedOut => "times out in",
            _ if self.test_loss.is_some() => "loses tests in",
            _ => "fails",
        };
        format!("{verb} the gate {}", self.name)
    }

    /// Returns true if no test failed, and the output reports a missed coverage threshold.
    pub fn fails_only_coverage(&self) -> bool {
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i-u)coverage.*(not reached|threshold|fail.under|not met)")
                .expect("the pattern is valid")
        });
        self.outcome == GateOutcome::Failed
            && self.test_count.as_ref().is_some_and(|count| count.failed == 0)
            && PATTERN.is_match(self.excerpt.as_bytes())
    }
}

/// The results of a sequence of gates, in declaration order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateReport(pub Vec<GateResult>);

impl GateReport {
    pub fn is_green(&self) -> bool {
        self.0.iter().all(|result| result.outcome.is_green())
    }

    /// Returns the first gate that failed or timed out.
    pub fn find_failure(&self) -> Option<&GateResult> {
        self.0.iter().find(|result| result.outcome.is_red())
    }
}
