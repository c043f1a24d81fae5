//! `git team recall`

use anyhow::Result;
use serde_json::json;

use crate::cli::Context;
use crate::model::contract::pattern::Pattern;
use crate::model::error::Exit;
use crate::model::memory::lesson::{self, LessonQuery, MAX_LESSONS_PER_PROMPT};
use crate::query::lessons::{open_lesson_store, resolve_policy_commit};
use crate::ui;
use crate::ui::terminal::output;

#[derive(clap::Args)]
#[command(after_long_help = "\
Searches this clone's lessons and saved research, and the lessons in .team/lessons/ on the target \
branch. Results are ranked by text relevance, recency, overlap with --path, and the number of \
failures in the run that produced the lesson. The query is plain text with no special syntax. \
Without a query, the latest lessons are listed.

Examples:
  git team recall flaky login test
  git team recall --path 'db/**'
  git team recall -n 100 --json")]
pub struct Args {
    /// The search text, such as a description of your task
    query: Vec<String>,
    /// The paths that your task affects
    #[arg(long, value_name = "PATTERN")]
    path: Vec<Pattern>,
    /// Maximum number of lessons to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = MAX_LESSONS_PER_PROMPT)]
    max_count: usize,
    /// The branch to read shared lessons from [default: the current branch]
    #[arg(long, value_name = "BRANCH")]
    target: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let workspace = context.open_workspace()?;
        let text = self.query.join(" ");
        let query = LessonQuery::new(&text, lesson::extract_path_prefixes(&self.path));
        let has_query = !text.trim().is_empty() || !self.path.is_empty();
        let policy_commit = resolve_policy_commit(&workspace, self.target.as_deref())?;
        let lesson_store = open_lesson_store(&workspace, policy_commit)?;
        let is_unsearchable = has_query && query.terms.is_empty() && query.path_prefixes.is_empty();
        let lessons = lesson_store
            .search_lessons(&query, if is_unsearchable { 0 } else { self.max_count })?;
        let parse_errors = lesson_store.list_parse_errors()?;
        drop(lesson_store);
        for error in &parse_errors {
            output::print_warning(format!("skipped {error}"));
        }
        context.show_paged_result(
            &json!({ "lessons": lessons, "unreadable": parse_errors }),
            |_| {
                ui::terminal::memory::print_lessons(&lessons);
                if lessons.is_empty() {
                    output::print_info(if has_query {
                        "no lesson matches"
                    } else {
                        "there are no lessons yet"
                    });
                    output::print_hint("add one with: git team learn \"what to do next time\"");
                }
            },
        );
        Ok(Exit::Success)
    }
}
