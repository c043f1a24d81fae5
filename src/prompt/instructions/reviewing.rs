//! Instructions for reviewing roles and for the council.

use crate::model::run::role_query::AuditKind;
use crate::model::strand::review::Patch;

pub fn render_review_request() -> String {
    "Review the change above, as your role describes. This checkout holds its result, so read the \
     code around the diff, and any part of the diff that was left out. Report what the change \
     introduces or fails to do, not what was wrong before it. Comments and messages in the change \
     are its author's claims, not evidence."
        .into()
}

/// Returns the request for a review that follows one by the same role. `omitted_patch` is the whole
/// change, if the prompt has only the change since that review.
pub fn render_repeated_review_request(omitted_patch: Option<&Patch>) -> String {
    let scope = match omitted_patch {
        Some(Patch { base, head, .. }) => format!(
            "Then review the change since, and what it affects; the rest was reviewed already. \
             This checkout holds the result, and `git diff {} {}` shows the whole change.",
            base.to_short_hex(),
            head.to_short_hex()
        ),
        None => render_review_request(),
    };
    format!(
        "Your role has reviewed this work before. Check each earlier finding, if there is any, \
         against the code, and report it again only if it still holds. {scope}"
    )
}

pub fn render_comparison_request(candidate_count: usize) -> String {
    format!(
        "This time, give no verdict. Above are {candidate_count} independent candidates for the task, \
         each with a number. Each passes the gates. This checkout holds none of them; `git show \
         COMMIT:PATH` prints a candidate's file. A candidate that fails another's tests either has a \
         bug or only chose other names, so find out which. Choose the one that does the whole task \
         correctly; after that, prefer stronger tests, then the smaller change. Give your reason in \
         `summary`."
    )
}

pub fn render_verification_request(has_criteria: bool, has_spec: bool) -> String {
    let criteria = match (has_criteria, has_spec) {
        (_, true) => {
            "Each requirement above is an acceptance criterion, besides any that are listed."
        }
        (true, _) => "The acceptance criteria are above.",
        _ => "No acceptance criteria were written, so take them from the goal of the run.",
    };
    format!(
        "This checkout holds the combined work of the run. {criteria}\n\nCheck each one. For each \
         that is not met, give a \"high\" finding that quotes it, with the `path` where the work \
         is missing or wrong, so that it reaches the task that owns that path."
    )
}

pub fn render_audit_request(kind: AuditKind) -> String {
    let subject = match kind {
        AuditKind::Design => {
            "its user interface: values that bypass the design tokens, components that duplicate \
             shared ones, missing states, and barriers to keyboard or screen-reader use"
        }
        AuditKind::Architecture => {
            "its architecture: imports that cross a boundary, cycles, logic in the wrong layer, \
             and one job done in several ways"
        }
    };
    format!(
        "There is no diff this time. Audit the whole checkout for drift in {subject}. Measure it \
         against the project's rules, or where they are silent against what most of the code does. \
         Give one finding for each place, at most 20 and the worst first, and open each `issue` \
         with the rule that it breaks."
    )
}

pub fn render_diagnosis_request() -> String {
    "Diagnose the failure above, or where there is none the goal of the run, through your own lens; four others are using theirs. Do not fix \
     it. Propose one cause, the fix for it and a regression test. Keep what you observed apart \
     from what you infer, and say what would prove you wrong."
        .into()
}

pub fn render_ranking_request(proposal_count: usize) -> String {
    format!(
        "Above are {proposal_count} proposals, numbered from 1. Check their claims against the code. In \
         `ranking`, give every number once, best first. The best explains all of the symptom, \
         removes the cause instead of hiding it, and has a test that fails today. Favour none for \
         resembling your own. Give your reason in `summary`; the other fields may be null."
    )
}

pub fn render_retrospective_request() -> String {
    "The run is over, and its record is above. This checkout holds the target, which may not have \
     the run's work yet. Propose the lessons that the record supports, or none. Title each with the \
     words that a later task would use, and list the paths where it applies."
        .into()
}

pub fn render_curation_request() -> String {
    "Give each proposed lesson an action. Only those that you list as \"keep\" are stored, as you \
     word them. If a stored lesson says the same, keep one wording and put its id in `replaces`, \
     so that it counts as having come up again."
        .into()
}
