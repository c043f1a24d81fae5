//! The part of a failed gate's output that is reported.

use super::create_gated_project;

#[test]
fn excerpt_names_failed_ruby_test() {
    for (failure, expected) in [
        (
            "  1) Failure:\nSumTest#test_adds [test/sum_test.rb:8]:\nExpected: 3",
            "SumTest#test_adds",
        ),
        ("  1) Sum adds\n     Failure/Error: expect(sum).to eq 3", "Sum adds"),
    ] {
        let env = create_gated_project("! cat src/failure", "", "");
        let output = format!("Run options: --seed 1\n{failure}\n");
        env.create_strand_with_commit("a", &[("src/failure", &output)]);
        let report = env.run_team("gate a").assert_exit_code(1).assert_stdout_contains(expected);
        assert!(!report.stdout.contains("Run options"), "{}", report.stdout);
    }
}
