//! Prints lessons and notes as text.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::output::{self, BOLD, DIM, StyledLine};
use super::table::{self, Column, TableCell};
use crate::memory::ScoredLesson;
use crate::model::memory::lesson::LessonKind;
use crate::model::memory::note::Note;
use crate::text;

fn format_date(unix_seconds: i64, time_zone: TimeZone) -> String {
    Timestamp::from_second(unix_seconds)
        .unwrap_or_default()
        .to_zoned_datetime(time_zone)
        .strftime("%Y-%m-%d")
        .to_string()
}

pub fn print_lessons(lessons: &[ScoredLesson]) {
    for (index, ScoredLesson { lesson, .. }) in lessons.iter().enumerate() {
        if index > 0 {
            output::print_result("");
        }
        output::print_result(StyledLine::styled(BOLD, &lesson.title));
        lesson.text.lines().for_each(|line| output::print_result(format!("  {line}").trim_end()));
        let attributes = [
            Some(lesson.id.clone()),
            (lesson.kind != LessonKind::Lesson).then(|| lesson.kind.to_string()),
            lesson.is_shared.then(|| "shared".to_owned()),
            lesson.date.map(|date| format_date(date, TimeZone::UTC)),
            lesson.run.map(|run| format!("from run {run}")),
            (lesson.occurrence_count > 1)
                .then(|| format!("seen {} times", lesson.occurrence_count)),
            (!lesson.paths.is_empty()).then(|| format!("in {}", text::format_list(&lesson.paths))),
        ];
        let attributes: Vec<_> = attributes.into_iter().flatten().collect();
        output::print_result(StyledLine::styled(DIM, format!("  {}", attributes.join(", "))));
    }
}

/// Returns the strand that wrote `note`, or else its run. Returns an empty string if it has neither.
fn format_author(note: &Note) -> String {
    match (&note.strand, note.run) {
        (Some(strand), _) => strand.to_string(),
        (None, Some(run)) => format!("run {run}"),
        (None, None) => String::new(),
    }
}

pub fn print_note_table(notes: &[Note]) {
    let build_column = |title, drop_priority, format_cell: &dyn Fn(&Note) -> String| {
        Column::new(
            title,
            drop_priority,
            notes.iter().map(|note| TableCell::new(format_cell(note))),
        )
    };
    let columns = vec![
        build_column("NOTE", 0, &|note| note.id.to_string()).align_right(),
        build_column("KIND", 0, &|note| {
            format!("{}{}", note.kind, if note.is_closed { ", closed" } else { "" })
        }),
        build_column("DATE", 2, &|note| format_date(note.created_at, TimeZone::system())),
        build_column("FROM", 1, &format_author),
        build_column("TEXT", 0, &|note| match note.replies.len() {
            0 => text::truncate_to_line(&note.text, 64),
            reply_count => format!("{} (+{reply_count})", text::truncate_to_line(&note.text, 58)),
        }),
    ];
    table::render_table(columns).into_iter().for_each(output::print_result);
}

pub fn print_note_details(note: &Note) {
    let title =
        format!("{} {}{}", note.kind, note.id, if note.is_closed { ", closed" } else { "" });
    let creation_date = format_date(note.created_at, TimeZone::system());
    let metadata = format!("  {creation_date}  {}", format_author(note));
    output::print_result(
        StyledLine::styled(BOLD, title).append(StyledLine::styled(DIM, metadata.trim_end())),
    );
    output::print_result(&note.text);
    for reply in &note.replies {
        let reply_date = format_date(reply.time, TimeZone::system());
        output::print_result(StyledLine::styled(DIM, format!("\n{reply_date}")));
        output::print_result(&reply.text);
    }
}
