//! The Markdown file format of a lesson. Any Markdown file is valid: the front matter is optional,
//! and the first line is the title. Credentials are redacted when parsing and when rendering.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::config::role_file::{FrontMatterKey, MarkdownFile, create_file_error, get_file_stem};
use crate::model::error::CommandError;
use crate::model::memory::lesson::{self, Lesson, LessonKind};
use crate::model::strand::RunId;
use crate::sys::fs::log::redact;

/// The size limit of a lesson file. Lessons are included in prompts without truncation.
pub const MAX_LESSON_BYTES: usize = 32 << 10;

pub fn get_path(directory: &Path, id: &str) -> PathBuf {
    directory.join(format!("{id}.md"))
}

/// Returns the lesson id for `file_name`, or `None` if it is not a lesson file.
pub fn parse_id(file_name: &str) -> Option<&str> {
    let id = file_name.strip_suffix(".md")?;
    (!id.starts_with('.') && !id.contains('/') && !id.eq_ignore_ascii_case("readme")).then_some(id)
}

pub fn parse(path: &str, bytes: &[u8]) -> Result<Lesson, CommandError> {
    if bytes.len() > MAX_LESSON_BYTES {
        return Err(create_file_error(path, format!("larger than {} KiB", MAX_LESSON_BYTES >> 10)));
    }
    let document = MarkdownFile::parse(path, bytes)?;
    let get_text =
        |name| document.find_key(name).and_then(FrontMatterKey::to_text).map(|text| redact(&text));
    let parse_number = |name| -> Result<Option<u32>, CommandError> {
        let Some(key) = document.find_key(name) else { return Ok(None) };
        let parse_result = key.to_text().map(|text| text.parse()).transpose();
        parse_result.map_err(|_| key.create_error(format!("`{name}` must be a whole number")))
    };
    let body = redact(&document.body);
    let (title, text) =
        get_text("title").map_or_else(|| lesson::split_title(&body), |title| (title, body.clone()));
    if title.is_empty() {
        return Err(create_file_error(path, "the lesson is empty"));
    }
    let parse_patterns = |key: &FrontMatterKey| -> Result<Vec<_>, CommandError> {
        key.to_list()
            .iter()
            .map(|text| text.parse().map_err(|error| key.create_error(error)))
            .collect()
    };
    Ok(Lesson {
        id: get_file_stem(path).to_owned(),
        kind: document
            .find_key("kind")
            .map(FrontMatterKey::parse_variant)
            .transpose()?
            .unwrap_or_default(),
        title,
        text,
        evidence: get_text("evidence").unwrap_or_default(),
        paths: document.find_key("paths").map(parse_patterns).transpose()?.unwrap_or_default(),
        date: document.find_key("date").map(parse_date).transpose()?,
        pain: parse_number("pain")?.unwrap_or(0),
        occurrence_count: parse_number("seen")?.unwrap_or(1),
        run: parse_number("run")?.map(|run| RunId(run.into())),
        is_shared: false,
    })
}

fn parse_date(key: &FrontMatterKey) -> Result<i64, CommandError> {
    let day = key.to_text().unwrap_or_default().parse::<jiff::civil::Date>();
    let midnight = day.and_then(|day| day.to_zoned_datetime(TimeZone::UTC));
    let midnight =
        midnight.map_err(|_| key.create_error("`date` must be a day, such as 2025-03-31"))?;
    Ok(midnight.timestamp().as_second())
}

pub fn render(lesson: &Lesson) -> String {
    let day = lesson.date.and_then(|date| Timestamp::from_second(date).ok());
    // JSON is valid YAML, and JSON quoting keeps any text a string.
    let fields = [
        ("kind", (lesson.kind != LessonKind::Lesson).then(|| lesson.kind.to_string())),
        ("date", day.map(|day| day.strftime("%Y-%m-%d").to_string())),
        ("paths", (!lesson.paths.is_empty()).then(|| json!(lesson.paths).to_string())),
        ("evidence", (!lesson.evidence.is_empty()).then(|| json!(lesson.evidence).to_string())),
        ("run", lesson.run.map(|run| run.to_string())),
        ("pain", (lesson.pain > 0).then(|| lesson.pain.to_string())),
        ("seen", (lesson.occurrence_count > 1).then(|| lesson.occurrence_count.to_string())),
    ];
    let front_matter: String = fields
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}: {}\n", value?)))
        .collect();
    let document = format!("---\n{front_matter}---\n# {}\n\n{}", lesson.title, lesson.text);
    redact(document.trim_end()) + "\n"
}
