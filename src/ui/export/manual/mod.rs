//! Renders the manual as roff: one page per command, from its clap definition, and one per Markdown
//! topic. The sources are embedded in the binary, so the installed pages always match its version.

mod command;
mod roff;
mod topic;

pub use self::command::{CommandExample, parse_examples};

/// Pairs of a heading and the space-separated names of the commands under it.
pub type CommandGroups = [(&'static str, &'static str)];

#[derive(Debug, Clone, Copy)]
pub struct ManualTopic<'a> {
    /// The file name without `.md`.
    pub name: &'a str,
    pub markdown: &'a str,
}

pub const TOPICS: &[ManualTopic] = &include!("../../../../man/topics.rs");

impl ManualTopic<'_> {
    pub fn get_title(&self) -> &str {
        self.markdown.lines().find_map(|line| line.strip_prefix("# ")).unwrap_or(self.name)
    }
}

pub struct ManPage {
    /// The name that is passed to `man`.
    pub name: String,
    pub section: u8,
    pub roff: String,
}

impl ManPage {
    pub fn format_file_name(&self) -> String {
        format!("{}.{}", self.name, self.section)
    }

    /// Returns the path relative to a `man` directory.
    pub fn format_path(&self) -> String {
        format!("man{}/{}", self.section, self.format_file_name())
    }
}

pub fn format_command_page_name(command: &str) -> String {
    format!("git-team-{command}")
}

/// Returns the page name in the style of git's guides, so that `git help team-tutorial` finds it.
pub fn format_topic_page_name(topic: &str) -> String {
    format!("gitteam-{topic}")
}

pub fn render_pages(
    mut cli: clap::Command,
    groups: &CommandGroups,
    topics: &[ManualTopic],
) -> Vec<ManPage> {
    cli.build();
    let command_pages = command::list_visible_subcommands(&cli)
        .map(|subcommand| command::render_page(subcommand, topics));
    let main_page = command::render_main_page(&cli, groups, topics);
    std::iter::once(main_page)
        .chain(command_pages)
        .chain(topics.iter().map(topic::render_page))
        .collect()
}

/// Returns the source of `man/topics.rs`, which embeds `topics`.
pub fn render_topic_index(topics: &[ManualTopic]) -> String {
    let render_entry = |ManualTopic { name, .. }: &ManualTopic| {
        format!("    ManualTopic {{ name: {name:?}, markdown: include_str!(\"{name}.md\") }},\n")
    };
    format!(
        "// {}\n[\n{}]\n",
        super::GENERATED_MARKER,
        topics.iter().map(render_entry).collect::<String>()
    )
}
