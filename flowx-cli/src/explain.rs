//! `flowx explain`: serves the manual's section on a code.

use std::io::Write;

use crate::error::Error;
use crate::terminal::Out;

const PAGES: [&str; 3] = [
    include_str!("../docs/project-mistakes.md"),
    include_str!("../docs/diagnostics.md"),
    include_str!("../docs/errors.md"),
];

#[derive(clap::Args)]
pub struct Args {
    /// A code such as FLOWX1042 or stream.trimmed; without one, every code is listed
    code: Option<String>,
}

/// Each code with its section, heading included.
fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    let all = PAGES
        .into_iter()
        .flat_map(|page| page.split("\n## ").skip(1));
    all.filter_map(|section| {
        Some((
            section.split([' ', ':', '\r', '\n']).next()?,
            section.trim_end(),
        ))
    })
    .filter(|(code, _)| code.starts_with("FLOWX") || code.contains('.'))
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    let Some(asked) = &args.code else {
        return Ok(sections().try_for_each(|(code, _)| out.line(code))?);
    };
    // A code is often pasted with the punctuation around it.
    let bare = asked
        .trim_matches(|c: char| !c.is_alphanumeric())
        .to_lowercase();
    let wanted = if bare.parse::<u32>().is_ok() {
        format!("flowx{bare}")
    } else {
        bare
    };
    if let Some((_, section)) = sections().find(|(code, _)| code.eq_ignore_ascii_case(&wanted)) {
        return Ok(writeln!(out, "{section}")?);
    }
    let nearest = sections()
        .map(|(code, _)| {
            (
                if code.ends_with(&wanted) {
                    0
                } else {
                    strsim::levenshtein(&code.to_lowercase(), &wanted)
                },
                code,
            )
        })
        .min()
        .filter(|(distance, _)| *distance <= 3);
    let hint = nearest
        .map(|(_, code)| format!("did you mean {code}? "))
        .unwrap_or_default();
    Err(Error::invalid(format_args!(
        "{asked:?} is not a code; {hint}`flowx explain` lists them all"
    )))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use flowx_hosting::Code;

    #[test]
    fn the_manual_has_a_section_for_each_run_time_code_and_no_other() {
        let run_time: Vec<_> = super::sections()
            .filter(|(code, _)| code.contains('.'))
            .collect();
        let documented: BTreeSet<_> = run_time.iter().map(|(code, _)| *code).collect();
        assert_eq!(
            documented,
            Code::ALL.iter().map(|code| code.as_str()).collect()
        );
        for (code, section) in run_time {
            assert!(section.contains("What to do:"), "{code} gives no way on");
        }
    }
}
