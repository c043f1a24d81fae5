//! Classifies a file by its path: documentation, test, code or user interface.

use bstr::ByteSlice;

use super::score::WorkKind;
use crate::model::path::RepoPath;
use crate::text::words::WordList;

const DOCUMENTATION_EXTENSIONS: &[&str] =
    &["md", "mdx", "markdown", "rst", "adoc", "png", "jpg", "jpeg", "gif"];
const DOCUMENTATION_STEMS: &[&str] = &[
    "readme",
    "license",
    "licence",
    "copying",
    "notice",
    "authors",
    "contributors",
    "changelog",
    "changes",
    "news",
];
const UI_EXTENSIONS: &[&str] = &[
    "html",
    "htm",
    "css",
    "scss",
    "sass",
    "less",
    "jsx",
    "tsx",
    "vue",
    "svelte",
    "astro",
    "erb",
    "hbs",
    "ejs",
    "twig",
    "cshtml",
    "razor",
    "xaml",
    "storyboard",
    "xib",
];

/// Returns the lowercase stem and extension of the file name in `path`.
pub fn split_extension(path: &RepoPath) -> (String, String) {
    let name = path.split_file_name().1.to_str_lossy().to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    (stem.into(), extension.into())
}

/// Returns true if `path` is a documentation file or an image, which is never executed.
pub fn is_documentation(path: &RepoPath) -> bool {
    let (stem, extension) = split_extension(path);
    DOCUMENTATION_EXTENSIONS.contains(&&*extension)
        || matches!(&*extension, "" | "txt") && DOCUMENTATION_STEMS.contains(&&*stem)
}

pub fn classify_path(path: &RepoPath) -> WorkKind {
    let path_text = path.as_bstr().to_str_lossy();
    let is_in_docs = path_text.starts_with("docs/") || path_text.starts_with("doc/");
    if is_documentation(path) || is_in_docs {
        WorkKind::Docs
    } else if WordList::from_text(&path_text)
        .matches_any("test!, tests!, spec!, e2e, testdata, conftest, fixture")
    {
        WorkKind::Tests
    } else {
        WorkKind::Code
    }
}

pub fn is_test(path: &RepoPath) -> bool {
    classify_path(path) == WorkKind::Tests
}

pub fn is_user_facing_path(path: &RepoPath) -> bool {
    let directory_words = WordList::from_text(&path.split_file_name().0.to_str_lossy());
    let is_ui_file = UI_EXTENSIONS.contains(&&*split_extension(path).1)
        || directory_words.matches_any("screens!, res layout");
    is_ui_file && classify_path(path) == WorkKind::Code
}
