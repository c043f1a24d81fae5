//! Recognizes lines that are complete imports, module declarations or list entries.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Code,
    Python,
    Toml,
    Yaml,
    Prose,
    Requirements,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EntryKind {
    Import,
    ListItem,
}

/// A group of imports, and a name within the group.
type SortKey<'a> = (u8, &'a str);

pub(super) struct Entry<'a> {
    pub kind: EntryKind,
    /// The entry's lines, with their endings.
    pub text: String,
    pub indentation: usize,
    /// The names, keys and numbers that no other entry may have.
    pub names: Vec<String>,
    pub sort_key: SortKey<'a>,
}

/// Each pattern matches a whole import. An import that runs only for its side effects is excluded,
/// because its position matters.
static IMPORT_PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        r"(?:pub(?:\([\w: ]+\))? )?(?:use|mod) (?<module>(?<names>[\w\\:{}*, ]+));",
        r#"(?:import|export) (?<names>[\w$*{}, ]+) from ['"](?<module>[^'"]+)['"];?"#,
        r#"const (?<names>[\w${}:, ]+) = require\(['"](?<module>[^'"]+)['"]\);?"#,
        r#"import ['"](?<module>(?:package|dart):[^'"]+)['"];"#,
        r"(?:import(?: static)?|using) (?<module>[\w.*]+);?",
        r#"#include [<"](?<module>[^<>"]+)[>"]"#,
    ]
    .map(compile_pattern)
});
static PYTHON_IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(r"(?:from (?<module>[\w.]+) )?import (?<names>[\w., ]+)(?:#.*)?")
});
/// A line of Go's `import (`.
static GO_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r#"(?:\w+ )?"(?<module>[^"]+)""#));
/// The line that opens a literal, a declaration of members or a list of imports, but not a block
/// of statements or the arguments of a call.
static LIST_OPENER: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r".*(?:\[|(?:\bimport|=) \(|(?:^|[^) ]) ?\{)"));
static TOML_KEY: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"[\w."'-]+ *=.*"#));

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(&format!("^(?:{pattern})$")).expect("the pattern is valid")
}

