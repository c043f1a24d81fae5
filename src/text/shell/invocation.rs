//! Determines what a command's words execute: the program behind its wrappers, or a shell's input.

const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh"];

/// Programs that execute their arguments as a command.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "env", "exec", "command", "time", "timeout", "nice", "nohup", "xargs", "xvfb-run", "npx", "bunx",
    "cross-env", "c8", "nyc",
];

/// The options of each wrapper that take the next word as their value.
const WRAPPER_VALUE_OPTIONS: &[(&str, &[&str])] = &[
    ("env", &["-u", "--unset", "-C", "--chdir"]),
    ("exec", &["-a"]),
    ("npx", &["-p", "--package"]),
    ("time", &["-f", "--format", "-o", "--output"]),
    ("timeout", &["-s", "--signal"]),
    ("xargs", &["-a", "-d", "-E", "-I"]),
];

/// Programs that execute the arguments after `run` as a command.
const LAUNCHERS: &[&str] =
    &["uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "bundle", "coverage"];

/// Programs that execute the arguments after `exec` as a command.
#[rustfmt::skip]
const EXEC_LAUNCHERS: &[&str] = &[
    "bundle", "bundler", "npm", "pnpm", "yarn", "lerna", "composer", "mise", "asdf", "rbenv", "pyenv",
    "nodenv", "goenv", "fnm", "pixi", "opam", "stack", "cabal", "dune", "carton",
];

/// The source of the code that a shell executes.
#[derive(Debug, PartialEq, Eq)]
pub enum ShellInput<'a> {
    /// The operand of `-c`.
    Code(&'a str),
    File,
    Stdin,
}

pub fn is_shell(program: &str) -> bool {
    SHELLS.contains(&program)
}

/// Returns true if the file at `path` is a shell script, by the `#!` line of its `content` or,
/// without one, by its name.
pub fn is_script(path: &str, content: &str) -> bool {
    match content.strip_prefix("#!").and_then(|rest| rest.lines().next()) {
        Some(line) => line.split_whitespace().any(|word| word.ends_with("sh")),
        None => path.ends_with("sh") || !path.rsplit('/').next().unwrap_or(path).contains('.'),
    }
}

/// Returns where a shell that is started with `arguments` reads its code.
pub fn classify_shell_input(arguments: &[String]) -> ShellInput<'_> {
    let mut flags = String::new();
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        if !argument.starts_with(['-', '+']) {
            return if flags.contains('c') {
                ShellInput::Code(argument)
            } else if flags.contains('s') || argument == "/dev/stdin" {
                ShellInput::Stdin
            } else {
                ShellInput::File
            };
        }
        let takes_value = if argument.starts_with("--") {
            argument == "--rcfile" || argument == "--init-file"
        } else {
            flags.push_str(argument);
            argument.contains(['o', 'O'])
        };
        if takes_value {
            arguments.next();
        }
    }
    ShellInput::Stdin
}

/// Returns `words` from the wrapped program on, without wrappers such as `timeout 5` or `uv run`.
pub fn strip_wrappers(mut words: &[String]) -> &[String] {
    let mut value_options: &[&str] = &[];
    loop {
        words = match words {
            [program, subcommand, rest @ ..] if is_launcher(program, subcommand) => rest,
            [option, _, rest @ ..] if value_options.contains(&option.as_str()) => rest,
            [word, rest @ ..] if is_wrapper_word(word) => {
                if WRAPPERS.contains(&word.as_str()) {
                    let entry = WRAPPER_VALUE_OPTIONS.iter().find(|(name, _)| name == word);
                    value_options = entry.map_or(&[], |(_, options)| options);
                }
                rest
            }
            _ => return words,
        }
    }
}

/// Returns true if `program` executes the arguments after `subcommand` as a command.
fn is_launcher(program: &str, subcommand: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    match subcommand {
        "run" => LAUNCHERS.contains(&name),
        "exec" => EXEC_LAUNCHERS.contains(&name),
        _ => false,
    }
}

/// Returns true if `word` is a wrapper, or an assignment, option or number that one accepts.
fn is_wrapper_word(word: &str) -> bool {
    WRAPPERS.contains(&word)
        || word.contains('=')
        || word.starts_with(|character: char| character == '-' || character.is_ascii_digit())
}
