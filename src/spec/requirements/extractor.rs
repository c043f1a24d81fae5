//! Extracts the requirements and open questions from the text blocks of a document.
//!
//! A requirement is a sentence with an obligation keyword, or a list item or table row that its
//! label, its section heading or the lead-in of its list marks as a requirement.

use std::collections::HashSet;
use std::ops::Range;

use super::patterns::{self, KeywordSet};
use super::section::{self, SectionStack, SectionTopic};
use super::sentence;
use super::text_block::{BlockKind, TextBlock};
use crate::model::run::requirement::{
    Citation, OpenQuestion, Priority, Requirement, RequirementKind, Spec,
};

/// The size limit of a lead-in, which is copied into every item of its list.
const MAX_LEAD_IN_BYTES: usize = 1000;

const REQUIREMENT_COLUMN_TITLES: &[&str] =
    &["requirement", "requirement description", "user story", "statement"];
const OTHER_COLUMN_TITLES: &[&str] = &["description", "id", "priority"];

/// The attributes that a block inherits from its section, list or table row.
#[derive(Clone, Default)]
struct BlockContext {
    /// Whether the block is a requirement even without an obligation keyword.
    is_requirement: bool,
    label: Option<String>,
    /// The priority in the block's table row, which overrides the block's keywords.
    row_priority: Option<Priority>,
    lead_in: Option<LeadIn>,
}

/// The sentence that introduces a list, such as `The server must:`.
#[derive(Clone)]
struct LeadIn {
    text: String,
    /// The priority of its obligation keyword. If set, every item of the list is a requirement.
    priority: Option<Priority>,
}

#[derive(Default)]
struct Extractor {
    spec: Spec,
    sections: SectionStack,
    uses_uppercase_keywords: bool,
    lead_in: Option<LeadIn>,
    is_before_list_item: bool,
    /// A label that had no text after it, and applies to the next block.
    pending_label: Option<String>,
    /// The index of the requirement column, according to the header of the current table.
    requirement_column: Option<usize>,
}

/// Returns the requirements and open questions in `blocks`. `source` is the document's name.
pub fn build_spec(source: &str, blocks: &[TextBlock]) -> Spec {
    let blocks: Vec<_> = blocks.iter().filter(|block| !block.text().is_empty()).collect();
    let uses_uppercase_keywords =
        patterns::uses_uppercase_keywords(blocks.iter().map(|block| block.text()));
    let mut extractor = Extractor { uses_uppercase_keywords, ..Extractor::default() };
    let get_row = |block: &TextBlock| block.cell.map(|cell| cell.row);
    let mut index: usize = 0;
    // A group is either the cells of one table row or a single block.
    for group in
        blocks.chunk_by(|left, right| get_row(left).is_some() && get_row(left) == get_row(right))
    {
        let block = group[0];
        let previous_block = index.checked_sub(1).map(|previous_index| blocks[previous_index]);
        index += group.len();
        let next_block = blocks.get(index).copied();
        extractor.is_before_list_item =
            next_block.is_some_and(|next_block| next_block.kind == BlockKind::ListItem);
        if block.cell.is_some() {
            extractor.visit_row(group);
        } else if let Some(level) = section::infer_heading_level(previous_block, block, next_block)
        {
            extractor.visit_heading(level, block);
        } else {
            extractor.requirement_column = None;
            let context = extractor.take_context(block);
            extractor.visit_block(block, context);
        }
    }
    assign_ids(&mut extractor.spec.requirements);
    Spec { source: source.into(), ..extractor.spec }
}

impl Extractor {
    /// Returns the obligation keywords that apply in the current section.
    fn select_keywords(&self) -> KeywordSet {
        if self.uses_uppercase_keywords {
            return KeywordSet::Uppercase;
        }
        match self.sections.get_current().topic {
            SectionTopic::OutOfScope | SectionTopic::Questions => KeywordSet::Uppercase,
            SectionTopic::Requirements => KeywordSet::Extended,
            SectionTopic::Other => KeywordSet::AnyCase,
        }
    }

    fn visit_heading(&mut self, level: u8, heading: &TextBlock) {
        self.lead_in = None;
        self.requirement_column = None;
        let text = heading.text();
        let label = patterns::parse_label(text).map(|(label, _)| label.to_owned());
        // Some documents write each requirement as a heading. `is_sentence` excludes headings such
        // as `What you should know`.
        let obligation =
            patterns::find_obligation(text, self.select_keywords().min(KeywordSet::AnyCase));
        let is_sentence = label.is_some() || heading.is_terminated() || text.contains("shall");
        if obligation.is_some() && is_sentence && !patterns::is_question(text) {
            self.pending_label = None;
            self.visit_block(heading, BlockContext::default());
        } else {
            self.pending_label = label;
        }
        self.sections.push_heading(level, heading);
    }

