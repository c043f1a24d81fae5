//! The table of task runners, other than make, just and the Node.js package managers.

pub struct TaskRunner {
    /// The program names. A name with a space also requires that subcommand.
    pub programs: &'static [&'static str],
    /// The options whose value is an additional file, in the format of the first of `files`.
    pub file_options: &'static [&'static str],
    pub directory_options: &'static [&'static str],
    pub files: &'static [TaskFiles],
}

/// Files of one format, relative to the runner's working directory.
pub struct TaskFiles {
    pub paths: &'static [&'static str],
    pub format: TaskFormat,
    /// The protected dotted keys, or none if the whole file is protected.
    pub protected_keys: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum TaskFormat {
    /// TOML or JSON with a table of tasks at this dotted key.
    Table(&'static str),
    /// YAML or INI with commands in the indented blocks of these keys.
    Blocks(&'static [&'static str]),
    /// Python or Ruby code with commands in string literals.
    Code,
    /// A directory with one script for each task.
    ScriptDirectory,
    /// A file or directory that is not searched for commands.
    Opaque,
}

use TaskFormat::{Blocks, Code, Opaque, ScriptDirectory, Table};

const fn protect_files(paths: &'static [&'static str], format: TaskFormat) -> TaskFiles {
    TaskFiles { paths, format, protected_keys: &[] }
}

const fn protect_keys(
    paths: &'static [&'static str],
    format: TaskFormat,
    protected_keys: &'static [&'static str],
) -> TaskFiles {
    TaskFiles { paths, format, protected_keys }
}

const NO_OPTIONS: TaskRunner =
    TaskRunner { programs: &[], file_options: &[], directory_options: &[], files: &[] };

