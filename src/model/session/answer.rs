//! The typed answers that end a session.
//!
//! Parsing tolerates what affects no decision: an omitted list, a null or an unknown field. A
//! missing or unknown status, verdict or severity is an error, whose message is sent back to the
//! agent.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use super::answer_schema::AnswerSchema;
use super::answer_schema::list_contract_properties;
use crate::model::run::plan::{DEFAULT_ROLE, Plan, Task, TaskWork};

const MAX_SUMMARY_WORDS: usize = 150;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BuilderStatus {
    Done,
    #[default]
    Blocked,
}

/// A builder's report on its turn, with the extra fields of the roles that extend its schema.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BuilderReport {
    pub status: BuilderStatus,
    pub summary: String,
    /// The subject line of the commit.
    pub subject: Option<String>,
    #[serde(rename = "tried")]
    pub attempted_approaches: Vec<String>,
    pub needs: Option<String>,
    pub observations: Vec<String>,
    /// The reason that the goal needs a plan, from a builder that may request one.
    #[serde(rename = "split", skip_serializing_if = "Option::is_none")]
    pub plan_request: Option<String>,
    /// The reason that the task changes what existing tests expect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_change_reason: Option<String>,
    pub cause: Option<String>,
    pub fix: Option<String>,
    /// The regression test to write.
    pub test: Option<String>,
    pub test_command: Option<String>,
    /// The 1-based numbers of the proposals, best first.
    pub ranking: Vec<usize>,
    /// A more precise wording of the goal.
    #[serde(rename = "sharper")]
    pub refined_goal: Option<String>,
    /// The 1-based number of the best plan or candidate.
    pub choice: Option<usize>,
    pub lessons: Vec<LessonDraft>,
}

/// A lesson that the retro role proposes or the curator role revises.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LessonDraft {
    pub action: LessonAction,
    pub title: String,
    pub text: String,
    pub evidence: String,
    pub paths: Vec<String>,
    /// The ids of the stored lessons that this one replaces.
    pub replaces: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LessonAction {
    #[default]
    Keep,
    Reject,
    /// The lessons in `replaces` are obsolete.
    Archive,
    /// The lesson recurs, and belongs in the project's rules.
    Rule,
}

impl BuilderReport {
    pub fn parse(answer: &Value) -> Result<Self, String> {
        let fields = collect_fields(answer, "the answer")?;
        require_enum_value(&fields, "status", &["done", "blocked"])?;
        let mut report: Self = deserialize_fields(fields)?;
        report.summary = truncate_words(report.summary.trim(), MAX_SUMMARY_WORDS);
        report.test_change_reason.take_if(|reason| reason.trim().is_empty());
        Ok(report)
    }
}

/// A planner's answer. Its plan is well formed but not yet validated.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanAnswer {
    pub goal: String,
    pub plan: Plan,
    pub questions: Vec<String>,
}

impl PlanAnswer {
    pub fn parse(answer: &Value) -> Result<Self, String> {
        let mut fields = collect_fields(answer, "the answer")?;
        let goal: String = take_field(&mut fields, "goal")?;
        let questions: Vec<String> = take_field(&mut fields, "questions")?;
        let tasks = take_object_list(&mut fields, "task", parse_task)?;
        if tasks.is_empty() && questions.is_empty() {
            return Err("`task` must list at least one task".into());
        }
        Ok(Self { plan: Plan { goal: goal.clone(), tasks }, goal, questions })
    }
}

