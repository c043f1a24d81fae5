//! Renders JUnit XML: one test suite per check, with one failed test case per violation, or a
//! single passing test case if there are none.

use std::fmt::Write;

use super::escape_markup;
use crate::query::check::CheckReport;

pub fn render_junit(checks: &CheckReport) -> String {
    let mut xml =
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"git team\">\n".to_owned();
    // If checks are not enforced, the job passes, so the report must contain no failures.
    let element_name = if checks.is_enforced { "failure" } else { "skipped" };
    for check in &checks.checks {
        let source_suffix =
            check.contract_source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        let suite_name = escape_markup(&format!("{}{source_suffix}", check.name));
        let violation_count = check.violations.len();
        let failure_count = if checks.is_enforced { violation_count } else { 0 };
        let skipped_count = violation_count - failure_count;
        let _ = writeln!(
            xml,
            r#"  <testsuite name="{suite_name}" tests="{}" failures="{failure_count}" errors="0" skipped="{skipped_count}">"#,
            violation_count.max(1)
        );
        if violation_count == 0 {
            let _ = writeln!(xml, r#"    <testcase classname="{suite_name}" name="contract"/>"#);
        }
        for violation in &check.violations {
            let name = escape_markup(&format!(
                "{} {} ({})",
                violation.kind, violation.path, violation.rule
            ));
            let path = escape_markup(&violation.path.to_string());
            let message = escape_markup(&violation.message);
            let _ = writeln!(
                xml,
                r#"    <testcase classname="{suite_name}" name="{name}" file="{path}">"#
            );
            let text = format!("{message}\ntry: {}", escape_markup(&violation.hint));
            let _ = writeln!(
                xml,
                r#"      <{element_name} message="{message}">{text}</{element_name}>"#
            );
            xml += "    </testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
