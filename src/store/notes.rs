//! The `notes` table. A note can be closed but is never deleted.

use anyhow::Result;
use rusqlite::Row;

use super::Store;
use super::column::{Json, RowExt, Scalar};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::memory::note::{MAX_NOTE_BYTES, Note, NoteKind, NoteReply};
use crate::model::strand::RunId;
use crate::model::strand::name::StrandName;
use crate::sys::clock;
use crate::sys::fs::log::redact;

fn parse_note_row(row: &Row) -> rusqlite::Result<Note> {
    Ok(Note {
        id: row.get("id")?,
        kind: row.get_scalar("kind")?,
        text: row.get("text")?,
        replies: row.get_json("replies")?,
        strand: row.get_scalar("strand")?,
        run: row.get_scalar("run")?,
        created_at: row.get("created")?,
        is_closed: row.get("closed")?,
    })
}

fn sanitize_note_text(text: &str) -> Result<String, CommandError> {
    if text.len() > MAX_NOTE_BYTES {
        let message = format!("the note is longer than {} KiB", MAX_NOTE_BYTES >> 10);
        return Err(CommandError::usage(ErrorCode::LongNote, message)
            .with_hint("put the text in a file and reference its path in the note"));
    }
    match redact(text).trim_start_matches('\u{feff}').trim() {
        "" => Err(CommandError::usage(ErrorCode::EmptyNote, "the note is empty")
            .with_hint("git team note \"cache the exchange rates\"")),
        text => Ok(text.to_owned()),
    }
}

impl Store {
    /// Adds a note with credentials redacted. Returns an identical open note instead if one exists.
    pub fn add_note(
        &self,
        kind: NoteKind,
        text: &str,
        strand: Option<&StrandName>,
        run: Option<RunId>,
    ) -> Result<Note> {
        let text = sanitize_note_text(text)?;
        let sql = "SELECT * FROM notes WHERE NOT closed AND kind = ? AND text = ?";
        if let Some(existing_note) =
            self.query_optional_row(sql, (Scalar(kind), &text), parse_note_row)?
        {
            return Ok(existing_note);
        }
        let sql = "INSERT INTO notes (kind, text, strand, run, created) VALUES (?, ?, ?, ?, ?)";
        self.load_note(
            self.insert(sql, (Scalar(kind), text, Scalar(strand), Scalar(run), clock::now()))?,
        )
    }

    pub fn load_note(&self, id: i64) -> Result<Note> {
        let not_found_error = || {
            CommandError::usage(ErrorCode::NoNote, format!("there is no note {id}"))
                .with_hint("git team note --all")
        };
        Ok(self
            .query_optional_row("SELECT * FROM notes WHERE id = ?", [id], parse_note_row)?
            .ok_or_else(not_found_error)?)
    }

    /// Returns the open notes, and the closed ones if `include_closed` is set, oldest first.
    pub fn list_notes(&self, include_closed: bool) -> Result<Vec<Note>> {
        self.query_rows(
            "SELECT * FROM notes WHERE ? OR NOT closed ORDER BY id",
            [include_closed],
            parse_note_row,
        )
    }

    /// Appends the reply `text` to note `id`, and reopens the note if it was closed.
    pub fn reply_to_note(&self, id: i64, text: &str) -> Result<Note> {
        let reply = NoteReply { time: clock::now(), text: sanitize_note_text(text)? };
        let sql = "UPDATE notes SET replies = json_insert(replies, '$[#]', json(?)), closed = 0
                   WHERE id = ?";
        self.execute(sql, (Json(reply), id))?;
        self.load_note(id)
    }

    pub fn close_note(&self, id: i64) -> Result<Note> {
        self.execute("UPDATE notes SET closed = 1 WHERE id = ?", [id])?;
        self.load_note(id)
    }
}