/// Parses one task. `agent` is ignored, because only the user chooses a task's agent.
fn parse_task(mut fields: Fields) -> Result<Task, String> {
    if fields.contains_key("run") {
        return Err("a planned task cannot have `run`; give it a `prompt`".into());
    }
    let name =
        take_required_string(&mut fields, "name")?.parse().map_err(|error| format!("{error}"))?;
    let role: Option<String> = take_field(&mut fields, "role")?;
    let work = TaskWork::Prompt(take_required_string(&mut fields, "prompt")?);
    let after = take_field(&mut fields, "after")?;
    fields.retain(|key, _| list_contract_properties().any(|(contract_key, _)| contract_key == key));
    let role = role.unwrap_or_else(|| DEFAULT_ROLE.into());
    Ok(Task { name, role, agent: None, work, after, contract: deserialize_fields(fields)? })
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReviewVerdict {
    Approve,
    #[default]
    Changes,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub path: Option<String>,
    pub line: Option<u32>,
    pub issue: String,
    pub fix: Option<String>,
}

/// Formats the finding as `high src/login.rs:40: description`.
impl std::fmt::Display for Finding {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { severity, issue, .. } = self;
        match (&self.path, self.line) {
            (Some(path), Some(line)) => write!(formatter, "{severity} {path}:{line}: {issue}"),
            (Some(path), None) => write!(formatter, "{severity} {path}: {issue}"),
            (None, _) => write!(formatter, "{severity}: {issue}"),
        }
    }
}

impl Finding {
    /// Formats the finding with its suggested fix, for the builder's prompt.
    pub fn format_with_fix(&self) -> String {
        self.fix.as_ref().map_or(self.to_string(), |fix| format!("{self}\n  suggested fix: {fix}"))
    }
}

/// A reviewer's answer. Only the product manager fills `questions`, `criteria` and `assumptions`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Review {
    pub verdict: ReviewVerdict,
    pub findings: Vec<Finding>,
    pub questions: Vec<String>,
    pub criteria: Vec<String>,
    pub assumptions: Vec<String>,
    /// The acceptance criteria that the verifier could not check.
    pub unchecked: Vec<String>,
}

impl Review {
    pub fn parse(answer: &Value) -> Result<Self, String> {
        let mut fields = collect_fields(answer, "the answer")?;
        require_enum_value(&fields, "verdict", &["approve", "changes"])?;
        let findings = take_object_list(&mut fields, "findings", parse_finding)?;
        Ok(Self { findings, ..deserialize_fields(fields)? })
    }
}

fn parse_finding(mut fields: Fields) -> Result<Finding, String> {
    require_enum_value(&fields, "severity", &["critical", "high", "medium", "low"])?;
    // The line number is informational, so "40" and "40-52" are accepted instead of causing a
    // retry.
    let line = fields.remove("line").and_then(|line| {
        let line = line.to_string();
        line.split(|character: char| !character.is_ascii_digit())
            .find_map(|digits| digits.parse().ok())
    });
    fields.entry("issue").or_insert_with(|| "(not described)".into());
    Ok(Finding { line: line.filter(|&line| line > 0), ..deserialize_fields(fields)? })
}

type Fields = Map<String, Value>;

/// Returns the fields of the object `value`, except null or blank ones, which a strict schema
/// forces an agent to send. `description` names `value` in the error.
fn collect_fields(value: &Value, description: &str) -> Result<Fields, String> {
    let object =
        value.as_object().ok_or_else(|| format!("{description} must be one JSON object"))?;
    let is_blank = |value: &Value| value.as_str().is_some_and(|text| text.trim().is_empty());
    let present_fields = object.iter().filter(|(_, value)| !value.is_null() && !is_blank(value));
    Ok(present_fields.map(|(key, value)| (key.clone(), value.clone())).collect())
}

fn require_enum_value(fields: &Fields, key: &str, allowed_values: &[&str]) -> Result<(), String> {
    let alternatives = allowed_values.join("\" or \"");
    match fields.get(key) {
        Some(Value::String(value)) if allowed_values.contains(&value.as_str()) => Ok(()),
        Some(invalid_value) => {
            Err(format!("`{key}` must be \"{alternatives}\", not {invalid_value}"))
        }
        None => Err(format!("`{key}` is missing; it must be \"{alternatives}\"")),
    }
}

fn take_field<T: DeserializeOwned + Default>(fields: &mut Fields, key: &str) -> Result<T, String> {
    let Some(value) = fields.remove(key) else { return Ok(T::default()) };
    serde_json::from_value(value).map_err(|error| format!("`{key}`: {error}"))
}

