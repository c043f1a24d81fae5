//! Renders a Markdown topic as a man page. Tables become lists, which fit any terminal width.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::roff::RoffWriter;
use super::{ManPage, ManualTopic, format_topic_page_name};

type CellEvents<'a> = Vec<Event<'a>>;

struct TopicWriter {
    roff: RoffWriter,
    /// The next item number of each open list, or `None` for a bulleted list.
    list_stack: Vec<Option<u64>>,
    /// Whether the current list item has no text yet, so the next paragraph starts at its bullet.
    is_item_empty: bool,
    link_stack: Vec<String>,
}

pub fn render_page(topic: &ManualTopic) -> ManPage {
    let roff = RoffWriter::new(format_topic_page_name(topic.name), 7, topic.get_title());
    let mut writer =
        TopicWriter { roff, list_stack: Vec::new(), is_item_empty: false, link_stack: Vec::new() };
    let mut events = Parser::new_ext(topic.markdown, Options::ENABLE_TABLES);
    while let Some(event) = events.next() {
        let Event::Start(tag) = &event else {
            writer.write_event(event);
            continue;
        };
        let end_event = Event::End(tag.to_end());
        let inner_events = events.by_ref().take_while(|event| *event != end_event);
        match tag {
            Tag::Heading { level, .. } => writer.write_heading(*level, &collect_text(inner_events)),
            Tag::CodeBlock(_) => {
                _ = writer.start_paragraph().write_verbatim(&collect_text(inner_events))
            }
            Tag::Table(_) => writer.write_table(inner_events),
            _ => writer.write_event(event),
        }
    }
    writer.roff.write_heading("SEE ALSO").write_reference("git-team", 1);
    writer.roff.into_page()
}

fn collect_text<'a>(events: impl IntoIterator<Item = Event<'a>>) -> String {
    let get_text = |event| match event {
        Event::Text(text) | Event::Code(text) => Some(text.into_string()),
        _ => None,
    };
    events.into_iter().filter_map(get_text).collect()
}

impl TopicWriter {
    fn write_heading(&mut self, level: HeadingLevel, title: &str) {
        match level {
            HeadingLevel::H1 => self.roff.write_heading("DESCRIPTION"),
            HeadingLevel::H2 => self.roff.write_heading(&title.to_uppercase()),
            _ => self.roff.write_request("SS").write_text(title).end_line(),
        };
    }

    fn start_paragraph(&mut self) -> &mut RoffWriter {
        if std::mem::take(&mut self.is_item_empty) {
            &mut self.roff
        } else {
            self.roff.write_request(if self.list_stack.is_empty() { "PP" } else { "IP" })
        }
    }

    fn write_table<'a>(&mut self, events: impl Iterator<Item = Event<'a>>) {
        let mut rows: Vec<Vec<CellEvents>> = Vec::new();
        let mut row = Vec::new();
        let mut cell = Vec::new();
        for event in events {
            match event {
                Event::Start(Tag::TableHead | Tag::TableRow | Tag::TableCell) => {}
                Event::End(TagEnd::TableCell) => row.push(std::mem::take(&mut cell)),
                Event::End(TagEnd::TableHead | TagEnd::TableRow) => {
                    rows.push(std::mem::take(&mut row));
                }
                event => cell.push(event),
            }
        }
        let mut rows = rows.into_iter();
        let titles: Vec<_> = rows.next().into_iter().flatten().map(collect_text).collect();
        for row in rows {
            self.roff.write_request("TP 4");
            for (column, (title, cell)) in titles.iter().zip(row).enumerate() {
                if column > 0 && cell.is_empty() {
                    continue;
                }
                if column > 0 && titles.len() > 2 && !title.is_empty() {
                    self.roff.write_italic(title).write_text(": ");
                }
                self.roff.set_font('R');
                for event in cell {
                    self.write_event(event);
                }
                self.roff.write_request("br");
            }
        }
    }

    fn write_event(&mut self, event: Event) {
        let roff = &mut self.roff;
        match event {
            Event::Start(Tag::Paragraph) => _ = self.start_paragraph(),
            Event::Start(Tag::List(first_number)) => {
                if !self.list_stack.is_empty() {
                    roff.write_request("RS");
                }
                self.list_stack.push(first_number);
            }
            Event::End(TagEnd::List(_)) => {
                self.list_stack.pop();
                if !self.list_stack.is_empty() {
                    roff.write_request("RE");
                }
            }
            Event::Start(Tag::Item) => {
                match self.list_stack.last_mut() {
                    Some(Some(number)) => {
                        roff.write_request(&format!("IP {number}. 4"));
                        *number += 1;
                    }
                    _ => _ = roff.write_request(r"IP \(bu 4"),
                }
                self.is_item_empty = true;
            }
            Event::Start(Tag::Strong) => _ = roff.set_font('B'),
            Event::Start(Tag::Emphasis) => _ = roff.set_font('I'),
            Event::End(TagEnd::Strong | TagEnd::Emphasis) => _ = roff.set_font('R'),
            Event::Start(Tag::Link { dest_url, .. }) => {
                self.link_stack.push(dest_url.into_string())
            }
            Event::End(TagEnd::Link) => {
                let link = self.link_stack.pop().unwrap_or_default();
                if link.contains("://") {
                    roff.write_text(&format!(" <{link}>"));
                } else if let Some((name, _)) = link.split_once(".md")
                    && !name.contains('/')
                {
                    roff.write_text(" (see ")
                        .write_reference(&format_topic_page_name(name), 7)
                        .write_text(")");
                }
            }
            Event::Text(text) | Event::InlineHtml(text) => {
                self.is_item_empty = false;
                roff.write_text(&text);
            }
            Event::Code(code) => {
                self.is_item_empty = false;
                roff.write_bold(&code);
            }
            Event::SoftBreak => _ = roff.end_line(),
            Event::HardBreak => _ = roff.write_request("br"),
            _ => {}
        }
    }
}
