//! Parses plan files. `model::run::plan` validates them, and this module maps each error to a line.

use std::path::Path;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::document::{self, KeySegment, TomlDocument, TomlNode};
use crate::model::contract::Contract;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::run::plan::{DEFAULT_ROLE, Plan, Task, TaskWork};
use crate::model::strand::name::StrandName;
use crate::text;

const ERROR_CODE: ErrorCode = ErrorCode::BadPlan;

/// The keys of a task that are not contract keys.
const TASK_KEYS: &[&str] =
    &["task.name", "task.role", "task.agent", "task.prompt", "task.run", "task.after"];

pub fn read_file(path: &Path) -> Result<Plan> {
    Ok(decode_plan(&TomlDocument::read_file(path, ERROR_CODE)?)?)
}

pub fn parse(text: &str, file_label: &str) -> Result<Plan> {
    Ok(decode_plan(&TomlDocument::new(text.as_bytes(), file_label, ERROR_CODE)?)?)
}

pub fn to_toml(plan: &Plan) -> String {
    #[derive(Serialize)]
    struct SerializedTask<'a> {
        name: &'a StrandName,
        role: Option<&'a str>,
        agent: Option<&'a str>,
        #[serde(flatten)]
        work: &'a TaskWork,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        after: &'a [StrandName],
        #[serde(flatten)]
        contract: &'a Contract,
    }
    let tasks = plan.tasks.iter().map(|task| SerializedTask {
        name: &task.name,
        role: Some(task.role.as_str()).filter(|role| *role != DEFAULT_ROLE),
        agent: task.agent.as_deref(),
        work: &task.work,
        after: &task.after,
        contract: &task.contract,
    });
    toml::to_string(&PlanFile { goal: Some(plan.goal.clone()), task: tasks.collect() })
        .expect("a plan is made of tables, strings, numbers and lists")
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile<T> {
    goal: Option<String>,
    #[serde(default = "Vec::new")]
    task: Vec<T>,
}

fn decode_plan(document: &TomlDocument) -> Result<Plan, CommandError> {
    let root = document.parse_root()?;
    let plan_file: PlanFile<toml::Table> = document.decode_node(root.clone(), &[])?;
    let nodes = root.get_ref().get("task").and_then(|tasks| tasks.get_ref().as_array());
    let tasks = nodes.into_iter().flatten().map(|node| decode_task(document, node.clone()));
    let tasks: Vec<Task> = tasks.collect::<Result<_, _>>()?;
    let goal =
        plan_file.goal.unwrap_or_else(|| text::format_list(tasks.iter().map(|task| &task.name)));
    let plan = Plan { goal, tasks };
    let Some(error) = plan.validate().into_iter().next() else { return Ok(plan) };
    let path = match error.task_index {
        Some(index) => {
            vec![KeySegment::Key("task"), KeySegment::Index(index), KeySegment::Key(error.key)]
        }
        None => vec![KeySegment::Key(error.key)],
    };
    Err(document.create_key_error(&path, error.message).with_hint(error.hint))
}