    /// Returns the context of `block`. Consumes the pending label, and clears the lead-in unless
    /// `block` is a list item.
    fn take_context(&mut self, block: &TextBlock) -> BlockContext {
        let is_list_item = block.kind == BlockKind::ListItem;
        if !is_list_item {
            self.lead_in = None;
        }
        let label = self.pending_label.take();
        let lead_in = self.lead_in.clone();
        let inherits_obligation =
            lead_in.as_ref().is_some_and(|lead_in| lead_in.priority.is_some());
        let is_in_requirement_list = is_list_item && self.select_keywords() == KeywordSet::Extended;
        let is_requirement = is_in_requirement_list || inherits_obligation || label.is_some();
        BlockContext { is_requirement, label, lead_in, row_priority: None }
    }

    fn visit_row(&mut self, cells: &[&TextBlock]) {
        let has_short_cells = cells.iter().all(|cell| cell.text().split(' ').count() <= 3);
        let requirement_header = find_header_cell(cells, REQUIREMENT_COLUMN_TITLES);
        let is_header_row = has_short_cells
            && (requirement_header.is_some()
                || find_header_cell(cells, OTHER_COLUMN_TITLES).is_some());
        if is_header_row {
            self.requirement_column = requirement_header.and_then(get_column);
            return;
        }
        let label = cells
            .iter()
            .filter(|cell| patterns::is_label(cell.text()))
            .find_map(|cell| patterns::parse_label(cell.text()));
        let row_priority = cells.iter().find_map(|cell| patterns::parse_priority(cell.text()));
        let longest_cell = cells.iter().copied().max_by_key(|cell| cell.text().len());
        let is_requirement = label.is_some()
            || self.requirement_column.is_some()
            || (self.select_keywords() == KeywordSet::Extended && !has_short_cells);
        let text_column = self
            .requirement_column
            .filter(|_| has_short_cells || label.is_none())
            .or(longest_cell.and_then(get_column));
        for cell in cells.iter().filter(|cell| patterns::parse_priority(cell.text()).is_none()) {
            let context = self.take_context(cell);
            if get_column(cell) == text_column {
                let label = label.map(|(label, _)| label.to_owned());
                self.visit_block(
                    cell,
                    BlockContext { is_requirement, label, row_priority, ..context },
                );
            } else if !patterns::is_label(cell.text()) {
                self.visit_block(cell, BlockContext { row_priority, ..BlockContext::default() });
            }
        }
        self.pending_label = None;
    }

    fn visit_block(&mut self, block: &TextBlock, mut context: BlockContext) {
        let text = block.text();
        let topic = self.sections.get_current().topic;
        let is_table_of_contents = text.contains(". . . .") || text.contains(".....");
        if is_table_of_contents {
            return;
        }
        if topic == SectionTopic::Questions && block.kind == BlockKind::ListItem {
            self.add_question(block, 0..text.len());
            return;
        }
        let mut text_start = 0;
        if let Some((label, label_end)) = patterns::parse_label(text) {
            if label_end == text.len() {
                self.pending_label = Some(label.into());
                return;
            }
            context.label = Some(label.into());
            context.is_requirement = true;
            text_start = label_end;
        }

        let mut statements = Vec::new();
        let mut obligations = Vec::new();
        for range in sentence::split_block(block).into_iter().filter(|range| range.end > text_start)
        {
            let range = range.start.max(text_start)..range.end;
            let sentence = &text[range.clone()];
            if patterns::is_question(sentence) || patterns::is_undecided(sentence) {
                self.add_question(block, range.clone());
            }
            if !patterns::is_question(sentence) && !patterns::is_rfc2119_declaration(sentence) {
                if let Some(priority) = patterns::find_obligation(sentence, self.select_keywords())
                {
                    obligations.push((range.clone(), priority));
                }
                statements.push(range);
            }
        }

        let is_requirement = context.is_requirement
            && matches!(topic, SectionTopic::Other | SectionTopic::Requirements);
        let is_single_requirement =
            context.label.is_some() || (obligations.is_empty() && !text.ends_with(':'));
        if is_requirement
            && is_single_requirement
            && let Some(first_range) = statements.first()
            && let Some(last_range) = statements.last()
        {
            let priority = obligations.iter().map(|(_, priority)| *priority).min();
            obligations =
                vec![(first_range.start..last_range.end, priority.unwrap_or(Priority::Unstated))];
        }

        if let Some(last_range) = statements.last()
            && last_range.end == text.len()
            && block.kind != BlockKind::ListItem
        {
            let last_sentence = text[last_range.clone()].trim_end_matches(['*', '_']);
            let is_lead_in = last_sentence.ends_with(':') || !block.is_terminated();
            if is_lead_in {
                let is_incomplete = last_sentence.ends_with(':') || block.ends_mid_sentence();
                let priority = obligations
                    .last()
                    .filter(|(range, _)| is_incomplete && range.end == text.len())
                    .map(|(_, priority)| *priority);
                self.lead_in = (last_sentence.len() <= MAX_LEAD_IN_BYTES)
                    .then(|| LeadIn { text: last_sentence.into(), priority });
                // A short lead-in such as `The server must:` is not a requirement by itself.
                let is_short = last_sentence.split(' ').count() <= 4;
                if priority.is_some() && is_short && self.is_before_list_item {
                    obligations.pop();
                }
            }
        }
        for (range, priority) in obligations {
            self.add_requirement(block, range, priority, &context);
        }
    }

