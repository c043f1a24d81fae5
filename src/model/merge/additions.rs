//! Merges a file in which both sides added imports, module declarations or list entries at the same
//! position. Any other overlap, and any doubt about a line, leaves the conflict in place.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::entries::{Entry, EntryKind, Syntax};

/// A replacement of a range of the base's lines.
#[derive(PartialEq)]
struct Edit<'a> {
    range: Range<usize>,
    lines: &'a [&'a str],
}

/// Returns false if no conflict in the file at `path` can be resolved.
pub fn can_have_additions(path: &Path) -> bool {
    Syntax::from_path(path).is_some()
}

/// Returns the merge of `ours` and `theirs`, or `None` if they have another kind of conflict.
/// `marked` is git's merge. Its diff may differ from this one, so its conflicts are checked too.
pub fn merge_additions(path: &Path, [base, ours, theirs, marked]: [&str; 4]) -> Option<String> {
    let syntax = Syntax::from_path(path)?;
    let [base, ours, theirs] =
        [base, ours, theirs].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let mut our_edits = list_edits(&base, &ours).into_iter().peekable();
    let mut their_edits = list_edits(&base, &theirs).into_iter().peekable();
    let mut merged = String::new();
    let mut resolved_lines = HashSet::new();
    let mut base_index = 0;
    let mut is_first_edit = true;
    loop {
        let (range, text) = match (our_edits.peek(), their_edits.peek()) {
            (None, None) => break,
            (Some(left), Some(right)) if left.range == right.range => {
                let text = if left == right {
                    left.lines.concat()
                } else {
                    combine_edits(syntax, &base, left, right)?
                };
                resolved_lines.extend(left.lines.iter().chain(right.lines).map(|line| line.trim()));
                our_edits.next();
                (their_edits.next()?.range, text)
            }
            (left, right) => {
                let is_ours_first = left.is_some_and(|left| {
                    right.is_none_or(|right| left.range.start <= right.range.start)
                });
                let edit = if is_ours_first { our_edits.next()? } else { their_edits.next()? };
                (edit.range, edit.lines.concat())
            }
        };
        // As in git, edits conflict unless an unchanged line separates them.
        if range.start <= base_index && !is_first_edit {
            return None;
        }
        is_first_edit = false;
        merged.extend(base[base_index..range.start].iter().copied());
        merged += &text;
        base_index = range.end;
    }
    merged.extend(base[base_index..].iter().copied());
    let conflicting_lines = list_conflicting_lines(marked);
    let is_resolved = conflicting_lines.iter().all(|line| resolved_lines.contains(line.trim()));
    (is_resolved && !conflicting_lines.is_empty()).then_some(merged)
}