fn decode_task(document: &TomlDocument, mut node: TomlNode) -> Result<Task, CommandError> {
    let span = node.span();
    let name: Option<StrandName> = extract_field(document, &mut node, "name")?;
    let role =
        extract_field(document, &mut node, "role")?.unwrap_or_else(|| DEFAULT_ROLE.to_owned());
    let agent = extract_field(document, &mut node, "agent")?;
    let prompt = extract_field(document, &mut node, "prompt")?;
    let command = extract_field(document, &mut node, "run")?;
    let after = extract_field(document, &mut node, "after")?.unwrap_or_default();
    // Report unknown keys before missing ones, because a misspelled key causes both errors.
    let contract = document.decode_node(node, TASK_KEYS)?;
    let Some(name) = name else {
        return Err(document
            .create_error(span, "this task has no name")
            .with_hint(r#"add name = "...""#));
    };
    let work = match (prompt, command) {
        (Some(prompt), None) => TaskWork::Prompt(prompt),
        (None, Some(command)) => TaskWork::Run(command),
        (prompt, _) => {
            let quantifier =
                if prompt.is_some() { "both `prompt` and" } else { "neither `prompt` nor" };
            return Err(document
                .create_error(span, format!("task {name} has {quantifier} `run`"))
                .with_hint(
                    "set exactly one of them: `prompt` for an agent, or `run` for a shell command",
                ));
        }
    };
    Ok(Task { name, role, agent, work, after, contract })
}

fn extract_field<T: DeserializeOwned>(
    document: &TomlDocument,
    table: &mut TomlNode,
    key: &str,
) -> Result<Option<T>, CommandError> {
    document::remove_key(table, key).map(|node| document.decode_node(node, &[])).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str = "goal = \"Café\"\n\n[[task]]\nname = \"a\"\nprompt = \"\"\"\none\ntwo\"\"\"\n\
        allow = [\"a/**\"]\nmax_files = 2\n\n[[task]]\nname = \"b\"\nrole = \"qa\"\nrun = \"true\"\n\
        after = [\"a\"]\n";

    #[test]
    fn plan_round_trips_and_accepts_bom_and_crlf() {
        let plan = parse(PLAN, "p").unwrap();
        assert_eq!(plan.tasks[0].work, TaskWork::Prompt("one\ntwo".into()));
        assert_eq!(plan.tasks[0].contract.max_files, Some(2));
        assert_eq!(parse(&to_toml(&plan), "p").unwrap(), plan);
        assert_eq!(parse(&format!("\u{feff}{}", PLAN.replace('\n', "\r\n")), "p").unwrap(), plan);
    }

    #[test]
    fn parse_error_includes_line_cause_and_hint() {
        for (original, replacement, expected_message, expected_hint) in [
            ("goal", "gaol", "p:1: unknown key `gaol`", "`goal`"),
            ("allow", "alow", "p:8: unknown key `task.alow`", "`allow`"),
            ("prompt", "promt", "p:5: unknown key `task.promt`", "`prompt`"),
            ("[\"a/**\"]", "\"a\"", "p:8: `task.allow` must be a list", "[\""),
            ("[\"a/**\"]", "[]", "p:8: `allow` is empty", "leave it out"),
            ("a/**", "!a", "p:8: `task.allow`", ""),
            ("= 2", "= -2", "p:9: `task.max_files` must be a whole number", "5"),
            ("= 2", "= ", "p:9: ", "max_files ="),
            ("\"b\"", "\"../x\"", "p:12: `task.name`: \"../x\" cannot name a strand", "name"),
            ("\"b\"", "\"A\"", "p:12: two tasks are named", "rename"),
            ("name = \"b\"", "", "p:11: this task has no name", "name ="),
            ("run = \"true\"", "", "p:11: task b has neither", "one of them"),
            ("role", "prompt", "p:11: task b has both", "one of them"),
            ("[\"a\"]", "[\"aa\"]", "p:15: task b comes after aa", "`a`"),
            ("max_files = 2", "after = [\"b\"]", "p:9: tasks wait for each other", "remove"),
            ("after = [\"a\"]", "allow = [\"a/x\"]", "p:15: tasks a and b both own a/x", "after"),
            (PLAN, "goal = \"x\"", "p:1: the plan has no tasks", "[[task]]"),
            (PLAN, "[task]\nname = \"x\"", "p:1: `task` must be a list", "[[task]]"),
        ] {
            let error = CommandError::from_error(
                &parse(&PLAN.replace(original, replacement), "p").unwrap_err(),
            );
            assert!(error.message.starts_with(expected_message), "{replacement}: {error:?}");
            assert!(
                error.hint.as_ref().unwrap().contains(expected_hint),
                "{replacement}: {error:?}"
            );
        }
    }
}
