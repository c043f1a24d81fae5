//! A plan: a goal split into tasks, each of which becomes a strand. The same validation applies to
//! plans that the user wrote and plans that a model wrote.

use std::collections::{HashMap, HashSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::model::contract::Contract;
use crate::model::strand::name::StrandName;
use crate::text;
use crate::text::digest::Digest;
use crate::text::secret::find_secrets;

pub const DEFAULT_ROLE: &str = "developer";

/// The maximum number of patterns in all `allow` lists. The overlap check is quadratic in it.
const MAX_PATTERN_COUNT: usize = 2000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub goal: String,
    pub tasks: Vec<Task>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub name: StrandName,
    pub role: String,
    /// The agent for this task, which overrides the run's agent.
    pub agent: Option<String>,
    pub work: TaskWork,
    /// The task's dependencies. It starts from their results as soon as they are green.
    pub after: Vec<StrandName>,
    pub contract: Contract,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskWork {
    /// A prompt for an agent.
    Prompt(String),
    /// A shell command that runs once.
    Run(String),
}

/// A validation error in a plan or a contract.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanError {
    /// The index of the invalid task, if the error is specific to one task.
    pub task_index: Option<usize>,
    /// The invalid key, as it is spelled in a plan or contract file.
    pub key: &'static str,
    pub message: String,
    pub hint: String,
}

impl PlanError {
    fn new(key: &'static str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { task_index: None, key, message: message.into(), hint: hint.into() }
    }

    fn with_task_index(self, task_index: usize) -> Self {
        Self { task_index: Some(task_index), ..self }
    }
}

/// The transitive dependencies of one task. Each key is the index of a dependency, and its value
/// is the index of the preceding task on a shortest path to that dependency.
type TransitiveDependencies = HashMap<usize, usize>;

/// Returns an error for each value of `contract` that is empty, cannot be satisfied or contains a
/// credential.
pub fn validate_contract(contract: &Contract) -> Vec<PlanError> {
    let mut errors = Vec::new();
    if contract.allow.as_ref().is_some_and(Vec::is_empty) && contract.shared.is_empty() {
        let hint = "list the paths that the strand owns, or leave it out for an open contract";
        errors.push(PlanError::new("allow", "`allow` is empty", hint));
    }
    for (key, limit) in [("max_files", contract.max_files), ("max_lines", contract.max_lines)] {
        if limit == Some(0) {
            let hint = "raise it, or leave it out for no limit";
            errors.push(PlanError::new(key, format!("`{key}` is 0"), hint));
        }
    }
    if let Some(command) = &contract.done_when {
        if command.trim().is_empty() {
            let hint = "set it to a command, or leave it out";
            errors.push(PlanError::new("done_when", "`done_when` is empty", hint));
        }
        errors.extend(find_credential_error("done_when", command));
    }
    errors
}

/// Returns an error if `command`, the value of `key`, contains a credential. Commands are stored
/// and displayed unredacted, because redaction would change their behavior.
fn find_credential_error(key: &'static str, command: &str) -> Option<PlanError> {
    let format = find_secrets(command.as_bytes()).first()?.format;
    let message =
        format!("`{key}` holds a credential ({format}), and commands are stored unredacted");
    Some(PlanError::new(key, message, "have the command read it from a file or a variable"))
}

impl Task {
    pub fn new(name: StrandName, role: &str, work: TaskWork, contract: Contract) -> Self {
        Self { name, role: role.into(), agent: None, work, after: Vec::new(), contract }
    }

    /// Returns true if a sentence in the task's prompt or command, or in `goal`, asks to fix the
    /// failing gate `gate_name`. This is a keyword heuristic.
    pub fn is_gate_fix(&self, gate_name: &str, goal: &str) -> bool {
        let (TaskWork::Prompt(work) | TaskWork::Run(work)) = &self.work;
        [work, goal].into_iter().flat_map(|text| text.split(['.', ';', '\n'])).any(|sentence| {
            let sentence = sentence.to_lowercase();
            let words: Vec<_> =
                sentence.split(|character: char| !character.is_alphanumeric()).collect();
            let has_any =
                |keywords: &str| keywords.split(' ').any(|keyword| words.contains(&keyword));
            let mentions_gate =
                has_any("test tests suite build ci lint gate gates") || has_any(gate_name);
            let mentions_failure = has_any("failing fails broken red");
            let requests_pass =
                has_any("fix repair mend make get") && has_any("pass passing green");
            let requests_fix = has_any("fix repair mend") && !has_any("add write with");
            mentions_gate && (mentions_failure || requests_pass || requests_fix)
        })
    }

