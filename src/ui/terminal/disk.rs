//! Prints disk usage by category, and the amount that `gc` frees.

use indicatif::HumanBytes;

use super::output;
use super::status::print_note;
use super::table::{self, Column, TableCell};
use crate::engine::admin::gc::{CategoryUsage, DiskUsage, GcReport, SavedWork};
use crate::report::status::StatusNote;
use crate::text;

pub fn print_disk_usage(report: &GcReport, dry_run: bool) {
    let categories: Vec<_> = report
        .categories
        .iter()
        .filter(|category| category.freed.count + category.kept.count > 0)
        .collect();
    if categories.iter().all(|category| category.freed.count == 0) {
        output::print_info("nothing to free");
    }
    if categories.is_empty() {
        return;
    }
    let build_column = |title, build_cell: &dyn Fn(&CategoryUsage) -> TableCell| {
        Column::new(title, 0, categories.iter().map(|category| build_cell(category)))
    };
    let freed_title = if dry_run { "TO FREE" } else { "FREED" };
    let columns = vec![
        build_column("WHAT", &|category| TableCell::new(category.name)),
        build_column(freed_title, &|category| build_amount_cell(category.freed)),
        build_column("KEPT", &|category| build_amount_cell(category.kept)),
    ];
    table::render_table(columns).into_iter().for_each(output::print_result);
    if let Some(last_backup) = report.saved_work.last() {
        output::print_result("");
        for backup in &report.saved_work {
            print_note(&build_backup_note(backup));
        }
        let label = &last_backup.label;
        output::print_hint(format!(
            "these are kept until deleted by name: git team gc --drop {label}"
        ));
    }
}

fn build_amount_cell(DiskUsage { count, bytes }: DiskUsage) -> TableCell {
    TableCell::new(match (count, bytes) {
        (0, _) => String::new(),
        (count, 0) => count.to_string(),
        (count, bytes) => format!("{count} ({})", HumanBytes(bytes)),
    })
}

fn build_backup_note(backup: &SavedWork) -> StatusNote {
    let mut contents = Vec::new();
    if let Some(ref_name) = &backup.ref_name {
        contents.push(format!("unlanded work in {ref_name}"));
    }
    if let Some(directory) = &backup.directory {
        contents.push(format!("files in {directory}"));
    }
    StatusNote::new(format!("{} has {}", backup.label, text::format_list(contents)))
}
