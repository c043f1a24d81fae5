//! The cache of source outlines, keyed by blob id and language.

use anyhow::Result;

use super::Store;
use super::column::{Json, RowExt};
use crate::model::oid::Oid;
use crate::spec::outline::{DeclarationSignature, FORMAT_VERSION, SourceLanguage};

const MAX_CACHED_OUTLINE_COUNT: u32 = 10_000;

fn format_cache_key(blob: Oid, language: SourceLanguage) -> String {
    format!("{blob} {language} {FORMAT_VERSION}")
}

impl Store {
    pub fn find_outline(
        &self,
        blob: Oid,
        language: SourceLanguage,
    ) -> Result<Option<Vec<DeclarationSignature>>> {
        let sql = "SELECT signatures FROM outlines WHERE key = ?";
        self.query_optional_row(sql, [format_cache_key(blob, language)], |row| {
            row.get_json("signatures")
        })
    }

    pub fn set_outline(
        &self,
        blob: Oid,
        language: SourceLanguage,
        outline: &[DeclarationSignature],
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO outlines (key, signatures) VALUES (?, ?)";
        let id = self.insert(sql, (format_cache_key(blob, language), Json(outline)))?;
        self.execute("DELETE FROM outlines WHERE id <= ? - ?", (id, MAX_CACHED_OUTLINE_COUNT))
            .map(drop)
    }
}