    fn validate(&self) -> Vec<PlanError> {
        let (work_key, work) = match &self.work {
            TaskWork::Prompt(prompt) => ("prompt", prompt),
            TaskWork::Run(command) => ("run", command),
        };
        let fields =
            [(work_key, Some(work)), ("role", Some(&self.role)), ("agent", self.agent.as_ref())];
        let mut errors = Vec::new();
        for (key, value) in fields {
            if value.is_some_and(|value| value.trim().is_empty()) {
                let message = format!("task {} has an empty `{key}`", self.name);
                errors.push(PlanError::new(
                    key,
                    message,
                    format!("set `{key}` to a non-empty value"),
                ));
            }
        }
        if let TaskWork::Run(command) = &self.work {
            errors.extend(find_credential_error(work_key, command));
        }
        errors.extend(validate_contract(&self.contract));
        errors
    }
}

impl Plan {
    pub const MAX_TASK_COUNT: usize = 500;

    /// Returns the tasks in their written order, except that each task follows its dependencies.
    /// The plan must be valid.
    pub fn sort_topologically(&self) -> Vec<&Task> {
        let mut sorted_tasks = Vec::new();
        let mut sorted_names = HashSet::new();
        let is_ready = |task: &Task, sorted_names: &HashSet<&StrandName>| {
            !sorted_names.contains(&task.name)
                && task.after.iter().all(|name| sorted_names.contains(name))
        };
        while let Some(task) = self.tasks.iter().find(|task| is_ready(task, &sorted_names)) {
            sorted_names.insert(&task.name);
            sorted_tasks.push(task);
        }
        sorted_tasks
    }

    /// Groups the tasks by dependency depth, so that each group depends only on earlier groups.
    /// The plan must be valid.
    pub fn group_by_depth(&self) -> Vec<Vec<&Task>> {
        let mut groups: Vec<Vec<&Task>> = Vec::new();
        let mut depths = HashMap::new();
        for task in self.sort_topologically() {
            let depth = task.after.iter().map(|name| depths[name] + 1).max().unwrap_or(0);
            depths.insert(&task.name, depth);
            groups.resize_with(groups.len().max(depth + 1), Vec::new);
            groups[depth].push(task);
        }
        groups
    }

    /// Returns the prefix of the remote refs that store each task's result. It contains a digest of
    /// the plan, so the results of a different plan never match.
    pub fn get_result_ref_prefix(&self) -> String {
        format!("refs/team/plans/{:.12}/", Digest::from_value(self).as_str())
    }

    /// Returns the plan's validation errors. Cycles and overlapping contracts are checked only if
    /// all task names are valid.
    pub fn validate(&self) -> Vec<PlanError> {
        if let Some(error) = self.check_size() {
            return vec![error];
        }
        let mut errors = self.check_names();
        if errors.is_empty() {
            let dependencies = self.compute_transitive_dependencies();
            errors = match self.check_cycles(&dependencies) {
                Some(error) => vec![error],
                None => self.check_overlaps(&dependencies),
            };
        }
        for (index, task) in self.tasks.iter().enumerate() {
            errors.extend(task.validate().into_iter().map(|error| error.with_task_index(index)));
        }
        errors
    }

    fn check_size(&self) -> Option<PlanError> {
        let task_count = self.tasks.len();
        let pattern_count =
            self.tasks.iter().flat_map(|task| &task.contract.allow).flatten().count();
        let (message, hint) = if task_count == 0 {
            ("no tasks".to_owned(), "add a [[task]] with a `name` and a `prompt`")
        } else if task_count > Self::MAX_TASK_COUNT {
            (
                format!("{task_count} tasks, over the limit of {}", Self::MAX_TASK_COUNT),
                "split it into several plans",
            )
        } else if pattern_count > MAX_PATTERN_COUNT {
            (
                format!("{pattern_count} `allow` patterns, over the limit of {MAX_PATTERN_COUNT}"),
                "list directories rather than files",
            )
        } else {
            return None;
        };
        Some(PlanError::new("task", format!("the plan has {message}"), hint))
    }