#[rustfmt::skip]
const TASK_RUNNERS: &[TaskRunner] = &[
    TaskRunner {
        programs: &["mise"],
        directory_options: &["-C", "--cd"],
        files: &[
            protect_keys(
                &[
                    "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", "mise.ci.toml",
                    "mise/config.toml", ".mise/config.toml", ".config/mise.toml",
                    ".config/mise/config.toml",
                ],
                Table("tasks"),
                &["task*", "env", "vars", "hooks", "settings"],
            ),
            protect_files(
                &["mise-tasks", ".mise-tasks", "mise/tasks", ".mise/tasks", ".config/mise/tasks"],
                ScriptDirectory,
            ),
            protect_files(&[".config/mise/conf.d", ".mise/conf.d", "mise/conf.d"], Opaque),
        ],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["task", "go-task"],
        file_options: &["-t", "--taskfile"],
        directory_options: &["-d", "--dir"],
        files: &[protect_files(
            &[
                "Taskfile.yml", "Taskfile.yaml", "taskfile.yml", "taskfile.yaml",
                "Taskfile.dist.yml", "Taskfile.dist.yaml", "taskfile.dist.yml", "taskfile.dist.yaml",
            ],
            Blocks(&["cmds", "cmd"]),
        )],
    },
    TaskRunner {
        programs: &["task"],
        files: &[protect_keys(&["pyproject.toml"], Table("tool.taskipy.tasks"), &["tool.taskipy"])],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["tox"],
        file_options: &["-c", "--conf"],
        files: &[
            protect_files(&["tox.ini"], Blocks(&["commands", "commands_pre", "commands_post"])),
            protect_files(&["tox.toml", "toxfile.py"], Opaque),
        ],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["nox"],
        file_options: &["-f", "--noxfile"],
        files: &[protect_files(&["noxfile.py"], Code)],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["invoke", "inv"],
        directory_options: &["-r", "--search-root"],
        files: &[
            protect_files(&["tasks.py"], Code),
            protect_files(&["tasks", "invoke.yaml", "invoke.yml", "invoke.json", "invoke.py"], Opaque),
        ],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["doit"],
        file_options: &["-f", "--file"],
        files: &[protect_files(&["dodo.py"], Code), protect_files(&["doit.cfg"], Opaque)],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["poe", "poethepoet", "poetry poe"],
        directory_options: &["-C", "--directory", "--root"],
        files: &[
            protect_keys(&["pyproject.toml"], Table("tool.poe.tasks"), &["tool.poe"]),
            protect_files(&["poe_tasks.toml", "poe_tasks.json"], Table("tasks")),
            protect_files(&["poe_tasks.yaml"], Blocks(&["cmd", "shell"])),
        ],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["pdm"],
        files: &[protect_keys(&["pyproject.toml"], Table("tool.pdm.scripts"), &["tool.pdm.scripts"])],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["hatch"],
        files: &[
            protect_keys(&["hatch.toml"], Table("envs.default.scripts"), &["envs.*.scripts"]),
            protect_keys(
                &["pyproject.toml"],
                Table("tool.hatch.envs.default.scripts"),
                &["tool.hatch.envs.*.scripts"],
            ),
        ],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["pipenv"],
        files: &[protect_keys(&["Pipfile"], Table("scripts"), &["scripts"])],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["pixi"],
        files: &[
            protect_keys(
                &["pixi.toml"],
                Table("tasks"),
                &["tasks", "activation", "feature.*.tasks", "target.*.tasks"],
            ),
            protect_keys(
                &["pyproject.toml"],
                Table("tool.pixi.tasks"),
                &[
                    "tool.pixi.tasks", "tool.pixi.activation", "tool.pixi.feature.*.tasks",
                    "tool.pixi.target.*.tasks",
                ],
            ),
        ],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["rake"],
        file_options: &["-f", "--rakefile"],
        directory_options: &["-C", "--directory"],
        files: &[
            protect_files(&["Rakefile", "rakefile", "Rakefile.rb", "rakefile.rb"], Code),
            protect_files(&["rakelib"], Opaque),
        ],
    },
    TaskRunner {
        programs: &["cargo make", "cargo-make", "makers"],
        file_options: &["--makefile"],
        directory_options: &["--cwd"],
        files: &[protect_files(&["Makefile.toml"], Table("tasks"))],
    },
    TaskRunner { programs: &["cargo xtask"], files: &[protect_files(&["xtask"], Opaque)], ..NO_OPTIONS },
    TaskRunner {
        programs: &["mage"],
        files: &[protect_files(&["magefile.go", "magefiles"], Opaque)],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["deno task"],
        file_options: &["-c", "--config"],
        files: &[protect_keys(&["deno.json", "deno.jsonc"], Table("tasks"), &["tasks"])],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["composer", "composer.phar"],
        directory_options: &["-d", "--working-dir"],
        files: &[protect_keys(&["composer.json"], Table("scripts"), &["scripts"])],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["turbo"],
        directory_options: &["--cwd"],
        files: &[protect_files(&["turbo.json", "turbo.jsonc"], Opaque)],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["nx"],
        files: &[
            protect_files(&["nx.json", ".nxignore"], Opaque),
            protect_keys(&["project.json"], Table("targets"), &["targets"]),
        ],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["gulp"],
        file_options: &["-f", "--gulpfile"],
        files: &[protect_files(&["gulpfile.js", "gulpfile.mjs", "gulpfile.cjs", "gulpfile.ts"], Opaque)],
        ..NO_OPTIONS
    },
    TaskRunner {
        programs: &["grunt"],
        file_options: &["--gruntfile"],
        files: &[protect_files(&["Gruntfile.js", "Gruntfile.cjs", "Gruntfile.coffee"], Opaque)],
        ..NO_OPTIONS
    },
    TaskRunner { programs: &["gradlew"], files: &[protect_files(&["gradle/wrapper"], Opaque)], ..NO_OPTIONS },
    TaskRunner { programs: &["mvn", "mvnw"], files: &[protect_files(&[".mvn"], Opaque)], ..NO_OPTIONS },
    TaskRunner { programs: &["bazel", "bazelisk"], files: &[protect_files(&[".bazelrc"], Opaque)], ..NO_OPTIONS },
];

/// Returns the task runners that `program` may be when it is called with `arguments`.
pub fn list_matching_runners(program: &str, arguments: &[String]) -> Vec<&'static TaskRunner> {
    // Remove the directory, and the version in `npx turbo@latest`.
    let name = program.rsplit('/').next().unwrap_or(program);
    let name = name.split('@').next().unwrap_or(name);
    let subcommand = arguments.iter().find(|argument| !argument.starts_with(['-', '+']));
    let is_match = |entry: &&str| match entry.split_once(' ') {
        Some((program, expected)) => {
            program == name && subcommand.is_some_and(|subcommand| subcommand == expected)
        }
        None => *entry == name,
    };
    TASK_RUNNERS.iter().filter(|runner| runner.programs.iter().any(is_match)).collect()
}
