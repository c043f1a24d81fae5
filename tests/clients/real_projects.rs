//! Small Make, npm, pip and Cargo projects that build offline, with variants of their files.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::support::env::{CommandOutput, TestEnv};
use crate::support::fresh_clone::RandomProject;

pub const MAKE_PROJECT: RandomProject = RandomProject {
    prepare: |env| prepare_project(env, &["make", "cc", "as", "ld"], "out\n"),
    files: &[
        (
            "Makefile",
            &[
                "test: out/app\n\tout/app\nout/app: main.c\n\t$(CC) -DSTATUS=0 -o $@ main.c\n",
                "test: out/app\n\tout/app\nout/app: main.c\n\t$(CC) -DSTATUS=1 -o $@ main.c\n",
                "test: out/app\n\tout/app\nout/app: main.c\n\t$(CC) -O1 -DSTATUS=0 -o $@ main.c\n",
                "test:\n\tout/app\n",
            ],
        ),
        ("offset.h", &["#define OFFSET 0\n", "#define OFFSET 1\n", "#define OFFSET (0)\n", ""]),
        (
            "main.c",
            &[
                "#include \"offset.h\"\nint main(void) { return STATUS + OFFSET; }\n",
                "#include \"offset.h\"\nint main(void) { return OFFSET + STATUS; }\n",
            ],
        ),
    ],
    setup_commands: &["mkdir -p out", "mkdir -p out && make"],
    test_command: "make test",
    output_directory: "out",
    generated_file: "out/app",
};

pub const NPM_PROJECT: RandomProject = RandomProject {
    prepare: |env| {
        prepare_project(env, &["node", "npm"], "node_modules\ndist\n");
        env.set_env("npm_config_offline", "true");
        env.set_env("npm_config_update_notifier", "false");
        let checkout = env.get_main_checkout();
        checkout.write_file(".npmrc", "install-links=true\n");
        checkout.write_file("dep/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
    },
    files: &[
        (
            "package.json",
            &[
                r#"{"dependencies": {"dep": "file:dep"}, "scripts": {"test": "node src/main.js"}}"#,
                r#"{"dependencies": {"dep": "file:dep"}, "scripts":
                    {"prepare": "mkdir -p dist && cp src/* dist", "test": "node dist/main.js"}}"#,
                r#"{"dependencies": {"dep": "file:dep"}, "scripts": {"test": "node dist/main.js"}}"#,
                r#"{"scripts": {"test": "node src/main.js"}}"#,
            ],
        ),
        ("dep/index.js", &["exports.code = 0", "exports.code = 1", "exports.code = +0"]),
        ("src/offset.js", &["exports.code = 0", "exports.code = 1", "exports.code = +0", ""]),
        ("src/main.js", &["process.exit(require('dep').code + require('./offset').code)"]),
    ],
    setup_commands: &[
        "npm install --no-package-lock --no-audit",
        "npm install --no-package-lock --no-audit --ignore-scripts",
    ],
    test_command: "npm test",
    output_directory: "node_modules/dep",
    generated_file: "node_modules/dep/index.js",
};

const BUILD_WHEELS_SCRIPT: &str = r"
import os, zipfile
os.mkdir('wheels')
for version, code in [(1, 0), (2, 1), (3, 0)]:
    with zipfile.ZipFile(f'wheels/dep-{version}-py3-none-any.whl', 'w') as wheel:
        info = f'dep-{version}.dist-info'
        wheel.writestr('dep.py', f'CODE = {code}')
        wheel.writestr(f'{info}/METADATA', f'Metadata-Version: 2.1\nName: dep\nVersion: {version}\n')
        wheel.writestr(f'{info}/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
        wheel.writestr(f'{info}/RECORD', '')
";

pub const PIP_PROJECT: RandomProject = RandomProject {
    prepare: |env| {
        prepare_project(env, &[], ".venv\n__pycache__\n");
        // The program on `PATH` may be a version manager's shim, which needs the user's environment.
        let script = "import sys; print(sys.executable)";
        let interpreter = CommandOutput::from_command(Command::new("python3").args(["-c", script]));
        symlink(interpreter.stdout.trim(), env.root.join("bin/python3")).unwrap();
        let mut command = env.get_main_checkout().build_command("python3");
        CommandOutput::from_command(command.args(["-c", BUILD_WHEELS_SCRIPT])).assert_success();
    },
    files: &[
        ("requirements.txt", &["-r pins.txt\n", "dep==3\n", "# none\n"]),
        ("pins.txt", &["dep==1\n", "dep==2\n", "dep==3\n"]),
        ("offset.py", &["CODE = 0\n", "CODE = 1\n", "CODE = +0\n", ""]),
        ("main.py", &["import dep, offset\nraise SystemExit(dep.CODE + offset.CODE)\n"]),
    ],
    setup_commands: &[
        "python3 -m venv .venv && .venv/bin/pip install -q --no-index -f wheels -r requirements.txt",
        "python3 -m venv .venv && .venv/bin/pip install -q --no-index -f wheels -r pins.txt",
    ],
    test_command: ".venv/bin/python main.py",
    output_directory: ".venv",
    generated_file: "$(echo .venv/lib/*/site-packages)/dep.py",
};

pub const CARGO_PROJECT: RandomProject = RandomProject {
    prepare: |env| {
        prepare_project(env, &["cc", "ld"], "target\nCargo.lock\n");
        let sysroot = CommandOutput::from_command(Command::new("rustc").arg("--print=sysroot"));
        for tool in ["cargo", "rustc"] {
            let program = Path::new(sysroot.stdout.trim()).join("bin").join(tool);
            symlink(program, env.root.join("bin").join(tool)).unwrap();
        }
        let manifest = "[package]\nname = 'dep'\nedition = '2024'\n[features]\nbroken = []\n";
        env.get_main_checkout().write_file("dep/Cargo.toml", manifest);
    },
    files: &[
        (
            "Cargo.toml",
            &[
                "package = {name = 'app', edition = '2024'}\ndependencies.dep.path = 'dep'\n",
                "package = {name = 'app', edition = '2021'}\ndependencies.dep.path = 'dep'\n",
                "package = {name = 'renamed', edition = '2024'}\ndependencies.dep.path = 'dep'\n",
                "package = {name = 'app', edition = '2024'}\n\
                 dependencies.dep = {path = 'dep', features = ['broken']}\n",
            ],
        ),
        (
            "dep/src/lib.rs",
            &[
                "pub const CODE: i32 = cfg!(feature = \"broken\") as i32;",
                "pub const CODE: i32 = 0;",
                "pub const CODE: i32 = 1;",
            ],
        ),
        ("src/offset.rs", &["pub const CODE: i32 = 0;", "pub const CODE: i32 = 1;", ""]),
        (
            "src/main.rs",
            &["mod offset; fn main() { std::process::exit(dep::CODE + offset::CODE) }"],
        ),
    ],
    setup_commands: &["cargo fetch --offline", "cargo build --offline"],
    test_command: "cargo build --offline && target/debug/app",
    output_directory: "target/debug",
    generated_file: "target/debug/app",
};

fn prepare_project(env: &TestEnv, programs: &[&str], gitignore: &str) {
    for program in programs {
        let path = which::which(program).unwrap_or_else(|_| panic!("{program} is not installed"));
        symlink(path, env.root.join("bin").join(program)).unwrap();
    }
    env.get_main_checkout().write_file(".gitignore", gitignore);
}
