//! Detects headings, and tracks the topic, kind and priority that a block inherits from them.

use super::patterns::{self, KeywordSet};
use super::text_block::{BlockKind, TextBlock};
use crate::model::run::requirement::{Priority, RequirementKind};
use crate::text;
use crate::text::words::WordList;

/// The level of an unnumbered heading that has no heading style. It nests under every other
/// heading.
const INNERMOST_LEVEL: u8 = u8::MAX;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SectionTopic {
    #[default]
    Other,
    Requirements,
    Questions,
    /// Features that are explicitly excluded.
    OutOfScope,
}

#[derive(Debug, Clone, Default)]
pub struct DocumentSection {
    level: u8,
    pub title: Option<String>,
    pub topic: SectionTopic,
    pub kind: Option<RequirementKind>,
    pub priority: Option<Priority>,
}

/// The sections that enclose the current block.
#[derive(Default)]
pub struct SectionStack {
    /// The implicit section before the first heading.
    root: DocumentSection,
    sections: Vec<DocumentSection>,
}

impl SectionStack {
    pub fn get_current(&self) -> &DocumentSection {
        self.sections.last().unwrap_or(&self.root)
    }

    /// Closes the sections at `level` or deeper, and opens a section for `heading`.
    pub fn push_heading(&mut self, level: u8, heading: &TextBlock) {
        let raw_title = format!("{} {}", heading.marker, heading.text());
        let title = raw_title.trim_matches([' ', '*', '_', ':', '-', '#']);
        let unnumbered_title = title.trim_start_matches(|c: char| !c.is_alphabetic());
        self.sections.retain(|section| section.level < level);
        let parent = self.get_current();
        let priority = patterns::parse_priority(unnumbered_title);
        let title_topic =
            priority.map(|_| SectionTopic::Requirements).or_else(|| infer_topic(unnumbered_title));
        let section = DocumentSection {
            level,
            title: Some(text::truncate_to_line(title, 100)),
            topic: title_topic
                .filter(|_| parent.topic != SectionTopic::OutOfScope)
                .unwrap_or(parent.topic),
            kind: patterns::infer_kind(unnumbered_title).or(parent.kind),
            priority: priority.or(parent.priority),
        };
        self.sections.push(section);
    }
}

fn infer_topic(title: &str) -> Option<SectionTopic> {
    let words = WordList::from_text(title);
    let topic_keywords = [
        (SectionTopic::Questions, "open question, open issue, unresolved, unanswered, tbd"),
        (SectionTopic::OutOfScope, "out of scope, not in scope, non goal, won t have, future work"),
        (
            SectionTopic::Other,
            "specification, document, srs, language, notation, terminology, convention, glossary, \
             definition, reference, background, introduction, overview, contents, assumption, history, \
             use case, example, schedule, timeline, budget, appendix",
        ),
        (
            SectionTopic::Requirements,
            "requirement, acceptance criteria, user story, features!, constraint",
        ),
    ];
    if words.as_slice() == ["questions"] {
        return Some(SectionTopic::Questions);
    }
    topic_keywords
        .into_iter()
        .find(|(_, keywords)| words.matches_any(keywords))
        .map(|(topic, _)| topic)
}

/// Returns the heading level of `block`, or `None` if it is not a heading. A block without a
/// heading style counts as one if it is short, has no final punctuation and is not part of a list.
pub fn infer_heading_level(
    previous_block: Option<&TextBlock>,
    block: &TextBlock,
    next_block: Option<&TextBlock>,
) -> Option<u8> {
    if let BlockKind::Heading(level) = block.kind {
        return Some(level);
    }
    let text = block.text().trim_matches(['*', '_']);
    let is_candidate = block.cell.is_none()
        && text.starts_with(char::is_uppercase)
        && text.split(' ').count() <= 8
        && !text.ends_with(['.', ',', ';', '!', '?'])
        && patterns::parse_label(text).is_none()
        && !patterns::is_undecided(text)
        && (patterns::find_obligation(text, KeywordSet::Extended).is_none()
            || patterns::parse_priority(text).is_some());
    if !is_candidate {
        return None;
    }
    let depth = parse_number_depth(&block.marker)?;
    let is_sibling_item = |neighbor: Option<&TextBlock>| {
        neighbor.is_some_and(|neighbor| {
            neighbor.kind == BlockKind::ListItem
                && parse_number_depth(&neighbor.marker) == Some(depth)
        })
    };
    let is_topic_title = || infer_topic(text).is_some() && text.split(' ').count() <= 3;
    match depth {
        0 if block.kind == BlockKind::Paragraph => Some(INNERMOST_LEVEL),
        0 => None,
        _ if is_sibling_item(next_block) => None,
        1 if is_sibling_item(previous_block) && !is_topic_title() => None,
        _ => Some(depth),
    }
}

/// Returns the number of components in `marker`: 2 for `3.1`, and 0 if it is empty. Returns `None`
/// if a component is not a number.
fn parse_number_depth(marker: &str) -> Option<u8> {
    let mut depth = 0u8;
    for component in marker.split_terminator('.') {
        component.parse::<u16>().ok()?;
        depth = depth.saturating_add(1);
    }
    Some(depth)
}
