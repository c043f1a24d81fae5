//! Renders the result of `git team start --dry-run`: the prompts, the roles and the prompt sizes.

use serde_json::json;

use super::Context;
use super::commands::triage::print_steps;
use crate::engine::run::goal::{PreviewedPrompt, RunPreview};
use crate::query::triage;
use crate::sys::fs::log::redact;
use crate::ui::terminal::output::{self, BOLD, DIM, StyledLine};
use crate::ui::terminal::table::{self, Column, TableCell};

/// An approximation for English text and source code, used for every model vendor.
const BYTES_PER_TOKEN: usize = 4;

pub fn show_preview(context: &Context, RunPreview { run, prompts }: &RunPreview) {
    let options = &run.options;
    let steps = triage::predict_steps(&options.config, run.plan.as_ref());
    let common_prefix = find_common_prefix(prompts);
    let prompts_json =
        prompts.iter().map(|PreviewedPrompt { strand, role, class, prompt, .. }| {
            json!({
                "strand": strand,
                "role": role,
                "class": class,
                "bytes": prompt.len(),
                "prompt": prompt,
            })
        });
    let report = json!({
        "goal": redact(&run.goal),
        "tier": options.config.assessment.tier,
        "team": steps,
        "shared_bytes": common_prefix.len(),
        "prompts": prompts_json.collect::<Vec<_>>(),
    });
    context.show_paged_result(&report, |_| {
        if !common_prefix.is_empty() {
            print_heading("each prompt starts with");
            output::print_result(common_prefix);
        }
        for PreviewedPrompt { strand, role, prompt, .. } in prompts {
            match strand {
                Some(strand) => print_heading(&format!("{role}, for {strand}")),
                None => print_heading(role),
            }
            output::print_result(&prompt[common_prefix.len()..]);
        }
        print_steps(&steps, options.jobs);
        if !prompts.is_empty() {
            output::print_result("");
            print_size_table(prompts);
        }
        output::print_result("\nnothing was started or spent");
    });
}

fn print_heading(title: &str) {
    output::print_result(StyledLine::styled(DIM, format!("======== {title}")));
}

fn print_size_table(prompts: &[PreviewedPrompt]) {
    let build_column = |title, build_cell: &dyn Fn(&PreviewedPrompt) -> TableCell| {
        Column::new(title, 0, prompts.iter().map(build_cell))
    };
    let columns = vec![
        build_column("ROLE", &|preview| TableCell::styled(BOLD, &preview.role)),
        build_column("STRAND", &|preview| {
            TableCell::new(preview.strand.as_ref().map_or("", |name| name.as_str()))
        }),
        build_column("MODEL", &|preview| TableCell::new(preview.class)),
        build_column("PROMPT", &|preview| {
            TableCell::new(format!("about {} tokens", preview.prompt.len() / BYTES_PER_TOKEN))
        })
        .align_right(),
    ];
    table::render_table(columns).into_iter().for_each(output::print_result);
}

/// Returns the longest prefix that all `prompts` share and that ends before a role heading.
fn find_common_prefix(prompts: &[PreviewedPrompt]) -> &str {
    let Some(first_preview) = prompts.first() else { return "" };
    let first_prompt = &first_preview.prompt;
    first_prompt
        .rmatch_indices("\n# Your role: ")
        .map(|(offset, _)| &first_prompt[..offset])
        .find(|prefix| prompts.iter().all(|preview| preview.prompt.starts_with(prefix)))
        .unwrap_or("")
}
