//! Notes: text that a user or an agent records for later, outside the scope of the current task.

use serde::{Deserialize, Serialize};

use crate::model::strand::RunId;
use crate::model::strand::name::StrandName;

pub const MAX_NOTE_BYTES: usize = 64 << 10;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NoteKind {
    Idea,
    Decision,
    /// A topic that accumulates replies.
    Thread,
    /// A proposed line for the project's rules, which the user accepts or closes.
    Rule,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Note {
    pub id: i64,
    pub kind: NoteKind,
    pub text: String,
    /// The replies, oldest first.
    pub replies: Vec<NoteReply>,
    /// The strand whose agent wrote the note.
    pub strand: Option<StrandName>,
    pub run: Option<RunId>,
    #[serde(rename = "created")]
    pub created_at: i64,
    #[serde(rename = "closed")]
    pub is_closed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoteReply {
    pub time: i64,
    pub text: String,
}

impl Note {
    /// Returns the text followed by all replies, as a self-contained task prompt.
    pub fn to_task_prompt(&self) -> String {
        let replies = self.replies.iter().map(|reply| format!("\n\n{}", reply.text));
        self.text.clone() + &replies.collect::<String>()
    }
}
