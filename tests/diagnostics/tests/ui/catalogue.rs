//! Keeps the codes in the sources, the cases and the manual in step.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Cases that the compiler reports in its own words. The manual's last section covers them.
const WITHOUT_A_CODE: [&str; 8] = [
    "flow_does_not_end",
    "half_typed_capability",
    "half_typed_flow",
    "key_field_does_not_exist",
    "mapping_captures",
    "side_output_left_out",
    "step_holds_an_rc_across_await",
    "two_steps_produce_one_type",
];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory)
        .expect("the directory exists")
        .flatten()
        .map(|entry| entry.path());
    let found = entries.flat_map(|path| {
        if path.is_dir() {
            files(&path, extension)
        } else {
            vec![path]
        }
    });
    found
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

/// The four digits after each `prefix`.
fn codes(text: &str, prefix: &str) -> BTreeSet<u16> {
    text.split(prefix)
        .skip(1)
        .filter_map(|rest| rest.get(..4)?.parse().ok())
        .collect()
}

fn in_sources() -> BTreeSet<u16> {
    let mut found = codes(&read(&in_repository("flowx-spec/src/diagnostic.rs")), " = ");
    for directory in ["flowx/src", "flowx-engine/src", "flowx-hosting/src"] {
        for file in files(&in_repository(directory), "rs") {
            found.extend(codes(&read(&file), "\"FLOWX"));
        }
    }
    found
}

/// Each case's name and expected output.
fn cases() -> Vec<(String, String)> {
    let name = |path: &Path| {
        path.file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    files(&in_repository("tests/diagnostics/ui"), "stderr")
        .iter()
        .map(|path| (name(path), read(path)))
        .collect()
}

#[test]
fn every_code_has_a_case() {
    let mut in_cases: BTreeSet<_> = cases()
        .iter()
        .flat_map(|(_, output)| codes(output, ": FLOWX"))
        .collect();
    // The mistakes of a project file are found by `flowx check`, and not by the compiler.
    let of_projects = read(&in_repository("flowx-cli/tests/cli/projects/mistakes.rs"));
    in_cases.extend(codes(&of_projects, " FLOWX"));
    assert_eq!(in_cases, in_sources());
}

#[test]
fn every_code_has_a_section_in_the_manual() {
    let pages = ["docs/diagnostics.md", "docs/project-mistakes.md"];
    let manual = pages.map(|page| read(&in_repository(page))).concat();
    assert_eq!(codes(&manual, "\n## FLOWX"), in_sources());
}

#[test]
fn every_case_gives_one_error_and_no_warning() {
    for (name, output) in cases() {
        let starting = |word| output.lines().filter(|line| line.starts_with(word)).count();
        assert_eq!((starting("error"), starting("warning")), (1, 0), "{name}");
    }
}

#[test]
fn only_the_known_cases_have_no_code() {
    let has_code = |output: &str| {
        output
            .lines()
            .next()
            .is_some_and(|line| line.contains(": FLOWX"))
    };
    let without: BTreeSet<_> = cases()
        .into_iter()
        .filter(|(_, output)| !has_code(output))
        .map(|(name, _)| name)
        .collect();
    assert_eq!(without, WITHOUT_A_CODE.map(String::from).into());
}

/// The compiler quotes the standard library only where `rust-src` is installed.
#[test]
fn no_case_points_into_the_standard_library_or_a_dependency() {
    for (name, output) in cases() {
        assert!(
            !output.contains("$RUST") && !output.contains("$CARGO"),
            "{name}"
        );
    }
}