    /// Returns an error for each duplicate task name, and each task with an unknown dependency.
    fn check_names(&self) -> Vec<PlanError> {
        let names: Vec<_> = self.tasks.iter().map(|task| task.name.as_str()).collect();
        let mut errors = Vec::new();
        for (index, Task { name, after, .. }) in self.tasks.iter().enumerate() {
            // Names become directories and refs, and some file systems are case-insensitive.
            let is_duplicate = names[..index]
                .iter()
                .any(|earlier_name| earlier_name.eq_ignore_ascii_case(name.as_str()));
            if is_duplicate {
                let message = format!("two tasks are named {name}");
                let hint = "rename one of them; task names are case-insensitive";
                errors.push(PlanError::new("name", message, hint).with_task_index(index));
            }
            if let Some(unknown_name) =
                after.iter().find(|dependency| !names.contains(&dependency.as_str()))
            {
                let closest_name =
                    text::find_closest_match(unknown_name.as_str(), names.iter().copied());
                let hint = match closest_name {
                    Some(closest_name) => format!("did you mean `{closest_name}`?"),
                    None => format!("the tasks are {}", text::format_list(names.iter().copied())),
                };
                let message =
                    format!("task {name} comes after {unknown_name}, which is not in the plan");
                errors.push(PlanError::new("after", message, hint).with_task_index(index));
            }
        }
        errors
    }

    /// Returns the transitive dependencies of each task, in the order of `tasks`.
    fn compute_transitive_dependencies(&self) -> Vec<TransitiveDependencies> {
        let index_by_name: HashMap<_, _> =
            self.tasks.iter().map(|task| &task.name).zip(0..).collect();
        let edges: Vec<Vec<usize>> = self
            .tasks
            .iter()
            .map(|task| task.after.iter().map(|name| index_by_name[name]).collect())
            .collect();
        (0..edges.len()).map(|start_index| search_breadth_first(&edges, start_index)).collect()
    }

    /// Returns an error that lists the tasks of the first dependency cycle, if there is one.
    fn check_cycles(&self, dependencies: &[TransitiveDependencies]) -> Option<PlanError> {
        let start_index =
            (0..dependencies.len()).find(|index| dependencies[*index].contains_key(index))?;
        let get_predecessor = |index: &usize| {
            let predecessor = dependencies[start_index][index];
            (predecessor != start_index).then_some(predecessor)
        };
        let mut cycle: Vec<usize> =
            std::iter::successors(Some(start_index), get_predecessor).collect();
        cycle.push(start_index);
        let names: Vec<_> =
            cycle.iter().rev().map(|index| self.tasks[*index].name.as_str()).collect();
        let message = format!("tasks wait for each other in a cycle: {}", names.join(" after "));
        let hint = "remove one of these from its `after`";
        Some(PlanError::new("after", message, hint).with_task_index(start_index))
    }

    /// Returns an error for each task that owns the same path as an earlier task, unless one of
    /// the two depends on the other.
    fn check_overlaps(&self, dependencies: &[TransitiveDependencies]) -> Vec<PlanError> {
        let check_pair = |first_index: usize, second_index: usize| {
            let is_ordered = dependencies[first_index].contains_key(&second_index)
                || dependencies[second_index].contains_key(&first_index);
            if is_ordered {
                return None;
            }
            let first_task = &self.tasks[first_index];
            let second_task = &self.tasks[second_index];
            let path = first_task.contract.find_overlap(&second_task.contract)?;
            let message =
                format!("tasks {} and {} both own {path}", first_task.name, second_task.name);
            let hint = format!(
                "narrow one `allow`, move the path to `shared`, or give {} after = [\"{}\"]",
                second_task.name, first_task.name
            );
            Some(PlanError::new("allow", message, hint).with_task_index(second_index))
        };
        (0..dependencies.len())
            .filter_map(|second_index| {
                (0..second_index).find_map(|first_index| check_pair(first_index, second_index))
            })
            .collect()
    }
}

/// Returns the tasks that are reachable from `start_index` in the adjacency list `edges`. The
/// result contains `start_index` only if that task is part of a cycle.
fn search_breadth_first(edges: &[Vec<usize>], start_index: usize) -> TransitiveDependencies {
    let mut predecessors = vec![None; edges.len()];
    let mut queue = VecDeque::from([start_index]);
    while let Some(index) = queue.pop_front() {
        for &dependency_index in &edges[index] {
            if predecessors[dependency_index].is_none() {
                predecessors[dependency_index] = Some(index);
                queue.push_back(dependency_index);
            }
        }
    }
    predecessors
        .into_iter()
        .enumerate()
        .filter_map(|(index, predecessor)| Some((index, predecessor?)))
        .collect()
}
