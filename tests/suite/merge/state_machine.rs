//! Runs random sequences of commit, merge, rm, sync and undo against a model of the files in each
//! strand and in the target. After every step, the safety invariants must hold, and `gate`,
//! `status`, `merge --dry-run` and the dashboard must agree.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::report::web::load_dashboard_rows;
use crate::support::env::TestEnv;

/// A policy whose gate appends the tree id of every passing commit to `~/notes/passed`.
const POLICY: &str = r#"
sandbox.writable = ["~/notes"]
[[gate]]
name = "unit"
run = """
echo run >> ~/notes/runs
! grep -r BUG src && git rev-parse HEAD^{tree} >> ~/notes/passed
"""
"#;

/// A script that prints the uncommitted changes, stashes and git configuration of the checkout.
const CHECKOUT_SNAPSHOT_SCRIPT: &str =
    "git status --short; git diff; git diff --cached; git stash list; cat .git/config";

/// The expected contents of a strand. Each change adds one file with a unique path.
#[derive(Debug, Clone, Default, PartialEq)]
struct StrandContents {
    /// The files that the strand itself added. Those from the target leave it if `undo` drops them.
    committed_files: BTreeSet<String>,
    uncommitted_files: BTreeSet<String>,
    /// True if the strand fails the gate, edits the policy, or has no contract.
    must_not_land: bool,
}

/// The state that `undo` restores after one merge or removal.
struct UndoEntry {
    previous_landed_files: BTreeSet<String>,
    removed_strands: BTreeMap<String, StrandContents>,
}

struct Model {
    env: TestEnv,
    rng: Rng,
    active_strands: BTreeMap<String, StrandContents>,
    landed_files: BTreeSet<String>,
    undo_stack: Vec<UndoEntry>,
    /// The output of [`CHECKOUT_SNAPSHOT_SCRIPT`] before the first step.
    initial_checkout_snapshot: String,
}

impl Model {
    fn new(seed: u64) -> Self {
        let env = TestEnv::with_counting_gate();
        let main_checkout = env.get_main_checkout();
        main_checkout.commit_files(&[(".team/config.toml", POLICY)]);
        env.get_directory(env.root.join("home/notes"))
            .write_file("passed", env.resolve_revision("main^{tree}") + "\n");
        main_checkout
            .run_shell("echo a >> README.md; git add .; echo b >> README.md; echo c > loose")
            .assert_success();
        let initial_checkout_snapshot =
            main_checkout.run_shell(CHECKOUT_SNAPSHOT_SCRIPT).assert_success().stdout;
        Self {
            env,
            rng: Rng::with_seed(seed),
            active_strands: BTreeMap::new(),
            landed_files: BTreeSet::new(),
            undo_stack: Vec::new(),
            initial_checkout_snapshot,
        }
    }

    fn run_random_step(&mut self, step_index: usize) {
        let name = self.rng.choice(self.active_strands.keys()).cloned();
        match (self.rng.usize(..12), name) {
            (0..=2, _) | (_, None) => {
                let name = format!("s{step_index}");
                self.env.run_team(&format!("new {name}")).assert_success();
                self.apply_random_change(&name, step_index);
            }
            (3 | 4, Some(name)) => self.apply_random_change(&name, step_index),
            (5..=7, Some(name)) => self.run_random_merge(name),
            (8, Some(name)) => self.remove_strand(name),
            (9, Some(name)) => self.sync_strand(&name),
            _ => self.undo_last_operation(),
        }
    }

    fn remove_strand(&mut self, name: String) {
        let contents = self.active_strands.remove(&name).unwrap();
        let has_unlanded_files = !contents.committed_files.is_subset(&self.landed_files)
            || !contents.uncommitted_files.is_empty();
        if has_unlanded_files {
            self.env.run_team(&format!("rm {name}")).assert_exit_code(1);
        }
        self.env.run_team(&format!("rm {name} --force")).assert_success();
        self.undo_stack.push(UndoEntry {
            previous_landed_files: self.landed_files.clone(),
            removed_strands: [(name, contents)].into(),
        });
    }

    fn sync_strand(&self, name: &str) {
        if self.env.run_team(&format!("sync {name}")).exit_code == Some(0) {
            let expected = &self.active_strands[name].committed_files | &self.landed_files;
            assert_eq!(self.list_generated_files(&format!("team/{name}")), expected);
        }
    }

    fn undo_last_operation(&mut self) {
        let report = self.env.run_team("undo --json").assert_success().parse_json();
        assert_eq!(report["undone"].is_null(), self.undo_stack.is_empty());
        if let Some(entry) = self.undo_stack.pop() {
            self.landed_files = entry.previous_landed_files;
            self.active_strands.extend(entry.removed_strands);
        }
    }

    /// Adds a file to the strand `name`. With a probability of 1/12 each, the change fails the gate,
    /// edits the policy, deletes the contract, or stays uncommitted.
    fn apply_random_change(&mut self, name: &str, step_index: usize) {
        let worktree = self.env.get_worktree(name);
        let path = format!("src/w{step_index}");
        let contents = self.active_strands.entry(name.to_owned()).or_default();
        let change_kind = self.rng.usize(..12);
        let text = if change_kind == 0 { format!("BUG {step_index}") } else { path.clone() };
        worktree.write_file(&path, text);
        contents.uncommitted_files.insert(path);
        match change_kind {
            1 => worktree.write_file(".team/config.toml", "no_gates = true\n"),
            2 => {
                worktree.run_git(["update-ref", "-d", &format!("refs/team/contracts/{name}")]);
            }
            3 => return,
            _ => {}
        }
        worktree.commit_files(&[]);
        contents.committed_files.append(&mut contents.uncommitted_files);
        contents.must_not_land |= change_kind <= 2;
    }