fn list_edits<'a>(base: &[&str], side: &'a [&'a str]) -> Vec<Edit<'a>> {
    let operations = capture_diff_slices(Algorithm::Myers, base, side);
    let changes = operations.iter().filter(|operation| operation.tag() != DiffTag::Equal);
    let to_edit = |operation: &similar::DiffOp| Edit {
        range: operation.old_range(),
        lines: &side[operation.new_range()],
    };
    changes.map(to_edit).collect()
}

/// Returns the lines of both sides of each conflict in `marked`.
fn list_conflicting_lines(marked: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let (mut is_in_conflict, mut is_in_base) = (false, false);
    for line in marked.lines() {
        match line.get(..7) {
            Some("<<<<<<<") => is_in_conflict = true,
            Some(">>>>>>>") => is_in_conflict = false,
            Some(marker @ ("|||||||" | "=======")) => is_in_base = marker == "|||||||",
            _ if is_in_conflict && !is_in_base => lines.push(line),
            _ => {}
        }
    }
    lines
}

/// Combines two edits of the same range, if each only adds entries.
fn combine_edits(syntax: Syntax, base: &[&str], ours: &Edit, theirs: &Edit) -> Option<String> {
    let preceding_lines = &base[..ours.range.start];
    let replaced_lines = &base[ours.range.clone()];
    // To append to a list that has no trailing comma, each side adds one to the last entry.
    let (prefix, added_lines) = match (replaced_lines, ours.lines, theirs.lines) {
        ([], our_lines, their_lines) => ("", [our_lines, their_lines]),
        ([old_line], [our_first, our_lines @ ..], [their_first, their_lines @ ..])
            if our_first == their_first && *our_first == add_comma(old_line) =>
        {
            (*our_first, [our_lines, their_lines])
        }
        _ => return None,
    };
    let is_appended = !prefix.is_empty();
    let [our_entries, their_entries] =
        added_lines.map(|lines| syntax.parse_entries(preceding_lines, lines, is_appended));
    let (our_entries, mut their_entries) = (our_entries?, their_entries?);
    let first_entry = our_entries.first()?;
    let is_import = first_entry.kind == EntryKind::Import;
    let is_uniform = |entry: &Entry| {
        entry.kind == first_entry.kind && entry.indentation == first_entry.indentation
    };
    if their_entries.is_empty() || !our_entries.iter().chain(&their_entries).all(is_uniform) {
        return None;
    }
    if is_import {
        their_entries.retain(|entry| our_entries.iter().all(|other| other.text != entry.text));
    }
    // Of two entries with one name, the later would silently override the other.
    let our_names =
        HashSet::<&String>::from_iter(our_entries.iter().flat_map(|entry| &entry.names));
    if their_entries.iter().flat_map(|entry| &entry.names).any(|name| our_names.contains(&name)) {
        return None;
    }
    let mut blocks = [our_entries, their_entries];
    if !is_import {
        // Consecutive entries of a list may belong together, as a flag and its value do.
        blocks.sort_by_key(|entries| entries[0].sort_key);
        let mut texts = Vec::from_iter(blocks.iter().flatten().map(|entry| entry.text.clone()));
        let last_index = blocks[0].len() - 1;
        if is_appended {
            texts[last_index] = add_comma(&texts[last_index]);
        }
        return Some(prefix.to_owned() + &texts.concat());
    }
    // Formatters expect sorted imports. Each side's own order is kept.
    let [mut left, mut right] = blocks.each_ref().map(|entries| entries.iter().peekable());
    let mut text = String::new();
    while let Some(entry) = left
        .next_if(|entry| right.peek().is_none_or(|other| entry.sort_key <= other.sort_key))
        .or_else(|| right.next())
    {
        text += &entry.text;
    }
    Some(text)
}

fn add_comma(line: &str) -> String {
    let (content, line_ending) = line.split_at(line.trim_end().len());
    format!("{content},{line_ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Merges two insertions at the `@` of `template`.
    fn merge_insertions(path: &str, template: &str, ours: &str, theirs: &str) -> Option<String> {
        let marked = format!("<<<<<<< ours\n{ours}=======\n{theirs}>>>>>>> theirs\n");
        let texts = ["", ours, theirs, &marked].map(|text| template.replace('@', text));
        merge_additions(path.as_ref(), texts.each_ref().map(String::as_str))
    }

    #[test]
    fn keeps_both_additions() {
        for (path, template, ours, theirs, expected) in [
            (
                "a.rs",
                "mod a;\n@mod z;\n",
                "mod c;\n",
                "pub mod b;\nmod d;\n",
                "pub mod b;\nmod c;\nmod d;\n",
            ),
            (
                "a.rs",
                "@\nfn f() {}\n",
                "use b::B;\nuse c::C;\n",
                "use a::{A, E};\nuse c::C;\n",
                "use a::{A, E};\nuse b::B;\nuse c::C;\n",
            ),
            (
                "a.py",
                "import a\r\n@",
                "from b import c\r\n",
                "import z\r\n",
                "import z\r\nfrom b import c\r\n",
            ),
            ("a.py", "from a import (\n@)\n", "    c,\n", "    b,\n", "    b,\n    c,\n"),
            (
                "a.ts",
                "@f()\n",
                "import a from './y'\n",
                "export * from './x'\n",
                "export * from './x'\nimport a from './y'\n",
            ),
            ("a.go", "import (\n@)\n", "\t\"os\"\n", "\tz \"fmt\"\n", "\tz \"fmt\"\n\t\"os\"\n"),
            (
                "a.js",
                "x = [\n@]\n",
                "  '-b',\n  '1',\n",
                "  '-a',\n  '2',\n",
                "  '-a',\n  '2',\n  '-b',\n  '1',\n",
            ),
            (
                "a.py",
                "@",
                "from .a import b  # noqa\nimport os\n",
                "from __future__ import c\n",
                "from __future__ import c\nfrom .a import b  # noqa\nimport os\n",
            ),
            (
                "a.js",
                "@",
                "const b = require('b');\n",
                "const a = require('a');\n",
                "const a = require('a');\nconst b = require('b');\n",
            ),
            ("requirements.txt", "@", "six==1\n", "attrs>=2\n", "attrs>=2\nsix==1\n"),
            ("a.toml", "[a]\n@", "c = \"1\"\n", "b = { v = 1 }\n", "b = { v = 1 }\nc = \"1\"\n"),
            ("a.md", "A\n=======\n@", "- é,\n  too\n", "- b\n", "- b\n- é,\n  too\n"),
        ] {
            let expected = Some(template.replace('@', expected));
            assert_eq!(merge_insertions(path, template, ours, theirs), expected, "{ours}");
        }
    }

    #[test]
    fn keeps_other_conflicts() {
        for (path, template, ours, theirs) in [
            ("a.rs", "mod a;\n@", "fn b() {}\n", "mod c;\n"),
            ("a.rs", "#[cfg(test)]\n@mod a;\n", "mod b;\n", "mod c;\n"),
            ("a.rs", "@", "use a::b; evaluate();\n", "mod c;\n"),
            ("a.py", "@", "from a import x\n", "from b import y as x\n"),
            ("a.py", "@", "from a import *\n", "import b\n"),
            ("a.py", "f(\n@)\n", "    1,\n", "    2,\n"),
            ("a.py", "x = {\n@}\n", "    'a': 1,\n", "    \"a\": 2,\n"),
            ("a.py", "x = [\n@]\n", "    f(1,\n", "    f(2,\n"),
            ("a.py", "if a:\n    pass\n@", "    import b\n", "import c\n"),
            ("a.js", "function f() {\n@}\n", "  a(),\n", "  b(),\n"),
            ("a.toml", "[a]\n@", "b = 1\n", "b = 2\n"),
            ("a.yml", "a:\n@", "- b: 1\n  c: 2\n", "- d\n"),
            ("a.ts", "enum A {\n@}\n", "  B = 2,\n", "  C = 2,\n"),
            ("a.js", "a = {\n@}\n", "  b:5,\n", "  b() {},\n"),
            ("a.js", "@", "import { a } from 'b'\n", "import { c as a } from 'd'\n"),
            ("a.js", "@", "import './b'\n", "import './a'\n"),
            ("a.rs", "@", "mod b;\n", "pub mod b;\n"),
            ("a.cs", "enum A {\n  [Obsolete]\n  // A\n@  D\n}\n", "  B,\n", "  C,\n"),
            ("a.py", "a = [\n@]\n", "  ('0002', b),\n", "  ('0002', c),\n"),
            ("a.toml", "a = [\n@]\n", "  'Flask>=3',\n", "  'flask[async]<3',\n"),
            ("a.toml", "@", "a = 1\n", "[b] # c=d\n"),
            ("a.toml", "a = '''\n@'''\n", "B=1\n", "C=2\n"),
            ("a.yml", "a:\n@", "- make test\n", "- cd docs\n"),
            ("a.yml", "a:\n@    d: 1\n", "- b:\n", "- c:\n"),
            ("a.txt", "a\n@", "import b\n", "import c\n"),
        ] {
            assert_eq!(merge_insertions(path, template, ours, theirs), None, "{ours}");
        }
    }
}
