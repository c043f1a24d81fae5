//! The default gates of CMake and .NET, whose commands contain names from the project's files.

use std::sync::LazyLock;

use regex::Regex;

use super::files::{ProjectFiles, is_listed};
use super::kind::GateKind;
use super::projects::Defaults;
use crate::text;

/// Adds one gate that configures, builds and tests, with the project's test options turned on.
pub(super) fn extend_cmake_defaults(files: &ProjectFiles, defaults: &mut Defaults) {
    static TEST_OPTION: LazyLock<Regex> = LazyLock::new(|| {
        let option = r"(?i-u)option\s*\(\s*((?:[a-z0-9]+_){0,2}?(?:build_?|enable_|with_)?(?:unit_?)?test(?:s|ing)?)\s";
        Regex::new(option).expect("the pattern is valid")
    });
    static DOWNLOAD_OPTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)-D(\w+_DOWNLOAD_(?:DEPENDENCIES|GTEST|GOOGLETEST))=ON")
            .expect("the pattern is valid")
    });
    let paths = ["CMakeLists.txt", "test/CMakeLists.txt", "tests/CMakeLists.txt"];
    let lists = paths.map(|path| files.read_text(path)).join("\n");
    let has_tests = ["enable_testing", "include(ctest", "add_test", "_discover_tests"]
        .iter()
        .any(|command| lists.to_lowercase().contains(command));
    // Next to these manifests, CMake is a secondary build system or builds an extension module.
    let is_secondary =
        files.has_any_entry(&["Package.swift", "setup.py", "Cargo.toml", "pubspec.yaml"])
            && !files.repository.read_ci_config().contains("ctest");
    if !has_tests || is_secondary || !lists.to_lowercase().contains("project") {
        return;
    }
    let root_list = files.read_text("CMakeLists.txt");
    let names = TEST_OPTION.captures_iter(&root_list).map(|captures| captures[1].to_owned());
    let is_main_suite = |name: &String| {
        let words = super::kind::split_name(name);
        !words.iter().any(|word| {
            is_listed(
                "no disable skip cuda fuzz* extra perf* bench* long slow valgrind install",
                word,
            )
        })
    };
    // The option that fetches the test framework, which CI uses in place of a system package.
    let download_names = DOWNLOAD_OPTION.captures_iter(files.repository.read_ci_config());
    let download_name =
        download_names.map(|captures| captures[1].to_owned()).find(|name| root_list.contains(name));
    let mut options: String = names
        .filter(is_main_suite)
        .take(3)
        .chain(download_name)
        .map(|name| format!(" -D{name}=ON"))
        .collect();
    // `include(CTest)` turns this standard option on, unless the project has declared it as off.
    if options.is_empty() && root_list.contains("BUILD_TESTING") {
        options += " -DBUILD_TESTING=ON";
    }
    let directory = if files.has_entry("build") { "cmake-build" } else { "build" };
    let command = format!(
        "cmake -S . -B {directory}{options} && cmake --build {directory} -j 4 && \
         ctest --test-dir {directory} --output-on-failure --no-tests=error"
    );
    defaults.gates.push((GateKind::Unit, command));
}

/// Adds `dotnet test` for a solution or a test project. It needs an operand if there are several.
pub(super) fn extend_dotnet_defaults(files: &ProjectFiles, defaults: &mut Defaults) {
    let names = files.list_directory("");
    let manifests: Vec<_> =
        names.iter().filter(|name| is_listed("*.sln *.slnx *proj", name)).collect();
    let count_tests = |name: &str| files.read_text(name).to_lowercase().matches("test").count();
    let manifest = manifests.iter().max_by_key(|name| (name.contains(".sln"), count_tests(name)));
    let has_tests = |name: &&&String| match name.contains(".sln") {
        true => count_tests(name) > 0 || files.read_text(name).contains("Spec"),
        false => ["Test.Sdk", "xunit", "MSTest", "NUnit"]
            .iter()
            .any(|text| files.read_text(name).contains(text)),
    };
    if let Some(manifest) = manifest.filter(has_tests) {
        let operand =
            if manifests.len() > 1 { text::quote_argument(manifest) } else { String::new() };
        defaults
            .gates
            .push((GateKind::Unit, format!("dotnet test {operand}").trim_end().to_owned()));
    }
}