fn take_required_string(fields: &mut Fields, key: &str) -> Result<String, String> {
    take_field::<Option<String>>(fields, key)?.ok_or_else(|| format!("`{key}` is missing"))
}

fn take_object_list<T>(
    parent: &mut Fields,
    key: &str,
    parse: fn(Fields) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let items: Vec<Value> = take_field(parent, key)?;
    let results = items.iter().zip(1..).map(|(item, number)| {
        let item = collect_fields(item, "the item").and_then(parse);
        item.map_err(|error| format!("item {number} of `{key}`: {error}"))
    });
    results.collect()
}

fn deserialize_fields<T: DeserializeOwned>(fields: Fields) -> Result<T, String> {
    serde_path_to_error::deserialize(Value::Object(fields))
        .map_err(|error| format!("`{}`: {}", error.path(), error.inner()))
}

fn truncate_words(text: &str, max_word_count: usize) -> String {
    let words: Vec<_> = text.split_whitespace().take(max_word_count + 1).collect();
    if words.len() > max_word_count {
        format!("{}...", words[..max_word_count].join(" "))
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn malformed_review_is_rejected() {
        let create_review = |finding| json!({"verdict": "approve", "findings": [finding]});
        for (answer, error) in [
            (json!({}), "`verdict` is missing"),
            (json!(["approve"]), "must be one JSON object"),
            (json!({"verdict": "lgtm"}), r#"must be "approve" or "changes", not "lgtm""#),
            (json!({"verdict": {"approve": null}}), "`verdict` must be"),
            (json!({"verdict": "approve", "findings": "SQL injection"}), "`findings`"),
            (create_review(json!({"issue": "x"})), "item 1 of `findings`: `severity` is missing"),
            (create_review(json!({"severity": "severe"})), "`severity` must be"),
            (create_review(json!("SQL injection")), "must be one JSON object"),
        ] {
            let message = Review::parse(&answer).unwrap_err();
            assert!(message.contains(error), "{answer}: {message}");
        }
    }

    #[test]
    fn tolerates_fields_that_affect_no_decision() {
        let finding = json!({"severity": "high", "path": "a.rs", "line": "40-52", "issue": "x"});
        let answer = json!({"verdict": "changes", "findings": [finding], "criteria": null, "n": 1});
        assert_eq!(Review::parse(&answer).unwrap().findings[0].to_string(), "high a.rs:40: x");

        let answer = json!({"status": "done", "summary": "word ".repeat(400), "needs": ""});
        let report = BuilderReport::parse(&answer).unwrap();
        assert_eq!((report.summary.split(' ').count(), report.needs), (MAX_SUMMARY_WORDS, None));
    }

    #[test]
    fn planned_task_accepts_plan_file_keys() {
        let task = json!({"name": "api", "prompt": "Add it", "role": null, "run": null,
            "agent": "other", "allow": ["src/**"], "max_files": 3, "grant": null, "why": "x"});
        let task = &PlanAnswer::parse(&json!({"goal": "g", "task": [task]})).unwrap().plan.tasks[0];
        assert_eq!((task.role.as_str(), &task.agent), (DEFAULT_ROLE, &None));
        assert_eq!(task.contract.allow, Some(vec!["src/**".parse().unwrap()]));
        assert_eq!(task.contract.max_files, Some(3));
    }

    #[test]
    fn malformed_plan_error_names_the_field() {
        for (task, error) in [
            (json!({"name": "a", "prompt": "p", "run": "sh x"}), "cannot have `run`"),
            (json!({"name": "a"}), "`prompt` is missing"),
            (json!({"name": "../a", "prompt": "p"}), "cannot name a strand"),
            (json!({"name": "a", "prompt": "p", "max_files": "few"}), "`max_files`"),
        ] {
            let message = PlanAnswer::parse(&json!({"task": [task]})).unwrap_err();
            assert!(
                message.starts_with("item 1 of `task`") && message.contains(error),
                "{message}"
            );
        }
        assert!(PlanAnswer::parse(&json!({"goal": "g"})).is_err());
    }
}
