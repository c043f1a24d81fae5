//! Reports the files that a restore could only write in their filtered form.

use crate::engine::Engine;
use crate::model::event::EventLevel;
use crate::model::path::RepoPath;
use crate::model::strand::Strand;
use crate::text;

pub(super) fn warn_about_missing_originals(engine: &Engine, strand: &Strand, paths: &[RepoPath]) {
    if !paths.is_empty() {
        let message = format!(
            "has only the filtered content of {}, because the saved original was not found",
            text::format_list(paths)
        );
        engine.emit(Some(&strand.name), EventLevel::Attention, message);
    }
}