    /// Merges either the strand `name` or all strands, with a random strategy.
    fn run_random_merge(&mut self, name: String) {
        let strategy = self.rng.choice(["merge", "squash", "rebase"]).unwrap();
        let selector = if self.rng.bool() { "--all".to_owned() } else { name };
        let report = self
            .env
            .run_team(&format!("merge {selector} --strategy {strategy} --json"))
            .parse_json();
        let landed_names = report["landed"].as_array().cloned().unwrap_or_default();
        let previous_landed_files = self.landed_files.clone();
        let mut removed_strands = BTreeMap::new();
        for (name, contents) in self.active_strands.clone() {
            let is_selected = selector == "--all" || selector == name;
            let is_eligible = !contents.must_not_land && contents.uncommitted_files.is_empty();
            if landed_names.contains(&name.as_str().into()) {
                assert!(is_eligible && is_selected, "{name} landed: {contents:?}");
                self.landed_files.extend(contents.committed_files.clone());
                removed_strands.extend(self.active_strands.remove_entry(&name));
            } else if is_eligible && is_selected {
                assert!(
                    contents.committed_files.is_subset(&self.landed_files),
                    "{name} did not land: {report}"
                );
            }
        }
        if !removed_strands.is_empty() {
            self.undo_stack.push(UndoEntry { previous_landed_files, removed_strands });
        }
    }

    /// Returns the paths in `revision` that [`Self::apply_random_change`] created.
    fn list_generated_files(&self, revision: &str) -> BTreeSet<String> {
        let listing =
            self.env.get_main_checkout().run_git(["ls-tree", "-r", "--name-only", revision]);
        listing.lines().filter(|path| path.starts_with("src/w")).map(str::to_owned).collect()
    }

    fn check_invariants(&self) {
        let env = &self.env;
        let main_checkout = env.get_main_checkout();
        assert!(
            env.read_note("passed").contains(&env.resolve_revision("main^{tree}")),
            "an untested commit landed"
        );
        assert_eq!(main_checkout.read_file(".team/config.toml"), POLICY, "a policy change landed");
        assert_eq!(
            self.list_generated_files("main"),
            self.landed_files,
            "the files on main differ from the model"
        );
        for (name, contents) in &self.active_strands {
            let committed_files = self.list_generated_files(&format!("team/{name}"));
            assert!(committed_files.is_superset(&contents.committed_files), "{name} lost a commit");
            let worktree = env.get_worktree(name);
            let mut expected_paths = contents.uncommitted_files.iter().chain(&committed_files);
            assert!(expected_paths.all(|path| worktree.has_path(path)), "{name} lost a file");
        }
        assert_eq!(
            main_checkout.run_shell(CHECKOUT_SNAPSHOT_SCRIPT).assert_success().stdout,
            self.initial_checkout_snapshot,
            "the user's checkout changed"
        );
        let gate_run_count = env.take_gate_run_count();
        let max_gate_run_count = 4 * (self.active_strands.len() + 2);
        assert!(
            gate_run_count <= max_gate_run_count,
            "{gate_run_count} gate runs exceed the limit of {max_gate_run_count}"
        );
    }

    /// Gates one strand, so that the others stay unverified, then asserts that all commands and the
    /// dashboard report the same state for each strand.
    fn check_state_consistency(&self, step_index: usize) {
        let env = &self.env;
        let gated_name =
            self.active_strands.keys().nth(step_index % self.active_strands.len().max(1));
        let gate_result = gated_name.map(|name| (name, env.run_team(&format!("gate {name}"))));
        let status = env.run_team("status --json").assert_success().parse_json();
        let dry_run_report = env.run_team("merge --dry-run --json").parse_json();
        let strands = status["strands"].as_array().unwrap();
        let rows = load_dashboard_rows(env, strands.len());
        assert_eq!(strands.len(), self.active_strands.len());
        for (strand, row) in strands.iter().zip(&rows) {
            let name = &strand["name"];
            let is_green = strand["state"] == "green";
            if let Some((gated_name, output)) = &gate_result
                && name == gated_name.as_str()
            {
                assert_eq!(
                    output.exit_code == Some(0),
                    is_green,
                    "{output:?} disagrees with {strand}"
                );
            }
            for key in ["name", "state", "dirty", "rejection"] {
                assert_eq!(row[key], strand[key], "the dashboard disagrees on {key} of {name}");
            }
            let is_listed = |key: &str| {
                dry_run_report[key]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|entry| entry == name || entry["name"] == *name)
            };
            // Strands in this model neither conflict nor fail in combination.
            let can_land = is_green && strand["dirty"] == false;
            assert_eq!(is_listed("landed"), can_land, "{dry_run_report} disagrees with {strand}");
            assert_eq!(is_listed("skipped"), !is_green, "{dry_run_report} disagrees with {strand}");
            assert_eq!(row["can_land"], can_land, "the dashboard disagrees with {strand}");
        }
        // Reset the count, so that these gate runs do not count toward the next step's limit.
        env.take_gate_run_count();
    }
}

fn run_simulation(seed: u64, step_count: usize) {
    let mut model = Model::new(seed);
    for step_index in 0..step_count {
        println!("seed {seed}, step {step_index}: {:?}", model.active_strands);
        model.run_random_step(step_index);
        model.check_invariants();
        model.check_state_consistency(step_index);
    }
    model.env.get_main_checkout().run_git(["fsck", "--strict", "--no-dangling"]);
}

#[test]
fn random_operations_preserve_invariants() {
    for seed in 0..2 {
        run_simulation(seed, 30);
    }
}

#[test]
#[ignore = "takes minutes"]
fn soak_random_operations_preserve_invariants() {
    for seed in 2..22 {
        run_simulation(seed, 50);
    }
}
