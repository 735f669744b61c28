//! Keeps the sources to the layout that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const CRATES: [&str; 9] = [
    "flowx-engine",
    "flowx-macros",
    "flowx-connect",
    "flowx-journal",
    "flowx-hosting",
    "flowx-cli",
    "connectors/redis",
    "connectors/files",
    "connectors/postgres",
];

fn source_folder(package: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(package)
        .join("src")
}

/// The code of a file, or of all the files below a folder, without comments.
fn code_of(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .map(|entry| code_of(&entry.unwrap().path()))
            .collect();
    }
    let text = fs::read_to_string(path).unwrap_or_default();
    text.split_inclusive('\n')
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect()
}

/// For each folder of a crate, the others that it names.
fn imports(package: &str) -> BTreeMap<String, BTreeSet<String>> {
    let entries = fs::read_dir(source_folder(package))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let folders: BTreeMap<String, String> = entries
        .filter(|path| path.is_dir())
        .map(|path| {
            (
                path.file_name().unwrap().to_string_lossy().into_owned(),
                code_of(&path),
            )
        })
        .collect();
    let named_in = |own: &String, code: &String| {
        let others = folders.keys().filter(|other| *other != own);
        others
            .filter(|other| code.contains(&format!("crate::{other}::")))
            .cloned()
            .collect()
    };
    folders
        .iter()
        .map(|(name, code)| (name.clone(), named_in(name, code)))
        .collect()
}

#[test]
fn the_folders_of_a_crate_form_no_cycle() {
    assert!(imports("flowx-hosting")["leases"].contains("pipeline"));
    for package in CRATES {
        let mut left = imports(package);
        while let Some(leaf) = left
            .keys()
            .find(|name| left[*name].iter().all(|other| !left.contains_key(other)))
        {
            left.remove(&leaf.clone());
        }
        assert!(left.is_empty(), "{package}: {left:?}");
    }
}

#[test]
fn only_the_macros_name_the_private_module() {
    for package in CRATES {
        let names_it = code_of(&source_folder(package)).contains("__private");
        assert_eq!(names_it, package == "flowx-macros", "{package}");
    }
}
