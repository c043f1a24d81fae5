//! The sandbox's rules for reads, sockets and the network. Every credential and every service here
//! is a decoy that the test creates.

mod chat;
mod credentials;
mod denials;
mod kernels;
mod proxy;
mod tools;
mod worktree_root;

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::support::env::{CommandOutput, TestEnv};
use crate::support::fixtures::POLICY;

/// Creates a project outside `/tmp`, so that its jobs can have a private `/tmp`.
fn create_project(extra_policy: &str) -> TestEnv {
    let env = TestEnv::new_in("/var/tmp".as_ref());
    env.get_main_checkout().commit_files(&[
        (".team/config.toml", &format!("{POLICY}{extra_policy}")),
        (".gitignore", ".env\n"),
        ("src/lib.txt", "one\n"),
    ]);
    std::fs::create_dir(env.root.join("home/notes")).unwrap();
    env.compile_c_program("socket_client");
    env
}

/// Makes later commands see Landlock at `landlock_abi`, and `denied_syscalls` fail. An empty string
/// sets no limit.
fn limit_kernel(env: &TestEnv, landlock_abi: &str, denied_syscalls: &str) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/limit_kernel.c");
    let library = env.root.join("bin/limit_kernel.so");
    let mut command = Command::new("cc");
    command.args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&library);
    CommandOutput::from_command(&mut command).assert_success();
    env.set_env("LD_PRELOAD", library);
    env.set_env("LANDLOCK_ABI", landlock_abi);
    env.set_env("DENIED_SYSCALLS", denied_syscalls);
}

fn write_home_file(env: &TestEnv, path: &str, content: &str) {
    env.get_directory(env.root.join("home")).write_file(path, content);
}

fn add_sandbox_entry(env: &TestEnv, key: &str, value: &str) {
    env.get_main_checkout().run_git(["config", "--add", &format!("team.sandbox.{key}"), value]);
}

/// Runs `script` as an agent, and returns its stdout and stderr.
#[track_caller]
fn capture_agent_output(env: &TestEnv, script: &str) -> String {
    env.set_fake_agent(&format!(
        "({script}\n) > ~/notes/output 2>&1 < /dev/null; echo api > src/api.txt"
    ));
    env.start_api_task("--max-attempts 1").assert_success();
    env.read_note("output")
}

/// A server on loopback that answers every connection with 200, and records what it receives.
struct RecordingServer {
    port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl RecordingServer {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nresponse\n");
                let mut request = String::new();
                let _ = stream.read_to_string(&mut request);
                requests.lock().unwrap().push(request);
            }
        });
        server
    }

    fn list_requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
