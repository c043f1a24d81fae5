//! Runs the same operations with `git team`, worktrunk and plain git, each in a separate clone.
//! Nothing is reported unless all tools produce the same results.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::baseline::FileLayout;
use crate::inputs::{clone_repository, commit_files, select_files_to_edit};
use crate::measure::{Measurement, format_duration, measure_interleaved, wait_for_idle_cpu};
use crate::support::env::{TestDirectory, TestEnv};

/// The default size of the worktree pool.
const POOL_SIZE: usize = 4;
const OPERATION_LABELS: [&str; 6] = [
    "Make a strand",
    "Exact status of all",
    "Land all, keeping the worktrees",
    "Land all, no gates",
    "Make a strand again, after landing",
    "Land all, with a 2 s gate",
];
/// The indexes in [`OPERATION_LABELS`] of the landings that keep and that remove the worktrees.
const LANDING_ROWS: [usize; 2] = [2, 3];
/// The baselines for the first two entries of [`OPERATION_LABELS`].
const BASELINE_LABELS: [&str; 2] =
    ["Only writing a strand's files", "Only a stat of each file of all"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Tool {
    GitTeam,
    Worktrunk,
    Git,
}

struct ToolRunner {
    tool: Tool,
    env: TestEnv,
    /// The file that each strand changes.
    files: Vec<String>,
}

/// The state that must be identical for every tool.
struct RepositoryState {
    dirty_strands: BTreeSet<String>,
    /// The tree of `main` after each round. Plain git has no pool or gates, so it runs one round.
    trees: Vec<String>,
}

pub fn compare_tools(title: &str, source: &Path) {
    let mut tool_results = Vec::new();
    let mut checks = Vec::new();
    let mut landing_baseline = Measurement::default();
    let mut size_summary = String::new();
    for tool in [Tool::GitTeam, Tool::Worktrunk, Tool::Git] {
        if tool == Tool::Git && is_landing_only() {
            tool_results.push(None);
            continue;
        }
        let worktrunk_path = which::which("wt");
        if tool == Tool::Worktrunk && worktrunk_path.is_err() {
            eprintln!("note: `wt` is not on PATH, so worktrunk is skipped");
            tool_results.push(None);
            continue;
        }
        let env = clone_repository(source);
        for program in worktrunk_path.iter().chain(&which::which("nice")) {
            let link = env.root.join("bin").join(program.file_name().unwrap());
            std::os::unix::fs::symlink(program, link).unwrap();
        }
        let read_count = |script| {
            env.get_main_checkout()
                .run_shell(script)
                .assert_success()
                .stdout
                .trim()
                .parse::<usize>()
                .unwrap()
        };
        let file_count = read_count("git ls-files | wc -l");
        let commit_count = read_count("git rev-list --count HEAD");
        let strand_count = choose_strand_count(file_count);
        size_summary =
            format!("{file_count} files, {commit_count} commits, {strand_count} strands");
        let runner = ToolRunner { tool, files: select_files_to_edit(&env, strand_count), env };
        tool_results.push(Some(runner.measure_operations(&mut checks, &mut landing_baseline)));
    }
    let (team_measurements, expected) = tool_results[0].as_ref().unwrap();
    for (_, RepositoryState { dirty_strands, trees }) in tool_results.iter().flatten() {
        assert_eq!(
            (dirty_strands, &trees[..]),
            (&expected.dirty_strands, &expected.trees[..trees.len()])
        );
    }

    println!("\n### {title}: {size_summary}\n");
    println!("| Work | git team | worktrunk | ratio | git | ratio |\n|---|---|---|---|---|---|");
    for (row_index, label) in OPERATION_LABELS.iter().enumerate() {
        if is_landing_only() && !LANDING_ROWS.contains(&row_index) {
            continue;
        }
        let team_measurement = team_measurements[row_index];
        let format_cells = |tool_result: &Option<(Vec<Measurement>, _)>| {
            let measurement =
                tool_result.as_ref().and_then(|(measurements, _)| measurements.get(row_index));
            measurement.map_or("|".into(), |measurement| {
                format!("{measurement} | {}", measurement.format_ratio(team_measurement))
            })
        };
        let worktrunk_cells = format_cells(&tool_results[1]);
        let git_cells = format_cells(&tool_results[2]);
        println!("| {label} | {team_measurement} | {worktrunk_cells} | {git_cells} |");
    }
    if let Some((worktrunk_measurements, _)) = &tool_results[1] {
        let (kept, removed) =
            (worktrunk_measurements[LANDING_ROWS[0]], team_measurements[LANDING_ROWS[1]]);
        let ratio = kept.format_ratio(removed);
        println!("| Land all, only worktrunk keeping them | {removed} | {kept} | {ratio} | | |");
        let (time, ratio) =
            (format_duration(landing_baseline.wall_time), kept.format_ratio(landing_baseline));
        println!(
            "| Only the system calls of two scans, and a fast-forward | {time} | {kept} | {ratio} | | |"
        );
    }
    if is_landing_only() {
        return;
    }
    println!("\n| Baseline | Time | git team ratio | worktrunk ratio |\n|---|---|---|---|");
    for (row_index, (label, baseline)) in
        BASELINE_LABELS.iter().zip(measure_baselines(source)).enumerate()
    {
        let team_ratio = team_measurements[row_index].format_ratio(baseline);
        let worktrunk_ratio =
            tool_results[1].as_ref().map_or(String::new(), |(measurements, _)| {
                measurements[row_index].format_ratio(baseline)
            });
        let baseline_time = format_duration(baseline.wall_time);
        println!("| {label} | {baseline_time} | {team_ratio} | {worktrunk_ratio} |");
    }
    println!("\n| Check | git team | `git diff --name-status` | ratio |\n|---|---|---|---|");
    for (label, [team_measurement, git_measurement]) in checks {
        let ratio = team_measurement.format_ratio(git_measurement);
        println!("| {label} | {team_measurement} | {git_measurement} | {ratio} |");
    }
}

fn is_landing_only() -> bool {
    std::env::var("BENCH_ROWS").is_ok_and(|rows| rows == "landing")
}

fn choose_strand_count(file_count: usize) -> usize {
    if file_count > 20_000 { 8 } else { 16 }
}

fn measure_baselines(source: &Path) -> [Measurement; 2] {
    let env = clone_repository(source);
    let layout = FileLayout::from_checkout(&env.get_main_checkout());
    let copy_roots = (0..choose_strand_count(layout.count_files()))
        .map(|index| env.root.join(format!("copy{index}")));
    let copy_roots = Vec::from_iter(copy_roots);
    wait_for_idle_cpu();
    let create_baseline =
        Measurement::median(copy_roots.iter().map(|root| layout.measure_create(root)));
    wait_for_idle_cpu();
    let [stat_baseline] = measure_interleaved([&|| layout.measure_stat(&copy_roots)]);
    [create_baseline, stat_baseline]
}

impl ToolRunner {
    fn measure_operations(
        &self,
        checks: &mut Vec<(&str, [Measurement; 2])>,
        landing_baseline: &mut Measurement,
    ) -> (Vec<Measurement>, RepositoryState) {
        let read_main_tree = || self.env.get_main_checkout().run_git(["rev-parse", "main^{tree}"]);
        let creation = Measurement::median(self.create_strands("a"));
        // Every fourth strand gets an uncommitted edit.
        let dirty_indices: Vec<_> = (0..self.files.len()).step_by(4).collect();
        for &index in &dirty_indices {
            self.edit_file("a", index);
        }
        wait_for_idle_cpu();
        let (mut status, dirty_strands) = self.measure_status();
        if !is_landing_only() {
            [status] = measure_interleaved([&|| self.measure_status().0]);
        }
        assert_eq!(dirty_strands.len(), dirty_indices.len(), "{:?}", self.tool);
        for &index in &dirty_indices {
            self.get_worktree("a", index).run_git(["commit", "-qam", "Edit"]);
        }
        if self.tool == Tool::GitTeam && !is_landing_only() {
            checks.extend(self.measure_checks());
        }
        // Otherwise the first landing rereads the files that the clone left racily clean.
        self.env.get_main_checkout().run_git(["status"]);
        let kept_landing = self.measure_landing("a", true);
        self.commit_edits("a");
        if self.tool == Tool::GitTeam {
            *landing_baseline = self.measure_landing_baseline("a");
        }
        let landing = self.measure_landing("a", false);
        let first_tree = read_main_tree();
        if self.tool == Tool::Git || is_landing_only() {
            wait_for_idle_cpu();
            return (
                vec![creation, status, kept_landing, landing],
                RepositoryState { dirty_strands, trees: vec![first_tree] },
            );
        }

        let gate = "[[gate]]\nname = 'unit'\nrun = 'sleep 2'\n";
        let config_files =
            [(".team/config.toml", gate), (".config/wt.toml", "pre-merge = 'sleep 2'\n")];
        commit_files(&self.env, &config_files);
        let pooled_creation =
            Measurement::median(self.create_strands("b").into_iter().take(POOL_SIZE));
        if self.tool == Tool::GitTeam {
            // The gate checkout is created once and reused, so create it before measuring.
            self.env.run_team("gate b0").assert_success();
        }
        let gated_landing = self.measure_landing("b", false);
        assert_eq!(self.env.get_main_checkout().run_git(["status", "--porcelain"]), "");
        wait_for_idle_cpu();
        let state = RepositoryState { dirty_strands, trees: vec![first_tree, read_main_tree()] };
        (vec![creation, status, kept_landing, landing, pooled_creation, gated_landing], state)
    }

    fn get_worktree(&self, round: &str, index: usize) -> TestDirectory<'_> {
        match self.tool {
            Tool::GitTeam => self.env.get_worktree(&format!("{round}{index}")),
            _ => self.env.get_directory(self.env.root.join(format!("repo.{round}{index}"))),
        }
    }

    fn edit_file(&self, round: &str, index: usize) {
        let file = shlex::try_quote(&self.files[index]).unwrap();
        self.get_worktree(round, index).run_shell(&format!("echo >> {file}")).assert_success();
    }

    /// Measures the creation of each strand, and then adds one commit to each.
    fn create_strands(&self, round: &str) -> Vec<Measurement> {
        wait_for_idle_cpu();
        let create_strand = |(index, file): (usize, &String)| {
            let name = format!("{round}{index}");
            self.env.get_main_checkout().measure_line(&match self.tool {
                Tool::GitTeam => format!("git team new {name} --allow '{file}'"),
                Tool::Worktrunk => format!("wt switch --create {name} --no-cd"),
                Tool::Git => format!("git worktree add -q -b {name} ../repo.{name}"),
            })
        };
        let measurements = self.files.iter().enumerate().map(create_strand).collect();
        self.commit_edits(round);
        measurements
    }

    fn commit_edits(&self, round: &str) {
        // git rereads files whose mtime equals that of the index (racy git), which is rare in real
        // use.
        std::thread::sleep(std::time::Duration::from_millis(1100));
        for index in 0..self.files.len() {
            self.edit_file(round, index);
            self.get_worktree(round, index).run_git(["commit", "-qam", "Work"]);
        }
    }

    /// Measures the status command, and returns the strands that have uncommitted changes.
    fn measure_status(&self) -> (Measurement, BTreeSet<String>) {
        let measure_listing = |command_line,
                               list_key: &str,
                               name_key: &str,
                               dirty_pointer: &str| {
            let (measurement, stdout) =
                self.env.get_main_checkout().measure_with_output(command_line, &[0]);
            let listing: Value = serde_json::from_str(&stdout).unwrap();
            let entries = listing[list_key].as_array().unwrap().iter();
            let dirty_entries =
                entries.filter(|entry| entry.pointer(dirty_pointer) == Some(&Value::Bool(true)));
            (
                measurement,
                dirty_entries.map(|entry| entry[name_key].as_str().unwrap().to_owned()).collect(),
            )
        };
        match self.tool {
            Tool::GitTeam => measure_listing("git team status --json", "strands", "name", "/dirty"),
            Tool::Worktrunk => measure_listing(
                "wt list --format json",
                "items",
                "branch",
                "/worktree/changes/modified",
            ),
            Tool::Git => {
                let (measurements, outputs): (Vec<_>, Vec<_>) = (0..self.files.len())
                    .map(|index| {
                        self.get_worktree("a", index)
                            .measure_with_output("git status --porcelain", &[0])
                    })
                    .unzip();
                let dirty_outputs =
                    outputs.iter().enumerate().filter(|(_, stdout)| !stdout.is_empty());
                (
                    measurements.into_iter().sum(),
                    dirty_outputs.map(|(index, _)| format!("a{index}")).collect(),
                )
            }
        }
    }

    /// Measures the system calls of a landing's two scans, and git's update of the main checkout.
    fn measure_landing_baseline(&self, round: &str) -> Measurement {
        let main_checkout = self.env.get_main_checkout();
        let layout = FileLayout::from_checkout(&main_checkout);
        let roots = self.list_worktree_paths(round);
        wait_for_idle_cpu();
        let measure_fast_forward = || {
            main_checkout.run_git(["reset", "-q", "--hard", "HEAD~"]);
            main_checkout.measure_line("git merge -q --ff-only ORIG_HEAD")
        };
        let measure_scans = || layout.measure_landing_scans(&roots);
        measure_interleaved([&measure_fast_forward, &measure_scans]).into_iter().sum()
    }

    fn list_worktree_paths(&self, round: &str) -> Vec<PathBuf> {
        (0..self.files.len()).map(|index| self.get_worktree(round, index).path).collect()
    }

    fn measure_landing(&self, round: &str, should_keep: bool) -> Measurement {
        wait_for_idle_cpu();
        let main_checkout = self.env.get_main_checkout();
        // The kernel may have evicted the inodes during the wait, so each tool starts with a warm cache.
        let roots = [self.list_worktree_paths(round), vec![main_checkout.path.clone()]].concat();
        FileLayout::from_checkout(&main_checkout).measure_landing_scans(&roots);
        let indices = 0..self.files.len();
        let land_with_git = |index| {
            let name = format!("{round}{index}");
            let commands = [
                format!("git merge -q --no-ff --no-edit {name}"),
                format!("git worktree remove ../repo.{name}"),
                format!("git branch -d {name}"),
            ];
            let commands = &commands[..if should_keep { 1 } else { commands.len() }];
            commands.iter().map(|command| main_checkout.measure_line(command)).sum()
        };
        let (team_command, worktrunk_command) = match should_keep {
            true => ("git team merge --all --keep", "wt merge --yes --no-remove"),
            false => ("git team merge --all", "wt merge --yes"),
        };
        match self.tool {
            Tool::GitTeam => main_checkout.measure_line(team_command),
            Tool::Worktrunk => indices
                .map(|index| self.get_worktree(round, index).measure_line(worktrunk_command))
                .sum(),
            Tool::Git => indices.map(land_with_git).sum(),
        }
    }

    /// Measures each contract check against the equivalent `git diff`.
    fn measure_checks(&self) -> Vec<(&'static str, [Measurement; 2])> {
        let strand = self.get_worktree("a", 1);
        let measure_pair = |team_command: &str, git_command: &str| {
            measure_interleaved([&|| strand.measure_line(team_command), &|| {
                strand.measure_line(git_command)
            }])
        };
        let worktree_diff = "git diff --name-status main";
        let commit_diff = "git diff --name-status main...";
        let noop_path = self.env.root.join("bin/git-nothing");
        std::os::unix::fs::symlink(which::which("true").unwrap(), noop_path).unwrap();
        let mut checks = vec![
            ("`git team check` in a strand", measure_pair("git team check", worktree_diff)),
            ("`git-team check` in a strand", measure_pair("git-team check", worktree_diff)),
            ("`git team check --base`", measure_pair("git team check --base main", commit_diff)),
            ("`git-team check --base`", measure_pair("git-team check --base main", commit_diff)),
            ("A git subcommand that does nothing", measure_pair("git nothing", commit_diff)),
        ];
        // Check real commits if the history is long enough. Like `git log -p`, this reads each
        // file.
        if self.env.get_main_checkout().run_shell("git rev-parse -q --verify main~11").exit_code
            == Some(0)
        {
            let measure_check = || {
                strand.measure_with_output("git team check --base main~11 --head main~1", &[0, 1]).0
            };
            let compare_with_git = |git_command| {
                measure_interleaved([&measure_check, &|| strand.measure_line(git_command)])
            };
            checks.extend([
                (
                    "Ten steps of history",
                    compare_with_git("git diff --name-status main~11...main~1"),
                ),
                ("The same, beside `git log -p`", compare_with_git("git log -p main~11..main~1")),
            ]);
        }
        self.env.run_team("hooks install").assert_success();
        self.edit_file("a", 1);
        strand.run_git(["add", "-u"]);
        // The hook runs in a shell, so the git baseline does too.
        self.env.install_script("plain-hook", "exec git diff --cached --name-status");
        let hook_path = self.env.repo.join(".git/hooks/pre-commit");
        checks
            .push(("The pre-commit hook", measure_pair(hook_path.to_str().unwrap(), "plain-hook")));
        strand.run_git(["reset", "-q", "--hard"]);
        self.env.run_team("hooks uninstall").assert_success();
        checks
    }
}
