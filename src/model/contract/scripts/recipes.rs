//! Parses enough of a Makefile or justfile to determine which recipes an invocation runs.

use std::collections::HashMap;

use crate::text::shell::UNKNOWN;

pub struct RecipeRunner {
    pub default_files: &'static [&'static str],
    pub file_options: &'static [&'static str],
    pub directory_options: &'static [&'static str],
}

pub const MAKE: RecipeRunner = RecipeRunner {
    default_files: &["GNUmakefile", "makefile", "Makefile"],
    file_options: &["-f", "--file", "--makefile"],
    directory_options: &["-C", "--directory"],
};

pub const JUST: RecipeRunner = RecipeRunner {
    default_files: &["justfile", "Justfile", ".justfile"],
    file_options: &["-f", "--justfile"],
    directory_options: &["-d", "--working-directory"],
};

/// Returns the files that `text` includes by a literal name.
pub fn list_includes(text: &str) -> impl Iterator<Item = &str> {
    let name_lists = text.lines().filter_map(|line| {
        let (directive, rest) = line.split_once(' ')?;
        let is_include =
            ["include", "-include", "sinclude", "import", "import?"].contains(&directive);
        rest.split('#').next().filter(|rest| is_include && !rest.contains("$(wildcard"))
    });
    let names =
        name_lists.flat_map(str::split_whitespace).map(|name| name.trim_matches(['\'', '"']));
    names.filter(|name| !name.contains(['$', '*']))
}

#[derive(Default)]
struct Recipe<'a> {
    prerequisites: Vec<&'a str>,
    lines: Vec<&'a str>,
}

#[derive(Default)]
struct Recipes<'a> {
    /// The recipe of each target.
    targets: HashMap<&'a str, Recipe<'a>>,
    variables: HashMap<&'a str, &'a str>,
    default_target: Option<&'a str>,
}

impl<'a> Recipes<'a> {
    fn parse(text: &'a str) -> Self {
        let mut recipes = Self::default();
        recipes.variables.extend([("MAKE", "make"), ("SHELL", "sh")]);
        let mut current_targets = Vec::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            if line.starts_with([' ', '\t']) {
                for target in &current_targets {
                    recipes.targets.entry(*target).or_default().lines.push(line);
                }
            } else if let Some((name, value)) = parse_assignment(line) {
                recipes.variables.insert(name, value.trim().trim_matches(['\'', '"']));
            } else if let Some((names, prerequisites)) = line.split_once(':') {
                let (prerequisites, inline_recipe) =
                    prerequisites.split_once(';').unwrap_or((prerequisites, ""));
                current_targets = names.trim_start_matches('@').split_whitespace().collect();
                let first_target = current_targets.first().copied();
                recipes.default_target =
                    recipes.default_target.or(first_target.filter(|name| !name.starts_with('.')));
                for target in &current_targets {
                    let recipe = recipes.targets.entry(*target).or_default();
                    let names =
                        prerequisites.split_whitespace().map(|name| name.trim_matches(['(', ')']));
                    recipe.prerequisites.extend(names);
                    recipe.lines.push(inline_recipe);
                }
            }
        }
        recipes
    }

    /// Substitutes each `$(NAME)`, `${NAME}` and `{{NAME}}` whose value is known, one level deep.
    /// Any other `{{...}}` becomes [`UNKNOWN`]. Any other `$(NAME)` or `${NAME}` is left for
    /// the shell parser, which reports it as an unknown value.
    fn expand_variables(&self, line: &str) -> String {
        let mut line = line.trim_start_matches([' ', '\t', '@', '-', '+']).replace("$$", "$");
        for (opener, closer) in [("$(", ")"), ("${", "}"), ("{{", "}}")] {
            let default_value = (opener == "{{").then_some(UNKNOWN);
            let mut pieces = line.split(opener);
            let mut expanded_line = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                if let Some((name, rest)) = piece.split_once(closer)
                    && let Some(value) = self.variables.get(name.trim()).copied().or(default_value)
                {
                    expanded_line.extend([value, rest]);
                } else {
                    expanded_line.extend([opener, piece]);
                }
            }
            line = expanded_line;
        }
        line
    }
}

fn parse_assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let name = name.trim_end_matches([':', '?', '+', '!']).trim_end();
    (!name.contains([':', ' '])).then_some((name, value))
}

/// Returns the recipe lines of the targets in `arguments`, or of the default target, and of all
/// their prerequisites.
pub fn collect_recipe_lines(text: &str, arguments: &[String]) -> Vec<String> {
    let text = text.replace("\r\n", "\n").replace("\\\n", " ");
    let mut recipes = Recipes::parse(&text);
    let mut pending_targets: Vec<String> = arguments
        .iter()
        .filter(|argument| recipes.targets.contains_key(argument.as_str()))
        .cloned()
        .collect();
    if pending_targets.is_empty() {
        let default_target =
            recipes.variables.get(".DEFAULT_GOAL").copied().or(recipes.default_target);
        pending_targets.extend(default_target.map(str::to_owned));
    }
    let mut lines = Vec::new();
    while let Some(target) = pending_targets.pop() {
        let Some(recipe) = recipes.targets.get_mut(target.as_str()).map(std::mem::take) else {
            continue;
        };
        let prerequisites = recipes.expand_variables(&recipe.prerequisites.join(" "));
        pending_targets.extend(prerequisites.split_whitespace().map(str::to_owned));
        lines.extend(recipe.lines.into_iter().map(|line| recipes.expand_variables(line)));
    }
    lines
}
