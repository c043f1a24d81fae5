//! Renders changes as a patch in git's format. `git apply` accepts it for text files.

use std::io::Write;

use anyhow::Result;
use similar::DiffTag;

use super::content::{ContentPair, LineDiff};
use crate::git::Repo;
use crate::model::change::{Change, FileMode, TreeEntry};

const CONTEXT_LINE_COUNT: usize = 3;

pub fn render_patch(repo: &Repo, changes: &[Change]) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    let is_file = |entry: &TreeEntry| matches!(entry.mode, FileMode::File | FileMode::Executable);
    for change in changes {
        match change.get_old_entry().zip(change.get_new_entry()) {
            // git cannot change a file into a symlink or a submodule in a single diff entry.
            Some((old, new)) if old.mode != new.mode && !(is_file(old) && is_file(new)) => {
                write_file_diff(repo, &Change::Deleted(old.clone()), &mut output)?;
                write_file_diff(repo, &Change::Added(new.clone()), &mut output)?;
            }
            _ => write_file_diff(repo, change, &mut output)?,
        }
    }
    Ok(output)
}

fn write_file_diff(repo: &Repo, change: &Change, output: &mut Vec<u8>) -> Result<()> {
    write_header(change, output)?;
    let contents = ContentPair::from_change(repo, change);
    if contents.has_same_blob() {
        return Ok(());
    }
    let [old_label, new_label] = [("a/", change.get_old_entry()), ("b/", change.get_new_entry())]
        .map(|(prefix, entry)| {
            entry.map_or("/dev/null".into(), |entry| quote_git_path(prefix, entry.path.as_bstr()))
        });
    match contents.load_texts()? {
        None => writeln!(output, "Binary files {old_label} and {new_label} differ")?,
        Some(([], [])) => {}
        Some((before, after)) => {
            let get_terminator = |label: &str| if label.contains(' ') { "\t" } else { "" };
            writeln!(
                output,
                "--- {old_label}{}\n+++ {new_label}{}",
                get_terminator(&old_label),
                get_terminator(&new_label)
            )?;
            write_hunks(LineDiff::new(before, after), output)?;
        }
    }
    Ok(())
}

fn write_header(change: &Change, output: &mut Vec<u8>) -> Result<()> {
    let old_path = change.get_old_entry().map_or(change.get_path(), |old| &old.path).as_bstr();
    let new_path = change.get_path().as_bstr();
    writeln!(
        output,
        "diff --git {} {}",
        quote_git_path("a/", old_path),
        quote_git_path("b/", new_path)
    )?;
    match change {
        Change::Added(new) => writeln!(output, "new file mode {}", format_mode(new.mode))?,
        Change::Deleted(old) => writeln!(output, "deleted file mode {}", format_mode(old.mode))?,
        Change::Modified { old, new } | Change::Renamed { old, new } => {
            if old.mode != new.mode {
                writeln!(
                    output,
                    "old mode {}\nnew mode {}",
                    format_mode(old.mode),
                    format_mode(new.mode)
                )?;
            }
            if old_path != new_path {
                writeln!(
                    output,
                    "rename from {}\nrename to {}",
                    quote_git_path("", old_path),
                    quote_git_path("", new_path)
                )?;
            }
            if old.mode == new.mode && old.id != new.id {
                writeln!(
                    output,
                    "index {}..{} {}",
                    old.id.to_short_hex(),
                    new.id.to_short_hex(),
                    format_mode(new.mode)
                )?;
            }
        }
    }
    Ok(())
}

fn format_mode(mode: FileMode) -> &'static str {
    match mode {
        FileMode::File => "100644",
        FileMode::Executable => "100755",
        FileMode::Symlink => "120000",
        FileMode::Submodule => "160000",
    }
}

fn write_hunks(
    LineDiff { old_lines, new_lines, ops }: LineDiff,
    output: &mut Vec<u8>,
) -> Result<()> {
    for hunk in similar::group_diff_ops(ops, CONTEXT_LINE_COUNT) {
        writeln!(output, "{}", similar::udiff::UnifiedHunkHeader::new(&hunk))?;
        for (tag, old_range, new_range) in hunk.iter().map(|op| op.as_tag_tuple()) {
            if tag == DiffTag::Equal {
                write_lines(b' ', &old_lines[old_range], output);
            } else {
                write_lines(b'-', &old_lines[old_range], output);
                write_lines(b'+', &new_lines[new_range], output);
            }
        }
    }
    Ok(())
}

fn write_lines(sign: u8, lines: &[&[u8]], output: &mut Vec<u8>) {
    for line in lines {
        output.push(sign);
        output.extend(*line);
        if !line.ends_with(b"\n") {
            output.extend(b"\n\\ No newline at end of file\n");
        }
    }
}

/// Formats `prefix` and `path` as git does by default: C-quoted unless `path` is plain ASCII.
fn quote_git_path(prefix: &str, path: &[u8]) -> String {
    let escape_byte = |&byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\t' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let escaped_path: String = path.iter().map(escape_byte).collect();
    if escaped_path.len() == path.len() {
        format!("{prefix}{escaped_path}")
    } else {
        format!("\"{prefix}{escaped_path}\"")
    }
}
