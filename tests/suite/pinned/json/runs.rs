//! The commands that start, control and report on runs.

use super::JsonOutputs;
use crate::pinned::fixtures::{
    SCRIPT_TASKS, create_project, create_project_with_spec, create_project_with_usage,
};
use crate::support::fixtures::API_TASK;

#[test]
fn plans_json_is_stable() {
    let env = create_project();
    let start = env.write_plan(SCRIPT_TASKS);
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("report");
    outputs.run_command("resume");
    outputs.run_command("approve");
    outputs.run_command(&format!("{start} --matrix"));
    outputs.run_command("start --dry-run 'fix a typo'");
    outputs.run_command("debug --dry-run 'export drops a row'");
    outputs.run_command(&format!("{start} -j 1 --merge"));
    outputs.assert_snapshot("plans");
}

#[test]
fn usage_json_is_stable() {
    let env = create_project_with_usage();
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command(&format!("{} --agent stream --tier 0", env.write_plan(API_TASK)));
    outputs.run_command("status --line");
    outputs.run_command("log api");
    outputs.run_command("stats --by role --by model --by agent --by tier --by run");
    outputs.run_command("report --week");
    outputs.run_command("triage Test the API");
    outputs.assert_snapshot("usage");
}

#[test]
fn approvals_json_is_stable() {
    let env = create_project();
    env.set_fake_agent("touch .gitattributes src/api.txt");
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command(&env.write_plan(API_TASK));
    outputs.run_command("tell api 'Change only the API.'");
    outputs.run_command("deny api -m 'Keep the attributes'");
    let docs = "[[task]]\nname = 'docs'\nprompt = 'Add docs.'\nallow = ['docs']\n";
    env.set_fake_agent("touch .gitattributes docs");
    env.run_team("rm api --force").assert_success();
    env.run_team(&env.write_plan(docs)).assert_exit_code(3);
    outputs.run_command("approve docs");
    outputs.assert_snapshot("approvals");
}

#[test]
fn run_control_json_is_stable() {
    let env = create_project();
    env.set_fake_agent("echo BUG > src/api.txt; await api");
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command(&format!("{} --detach --max-attempts 1", env.write_plan(API_TASK)));
    env.wait_for_barrier("api");
    outputs.run_command("resume");
    outputs.run_command("pause");
    outputs.run_command("stop");
    env.run_team("log --follow").assert_success();
    env.release_barrier("api");
    outputs.run_command("resume");
    outputs.run_command("report api");
    outputs.assert_snapshot("run_control");
}

#[test]
fn specifications_json_is_stable() {
    let env = create_project_with_spec();
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("spec ../spec.md");
    outputs.run_command("start --spec ../spec.md --tier 2 -j 1");
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
    env.run_team("merge").assert_success();
    // Roles with equal usage are listed in no fixed order.
    outputs.run_command_with_filter("report", |report| {
        report["roles"].as_array_mut().unwrap().retain(|role| role["name"] == "developer");
    });
    outputs.run_command("start --plan-only --tier 2 'greet the user'");
    outputs.assert_snapshot("specifications");
}

#[test]
fn blocked_by_agent_json_is_stable() {
    let env = create_project();
    env.set_fake_agent(
        r#"answer '{"status":"blocked","summary":"No database.","tried":["Starting one"],
            "needs":"A database URL"}'"#,
    );
    env.start_api_task("--max-attempts 1").assert_exit_code(1);
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("report api");
    outputs.run_command_with_filter("report --week", |report| {
        *report = report["setbacks"].take();
    });
    outputs.assert_snapshot("blocked_by_the_agent");
}
