//! Extracts shell commands from the file of a task runner, without evaluating the file.

use serde_json::Value;

use super::runners::TaskFormat;

/// The keys of a task whose values are commands. Other keys, such as `sources`, name files that a
/// strand must be able to change.
const COMMAND_KEYS: &[&str] = &[
    "run",
    "file",
    "cmd",
    "command",
    "commands",
    "shell",
    "script",
    "sequence",
    "composite",
    "options",
];

/// Returns the commands in `text` that the runner may execute when it is called with `arguments`.
pub fn list_task_commands(text: &str, format: TaskFormat, arguments: &[String]) -> Vec<String> {
    match format {
        TaskFormat::Table(key) => list_table_commands(text, key, arguments),
        TaskFormat::Blocks(keys) => list_block_commands(text, keys),
        TaskFormat::Code => list_literal_commands(text),
        TaskFormat::ScriptDirectory | TaskFormat::Opaque => Vec::new(),
    }
}

/// Returns the commands of the tasks that `arguments` name, and of the tasks that those mention.
fn list_table_commands(text: &str, key: &str, arguments: &[String]) -> Vec<String> {
    let document: Value =
        serde_json::from_str(text).ok().or_else(|| toml::from_str(text).ok()).unwrap_or_default();
    let table = key.split_terminator('.').fold(&document, |value, segment| &value[segment]);
    let mut unvisited_tasks: Vec<_> = table.as_object().into_iter().flatten().collect();
    let mut pending_words = arguments.to_vec();
    pending_words.push("default".into());
    let mut commands = Vec::new();
    while let Some(word) = pending_words.pop() {
        let is_match = |name: &str| match word.split_once('*') {
            Some((prefix, _)) => !prefix.is_empty() && name.starts_with(prefix),
            None => name == word,
        };
        for (_, task) in unvisited_tasks.extract_if(.., |(name, _)| is_match(name)) {
            collect_commands(task, &mut commands);
            let definition = task.to_string().replace("\\n", " ");
            pending_words.extend(definition.split(['"', ' ', '@']).map(str::to_owned));
        }
    }
    commands
}

fn collect_commands(task: &Value, commands: &mut Vec<String>) {
    match task {
        Value::String(command) => commands.push(command.clone()),
        Value::Array(steps) => steps.iter().for_each(|step| collect_commands(step, commands)),
        Value::Object(fields) => {
            let arguments = task["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if let Some(program) = task["command"].as_str() {
                commands.push(arguments.fold(program.to_owned(), |line, word| line + " " + word));
            }
            for value in COMMAND_KEYS.iter().filter_map(|key| fields.get(*key)) {
                collect_commands(value, commands);
            }
        }
        _ => {}
    }
}

/// Returns the value of each of `keys`, and each line of the block that is indented under it.
fn list_block_commands(text: &str, keys: &[&str]) -> Vec<String> {
    let mut commands = Vec::new();
    let mut block_indent = None;
    for line in text.replace("\\\n", " ").lines().filter(|line| !line.trim().is_empty()) {
        let content = line.trim_start_matches([' ', '\t', '-']);
        let indent = line.len() - content.len();
        block_indent = block_indent.filter(|block_indent| indent > *block_indent);
        let command = match content.split_once([':', '=']) {
            Some((key, value)) if keys.contains(&key.trim_end()) => {
                block_indent = block_indent.or(Some(indent));
                value.trim()
            }
            _ if block_indent.is_some() => content.trim_end(),
            _ => continue,
        };
        let strip_delimiters =
            |(opener, closer)| command.strip_prefix(opener)?.strip_suffix(closer);
        match strip_delimiters(('[', ']')) {
            Some(list) => commands
                .extend(list.split(',').map(|item| item.trim_matches([' ', '"', '\'']).to_owned())),
            None => {
                let unquoted = [('"', '"'), ('\'', '\'')].into_iter().find_map(strip_delimiters);
                commands.push(unquoted.unwrap_or(command).to_owned());
            }
        }
    }
    commands
}

/// Returns the string literals, joined by spaces, of each line that calls a command runner.
fn list_literal_commands(text: &str) -> Vec<String> {
    let is_call = |line: &&str| {
        let mut words = line.trim_start().split([' ', '(', '.']).take(2);
        words.any(|word| ["run", "sh", "system", "call", "check_call"].contains(&word))
    };
    let join_literals =
        |line: &str| line.split(['"', '\'']).skip(1).step_by(2).collect::<Vec<_>>().join(" ");
    text.lines().filter(is_call).map(join_literals).collect()
}
