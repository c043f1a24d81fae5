//! Generates a large history for tests and benchmarks. The output is deterministic for a given
//! count.

use std::fs;

use git_team::model::session::Usage;
use git_team::model::strand::name::Branch;
use git_team::store::Store;

use crate::support::env::TestEnv;

const LESSON_WORDS: &str = "schema client cache token queue parser migration fixture timeout locale \
    router session index worker socket bundle export invoice upload search render lockfile \
    snapshot webhook cursor mutex thumbnail currency calendar permission";
const ROLES: [&str; 6] = ["developer", "backend", "qa", "architect", "code-reviewer", "verifier"];
const MODELS: [(&str, &str); 4] =
    [("claude", "haiku"), ("claude", "sonnet"), ("claude", "opus"), ("codex", "gpt")];

impl TestEnv {
    /// Writes `count` private lessons. Lesson `lesson-N` is the only one that contains the word
    /// `topicN`.
    pub fn generate_lessons(&self, count: usize) {
        let directory = self.repo.join(".git/team/lessons");
        fs::create_dir_all(&directory).unwrap();
        let words = Vec::from_iter(LESSON_WORDS.split(' '));
        let mut rng = fastrand::Rng::with_seed(1);
        for index in 0..count {
            let mut generate_phrase = |length| {
                Vec::from_iter((0..length).map(|_| words[rng.usize(..words.len())])).join(" ")
            };
            let component = generate_phrase(1);
            let title = generate_phrase(5);
            let text = generate_phrase(40);
            let month = 1 + index % 12;
            let pain = index % 7;
            let front_matter =
                format!("date: 2025-{month:02}-01\npaths: [src/{component}/**]\npain: {pain}");
            let content = format!("---\n{front_matter}\n---\n# {title} topic{index}\n\n{text}\n");
            fs::write(directory.join(format!("lesson-{index}.md")), content).unwrap();
        }
    }

    /// Inserts `count` sessions spread over the past year, ten per run, and returns their total
    /// usage. The runs copy the options of the latest run, which must exist.
    pub fn generate_sessions(&self, count: usize) -> Usage {
        let store = Store::open(&self.repo.join(".git")).unwrap();
        let template_run = store.load_run(store.find_latest_run().unwrap().unwrap()).unwrap();
        let run_ids: Vec<_> = (0..count.div_ceil(10))
            .map(|_| store.add_run("Earlier", &Branch::new("main"), &template_run.options).unwrap())
            .collect();
        let mut connection =
            rusqlite::Connection::open(store.directory().join("state.db")).unwrap();
        let transaction = connection.transaction().unwrap();
        let mut rng = fastrand::Rng::with_seed(2);
        let sql = r#"INSERT INTO turns (run, purpose, role, agent, model, ending, input, output,
                                        cache_read, cache_write, cost, started)
                     VALUES (?, '{"kind":"build","attempt":1,"class":"standard"}', ?, ?, ?,
                             '{"kind":"finished"}', ?, ?, ?, ?, ?, ?)"#;
        let mut total_usage = Usage::default();
        for index in 0..count {
            let role = ROLES[rng.usize(..6)];
            let (agent, model) = MODELS[rng.usize(..4)];
            let tokens = [9_000, 4_000, 90_000, 20_000].map(|max_tokens| rng.u32(1..max_tokens));
            let cost = (agent == "claude").then(|| f64::from(rng.u32(1..64)) / 64.0);
            let start_time =
                template_run.started_at - 365 * 86_400 * (count - index) as i64 / count as i64;
            let [input, output, cache_read, cache_write] = tokens;
            let run_id = run_ids[index / 10].0;
            let values = (
                run_id,
                role,
                agent,
                model,
                input,
                output,
                cache_read,
                cache_write,
                cost,
                start_time,
            );
            transaction.prepare_cached(sql).unwrap().execute(values).unwrap();
            let [input, output, cache_read, cache_write] = tokens.map(u64::from);
            total_usage = total_usage + Usage { input, output, cache_read, cache_write, cost };
        }
        let sql = "UPDATE runs SET (started, finished) =
                   (SELECT min(started), max(started) FROM turns WHERE run = runs.id) WHERE id > ?";
        transaction.execute(sql, [template_run.id.0]).unwrap();
        transaction.commit().unwrap();
        total_usage
    }
}