impl Syntax {
    pub fn from_path(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()? {
            "py" | "pyi" => Self::Python,
            "toml" => Self::Toml,
            "yaml" | "yml" => Self::Yaml,
            "md" | "rst" => Self::Prose,
            "txt" | "in" if path.to_str()?.contains("requirements") => Self::Requirements,
            "c" | "cc" | "cjs" | "cpp" | "cs" | "cts" | "dart" | "go" | "h" | "hpp" | "java"
            | "js" | "json" | "jsx" | "kt" | "mjs" | "mts" | "php" | "rb" | "rs" | "svelte"
            | "swift" | "ts" | "tsx" | "vue" => Self::Code,
            _ => return None,
        })
    }

    /// Parses `lines`, which follow `preceding_lines`. Returns `None` unless all are entries. If
    /// `is_list_end` is set, the last entry has no comma.
    pub fn parse_entries<'a>(
        self,
        preceding_lines: &[&str],
        lines: &[&'a str],
        is_list_end: bool,
    ) -> Option<Vec<Entry<'a>>> {
        if !self.can_start_entry(preceding_lines) || lines.iter().any(|line| !line.ends_with('\n'))
        {
            return None;
        }
        let indentation = count_indentation(lines.first()?);
        let is_opener =
            |line: &&&str| !line.trim().is_empty() && count_indentation(line) < indentation;
        let opener = preceding_lines.iter().rfind(is_opener).map_or("", |line| line.trim());
        let mut entries: Vec<Entry> = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            if self == Self::Prose && count_indentation(line) > indentation {
                entries.last_mut()?.text += line;
                continue;
            }
            let content = line.trim();
            let has_comma = !(is_list_end && index + 1 == lines.len());
            let (kind, names, sort_key) = match self.parse_import(opener, content) {
                Some((names, sort_key)) if !is_list_end => (EntryKind::Import, names, sort_key),
                _ => {
                    let item = self.parse_list_item(opener, content, has_comma)?;
                    (EntryKind::ListItem, self.list_item_names(opener, item), (0, item))
                }
            };
            let (text, indentation) = ((*line).to_owned(), count_indentation(line));
            entries.push(Entry { kind, text, indentation, names, sort_key });
        }
        Some(entries)
    }

    /// Returns false inside a multi-line string, and after an attribute: it applies to the next
    /// item, which only one side's entry can be.
    fn can_start_entry(self, preceding_lines: &[&str]) -> bool {
        let is_in_string = ["\"\"\"", "'''", "`"].iter().any(|quote| {
            preceding_lines.iter().map(|line| line.matches(quote).count()).sum::<usize>() % 2 == 1
        });
        let is_comment = |line: &&str| line.starts_with("//") && !line.starts_with("///");
        let previous_line =
            preceding_lines.iter().map(|line| line.trim()).rfind(|line| !is_comment(line));
        let follows_attribute = previous_line.is_some_and(|line| {
            ["#[", "///", "@"].iter().any(|prefix| line.starts_with(prefix))
                || (line.starts_with('[') && line.ends_with(']'))
        });
        self == Self::Prose || !(is_in_string || (self == Self::Code && follows_attribute))
    }

    /// Returns the names that an import binds, and its sort key.
    fn parse_import<'a>(self, opener: &str, line: &'a str) -> Option<(Vec<String>, SortKey<'a>)> {
        let captures = match self {
            Self::Python => PYTHON_IMPORT.captures(line)?,
            Self::Code => {
                let go_pattern = (opener == "import (").then_some(&*GO_IMPORT);
                IMPORT_PATTERNS
                    .iter()
                    .chain(go_pattern)
                    .find_map(|pattern| pattern.captures(line))?
            }
            _ => return None,
        };
        let [module, bindings] =
            ["module", "names"].map(|name| captures.name(name).map(|text| text.as_str()));
        let names = (bindings.unwrap_or_default().split([',', '{', '}']))
            .filter_map(|binding| binding.trim().rsplit([' ', ':', '\\']).next())
            .filter(|name| !["", "*", "_", "self", "type"].contains(name));
        let sort_key = match module {
            Some("__future__") => (0, ""),
            None => (1, bindings?),
            Some(module) => (2 + u8::from(module.starts_with('.')), module),
        };
        Some((names.map(str::to_owned).collect(), sort_key))
    }

    /// Returns a list item without its bullet or comma.
    fn parse_list_item<'a>(self, opener: &str, line: &'a str, has_comma: bool) -> Option<&'a str> {
        let item = match self {
            Self::Prose => return line.strip_prefix("- ").or(line.strip_prefix("* ")),
            Self::Requirements => line.starts_with(char::is_alphabetic).then_some(line)?,
            // Commands and their flags have an order, and a key may own the lines below it.
            Self::Yaml => line.strip_prefix("- ").filter(|item| {
                !item.contains(' ') && !item.starts_with('-') && !item.ends_with([':', '|', '>'])
            })?,
            Self::Toml if opener.is_empty() => TOML_KEY.is_match(line).then_some(line)?,
            _ if !LIST_OPENER.is_match(opener) => return None,
            _ if has_comma => line.strip_suffix(',')?,
            _ => (!line.ends_with(',')).then_some(line)?,
        };
        let is_balanced = [('(', ')'), ('[', ']'), ('{', '}')].iter().all(|(open, close)| {
            item.matches(*open).count() == item.matches(*close).count()
                && item.find(*open) <= item.find(*close)
        });
        (is_balanced && !item.ends_with('\\')).then_some(item)
    }

    /// Returns the key of `item`, and the explicit value of an enum's member.
    fn list_item_names(self, opener: &str, item: &str) -> Vec<String> {
        const QUOTES: [char; 2] = ['"', '\''];
        // A requirement such as `Flask[async]>=3` is named by its package.
        const PACKAGE_TERMINATORS: [char; 7] = ['=', '<', '>', '~', '!', '[', ';'];
        let is_sequence = opener.ends_with(['[', '(']);
        let key = match self {
            Self::Prose | Self::Yaml => Some(item),
            Self::Requirements => item.split(PACKAGE_TERMINATORS).next(),
            // The first string identifies a row, such as a route or a migration.
            _ if item.starts_with(QUOTES) || (is_sequence && item.contains(QUOTES)) => {
                item.split(QUOTES).nth(1).and_then(|text| text.split(PACKAGE_TERMINATORS).next())
            }
            _ if is_sequence => Some(item),
            _ if item.contains("=>") => item.split("=>").next(),
            _ => item.split([':', '(', '=']).next(),
        };
        let value = item.split_once(" = ").filter(|_| opener.contains("enum"));
        let value = value.map(|(_, value)| format!("={value}"));
        key.map(|key| key.trim().to_lowercase()).into_iter().chain(value).collect()
    }
}

fn count_indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}
