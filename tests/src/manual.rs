//! Compiles every Rust example from its page, and keeps the pages' references true.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*

        #[cfg(test)]
        const COMPILED: &[&str] = &[$($path),*];
    };
}

pages! {
    readme: "README.md",
    clocks: "docs/clocks.md",
    concepts: "docs/concepts.md",
    scaling: "docs/scaling.md",
    connections: "docs/connections.md",
    deploys: "docs/deploys.md",
    flows: "docs/flows.md",
    hosting: "docs/hosting.md",
    inputs: "docs/inputs.md",
    monitoring: "docs/monitoring.md",
    operations: "docs/operations.md",
    sources: "docs/sources.md",
    testing: "docs/testing.md",
    tutorial: "docs/tutorial.md",
    windows: "docs/windows.md",
    triggers: "docs/triggers.md",
    chains: "docs/chains.md",
    revisions: "docs/revisions.md",
    kafka: "docs/kafka.md",
    sinks: "docs/sinks.md",
    arrow: "docs/arrow.md",
}

#[cfg(test)]
mod tests {
    use std::fs::{read_dir, read_to_string};
    use std::path::{Path, PathBuf};

    fn root() -> &'static Path {
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
    }

    fn pages() -> impl Iterator<Item = (PathBuf, String)> {
        let files = ["", "docs", "adr"]
            .into_iter()
            .flat_map(|folder| read_dir(root().join(folder)).unwrap())
            .map(|file| file.unwrap().path());
        files
            .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
            .map(|path| (path.clone(), read_to_string(path).unwrap()))
    }

    #[test]
    fn every_page_with_an_example_is_compiled() {
        for (path, _) in pages().filter(|(_, text)| text.contains("```rust")) {
            let name = path.file_stem().unwrap();
            let is_run_by_a_test = include_str!("../build.rs").contains(&format!("{name:?}"));
            assert!(
                is_run_by_a_test || super::COMPILED.iter().any(|page| root().join(page) == path),
                "add {} to `pages!`",
                path.display()
            );
        }
    }

    #[test]
    fn every_link_leads_somewhere() {
        let anchor = |heading: &str| {
            heading
                .trim()
                .to_lowercase()
                .replace(' ', "-")
                .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        };
        for (path, text) in pages() {
            for link in text
                .split("](")
                .skip(1)
                .filter_map(|rest| rest.split(')').next())
                .filter(|link| !link.contains("://"))
            {
                let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
                let target = if file.is_empty() {
                    path.clone()
                } else {
                    path.with_file_name(file)
                };
                let has_heading = || {
                    read_to_string(&target).unwrap().lines().any(|line| {
                        line.starts_with('#') && anchor(line.trim_start_matches('#')) == wanted
                    })
                };
                assert!(
                    target.exists() && (wanted.is_empty() || has_heading()),
                    "{}: {link}",
                    path.display()
                );
            }
        }
    }

    #[test]
    fn the_page_of_triggers_has_every_key_with_its_form_and_scope() {
        let page = read_to_string(root().join("docs/triggers.md")).unwrap();
        let rows = page.lines().filter(|line| line.starts_with("| `"));
        let first_cells = |row: &str| Vec::from_iter(row.split('|').skip(1).take(3)).concat();
        let mut listed = Vec::from_iter(rows.map(first_cells));
        let spelt = |key: &flowx_spec::Key| {
            format!(" `{}`  {:?}  {:?} ", key.name, key.form, key.scope).to_lowercase()
        };
        let mut keys = Vec::from_iter(flowx_spec::KEYS.iter().map(spelt));
        listed.sort();
        keys.sort();
        assert_eq!(listed, keys);
    }

    #[test]
    fn every_test_that_the_guarantees_name_exists() {
        let page = read_to_string(root().join("docs/guarantees.md")).unwrap();
        for (module, test) in page
            .split('`')
            .filter_map(|code| code.rsplit_once("::"))
            .filter(|(module, _)| *module != "module")
        {
            let path = module.replace("::", "/");
            let places = [
                format!("tests/tests/suite/{path}.rs"),
                format!("tests/tests/suite/{path}/mod.rs"),
                format!("tests/simulation/tests/{path}.rs"),
                format!("samples/realtime-stream/tests/sample/{path}.rs"),
            ];
            let sources: String = places
                .iter()
                .filter_map(|place| read_to_string(root().join(place)).ok())
                .collect();
            assert!(sources.contains(&format!("fn {test}(")), "{module}::{test}");
        }
    }
}