    /// Adds the text of `block` in `range` as a requirement. `assign_ids` sets its id later.
    fn add_requirement(
        &mut self,
        block: &TextBlock,
        range: Range<usize>,
        keyword_priority: Priority,
        context: &BlockContext,
    ) {
        let text = &block.text()[range.clone()];
        let section = self.sections.get_current();
        let is_priority_unstated = keyword_priority == Priority::Unstated;
        let lead_in = context.lead_in.as_ref().filter(|lead_in| {
            text.starts_with(char::is_lowercase)
                || (lead_in.priority.is_some() && is_priority_unstated)
        });
        let inherited_priority = lead_in
            .and_then(|lead_in| lead_in.priority)
            .or(section.priority)
            .filter(|_| is_priority_unstated);
        let requirement = Requirement {
            id: String::new(),
            kind: patterns::infer_kind(text)
                .or(section.kind)
                .unwrap_or(RequirementKind::Functional),
            priority: context.row_priority.or(inherited_priority).unwrap_or(keyword_priority),
            text: text.into(),
            citation: self.build_citation(block, range.start),
            label: context.label.clone(),
            lead_in: lead_in.map(|lead_in| lead_in.text.clone()),
        };
        self.spec.requirements.push(requirement);
    }

    fn add_question(&mut self, block: &TextBlock, range: Range<usize>) {
        let citation = self.build_citation(block, range.start);
        self.spec.questions.push(OpenQuestion { text: block.text()[range].into(), citation });
    }

    fn build_citation(&self, block: &TextBlock, offset: usize) -> Citation {
        let section = self.sections.get_current().title.clone();
        Citation { location: block.get_location(offset), section }
    }
}

fn get_column(block: &TextBlock) -> Option<usize> {
    block.cell.map(|cell| cell.column)
}

/// Returns the first of `cells` whose text is in `titles`, ignoring case, emphasis and a plural
/// `s`.
fn find_header_cell<'a>(cells: &[&'a TextBlock], titles: &[&str]) -> Option<&'a TextBlock> {
    cells.iter().copied().find(|cell| {
        let title = cell.text().trim_matches(['*', '_', ':']).to_lowercase();
        titles.contains(&title.trim_end_matches('s'))
    })
}

/// Assigns a unique id to each requirement. A label that starts with `REQ-` becomes the id of the
/// first requirement that has it, so that no generated id names a different requirement.
fn assign_ids(requirements: &mut [Requirement]) {
    let mut used_ids = HashSet::new();
    for requirement in requirements.iter_mut() {
        let label = requirement.label.clone().filter(|label| label.starts_with("REQ-"));
        requirement.id = label.filter(|label| used_ids.insert(label.clone())).unwrap_or_default();
    }
    let unused_ids =
        (1..).map(|number| format!("REQ-{number:03}")).filter(|id| !used_ids.contains(id));
    let unnumbered_requirements =
        requirements.iter_mut().filter(|requirement| requirement.id.is_empty());
    for (requirement, id) in unnumbered_requirements.zip(unused_ids) {
        requirement.id = id;
    }
}
