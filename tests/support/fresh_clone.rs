//! A seeded property test: over random histories, a strand lands if and only if a fresh clone of it
//! passes setup and the gate. A new strand passes the tests if and only if a fresh clone does,
//! whatever earlier strands wrote to their dependencies.
//!
//! `GIT_TEAM_LANDINGS` sets the number of landings, and `GIT_TEAM_SEED` the first history's seed.

use std::fs;

use crate::support::env::{TestDirectory, TestEnv};

const LANDINGS_PER_HISTORY: usize = 20;

/// The file of a commit that a strand starts from, and that the target then drops.
const DROPPED_FILE: &str = "dropped.txt";

/// A file's path and its possible contents. The first is the initial one, and `""` deletes the file.
pub type FileVariants = (&'static str, &'static [&'static str]);

pub struct RandomProject {
    /// Installs tools and writes the files that never change.
    pub prepare: fn(&TestEnv),
    pub files: &'static [FileVariants],
    /// The possible setup commands. The first is the initial one.
    pub setup_commands: &'static [&'static str],
    pub test_command: &'static str,
    /// An ignored directory, in which gates leave files.
    pub output_directory: &'static str,
    /// A file that setup or the build creates and the tests need, which gates and strands corrupt.
    pub generated_file: &'static str,
}

impl RandomProject {
    pub fn assert_verdicts_match_fresh_clones(&self, default_landing_count: usize) {
        let read_number = |name| std::env::var(name).ok().map(|value| value.parse().unwrap());
        let landing_count: usize =
            read_number("GIT_TEAM_LANDINGS").unwrap_or(default_landing_count);
        let first_seed = read_number("GIT_TEAM_SEED").unwrap_or(0);
        let mut verdicts = Vec::new();
        for (index, offset) in (0..landing_count).step_by(LANDINGS_PER_HISTORY).enumerate() {
            let history_length = LANDINGS_PER_HISTORY.min(landing_count - offset);
            verdicts.extend(self.run_history((first_seed + index) as u64, history_length));
        }
        assert!(verdicts.contains(&true) && verdicts.contains(&false), "one-sided: {verdicts:?}");
    }

    /// Creates the project at its initial commit.
    pub fn create_repository(&self) -> TestEnv {
        let env = TestEnv::new();
        (self.prepare)(&env);
        let checkout = env.get_main_checkout();
        for (path, variants) in self.files {
            write_variant(&checkout, path, variants[0]);
        }
        checkout.write_file("leftovers.sh", "true\n");
        self.commit_policy(&env, self.setup_commands[0]);
        env
    }

    fn run_history(&self, seed: u64, landing_count: usize) -> Vec<bool> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let env = self.create_repository();
        let mut setup_command = self.setup_commands[0];
        let mut verdicts = Vec::new();
        for index in 0..landing_count {
            if rng.u8(..8) == 0 {
                setup_command = rng.choice(self.setup_commands).unwrap();
                self.commit_policy(&env, setup_command);
            }
            let checkout = env.get_main_checkout();
            let rewrites_target = rng.u8(..6) == 0;
            if rewrites_target {
                checkout.commit_files(&[(DROPPED_FILE, "dropped\n")]);
            }
            let name = format!("s{index}");
            let should_prepare = rng.u8(..3) == 0;
            let setup_flag = if should_prepare { "" } else { "--no-setup" };
            let creation = env
                .run_team(&format!("new {name} {setup_flag} --grant '**' --may-remove-tests '**'"));
            let worktree = env.get_worktree(&name);
            if should_prepare {
                let context = format!("GIT_TEAM_SEED={seed}, strand {index}\n{}", creation.stderr);
                let is_green = creation.exit_code == Some(0)
                    && worktree.run_shell(self.test_command).exit_code == Some(0);
                let expected = is_green_in_clone(&env, None, &[setup_command, self.test_command]);
                assert_eq!(is_green, expected, "{context}");
                // Writes in place, so that the edit affects every hard link to the file.
                let path = self.generated_file;
                worktree.run_shell(&format!("test -f {path} && echo BUG > {path}"));
            } else {
                creation.assert_success();
            }
            for _ in 0..rng.usize(1..=2) {
                let (path, variants) = rng.choice(self.files).unwrap();
                write_variant(&worktree, path, rng.choice(*variants).unwrap());
            }
            worktree.write_file("leftovers.sh", self.generate_leftovers_script(&mut rng));
            let commit = worktree.commit_files(&[("counter.txt", &name)]);
            let patch = worktree.run_git(["show", &commit]);
            if rewrites_target {
                checkout.run_git(["reset", "-q", "--hard", "HEAD~"]);
            }

            let expected = is_green_in_clone(
                &env,
                Some(&commit),
                &[setup_command, self.test_command, "sh leftovers.sh"],
            );
            let output = env.run_team(&format!("merge {name}"));
            let has_landed =
                checkout.has_path("counter.txt") && checkout.read_file("counter.txt") == name;
            assert!(!checkout.has_path(DROPPED_FILE), "GIT_TEAM_SEED={seed}, landing {index}");
            assert_eq!(
                (has_landed, output.exit_code),
                (expected, Some(i32::from(!expected))),
                "GIT_TEAM_SEED={seed}, landing {index}, setup {setup_command:?}\n{patch}\n{}{}",
                output.stdout,
                output.stderr
            );
            if !has_landed {
                env.run_team(&format!("rm {name} --force")).assert_success();
            }
            verdicts.push(has_landed);
        }
        verdicts
    }

    /// Returns a script that runs after the tests, and leaves, needs or corrupts an ignored file.
    fn generate_leftovers_script(&self, rng: &mut fastrand::Rng) -> String {
        let Self { output_directory, generated_file, .. } = self;
        match rng.u8(..8) {
            0 | 1 => format!("mkdir -p {output_directory} && touch {output_directory}/leftover\n"),
            2 => format!("test -e {output_directory}/leftover\n"),
            3 => format!("test ! -e {output_directory}/leftover\n"),
            4 => format!("rm -f {generated_file}; echo BUG > {generated_file}\n"),
            5 => format!("test ! -e {DROPPED_FILE}\n"),
            _ => "true\n".to_owned(),
        }
    }

    fn commit_policy(&self, env: &TestEnv, setup_command: &str) {
        let setup = toml::Value::from(setup_command);
        let run = toml::Value::from(format!("{}\nsh leftovers.sh", self.test_command));
        let checkout = env.get_main_checkout();
        checkout.write_file(
            ".team/config.toml",
            format!("worktree.setup = {setup}\n[[gate]]\nname = 'unit'\nrun = {run}\n"),
        );
        checkout.run_git(["add", "-A"]);
        checkout.run_git(["commit", "-q", "--allow-empty", "-m", "Set the policy"]);
    }
}

/// Returns true if `commands` pass in a fresh clone of the target, after `commit` is applied to it.
fn is_green_in_clone(env: &TestEnv, commit: Option<&str>, commands: &[&str]) -> bool {
    let root = env.get_directory(&env.root);
    root.run_shell("rm -rf clone && git clone -q repo clone").assert_success();
    let clone = env.get_directory(env.root.join("clone"));
    if let Some(commit) = commit {
        clone.run_git(["cherry-pick", commit]);
    }
    commands.iter().all(|command| clone.run_shell(command).exit_code == Some(0))
}

fn write_variant(directory: &TestDirectory, path: &str, content: &str) {
    if !content.is_empty() {
        directory.write_file(path, content);
    } else if directory.has_path(path) {
        fs::remove_file(directory.path.join(path)).unwrap();
    }
}
