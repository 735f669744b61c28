//! The report, as files and in a real browser.

use serde_json::{Value, json};

use crate::{Desk, Ran};

const MARKUP: &str = "</title></svg><script>document.title='run'</script><img src=x>";

/// Measures the report from a page around it, since the report itself may run no script.
const PROBE: &str = r#"<iframe src="out/report.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const light = colour => colour.match(/\d+/g).slice(0, 3).every(part => part > 128);
  const drawn = selector => all(selector).filter(shape => shape.getBoundingClientRect().width > 0).length;
  const style = frames[0].getComputedStyle(page.body);
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    title: page.title, foreign: all("script, img, link, [src], [href]").length,
    windows: drawn("rect.window"), gaps: drawn("rect.gap"), watermarks: drawn("path.watermark"),
    cells: all("td.text").map(cell => cell.textContent), overflows: page.documentElement.scrollWidth > 1200,
    light_page: light(style.backgroundColor), light_text: light(style.color),
  }));
};
</script>"#;

fn measured(desk: &Desk, dark: bool) -> Value {
    desk.write("probe.html", PROBE);
    let mut browser = flowx_tests::chromium(&desk.path("profile"));
    browser.args([
        "--allow-file-access-from-files",
        "--dump-dom",
        "--timeout=60000",
    ]);
    browser.arg(format!(
        "--blink-settings=preferredColorScheme={}",
        u8::from(!dark)
    ));
    let dom = Ran::of(browser.arg(format!("file://{}", desk.path("probe.html").display())))
        .exits(0)
        .out;
    let mut pieces = dom
        .split_once("<pre>")
        .unwrap()
        .1
        .split_once("</pre>")
        .unwrap()
        .0
        .split('%');
    let mut json = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        json.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        json.extend(piece[2..].bytes());
    }
    serde_json::from_slice(&json).unwrap()
}

#[test]
fn the_page_draws_in_light_and_dark_and_text_from_the_data_stays_text() {
    let seconds = (0..60).chain(120..180).chain([5]);
    let records = seconds.map(|second| json!({ "time": 1_767_225_600 + second, "who": MARKUP }));
    let records: Vec<_> = records.chain([json!({ "time": MARKUP })]).collect();
    let desk = Desk::with("in.json", Value::from(records).to_string());
    desk.run("replay in.json --window tumbling:1m --key who --output out")
        .exits(0);
    for dark in [false, true] {
        let mut page = measured(&desk, dark);
        let cells = page.as_object_mut().unwrap().remove("cells").unwrap();
        let expected = json!({
            "title": "in.json · FlowX", "foreign": 0, "windows": 2, "gaps": 1, "watermarks": 2,
            "overflows": false, "light_page": !dark, "light_text": dark,
        });
        assert_eq!(page, expected);
        assert_eq!(cells[2], MARKUP);
        assert!(
            cells[1]
                .as_str()
                .unwrap()
                .contains("<script>document.title='run'</script>")
        );
    }
}

#[test]
fn the_page_is_bounded_however_much_was_replayed_and_the_json_has_everything() {
    let row = |n: u64| {
        format!(
            "{},{}\n",
            1_767_225_600 + n / 4 - if n % 9 == 8 { 90 } else { 0 },
            n % 40
        )
    };
    let desk = Desk::with(
        "in.csv",
        format!("time,k\n{}", (0..60_000).map(row).collect::<String>()),
    );
    let ran = desk
        .run("replay in.csv --window tumbling:10s --key k --output out --json")
        .exits(0);
    assert!(desk.read("out/results.jsonl") == ran.out);
    assert!(desk.read("out/report.html").len() < 1 << 20);
    let digest: Value = serde_json::from_str(&desk.read("out/report.json")).unwrap();
    let bars = digest["timeline"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|row| row["bars"].as_array().unwrap());
    assert_eq!(
        digest["summary"]["placed"],
        bars.map(|bar| bar["records"].as_u64().unwrap())
            .sum::<u64>()
    );
    assert_eq!(
        digest["first_rejected"]["late"].as_array().unwrap().len(),
        50
    );
}

#[test]
fn the_gap_factor_sets_what_counts_as_a_gap_and_a_key_that_ends_early_has_one() {
    let times = (0..10)
        .chain(13..30)
        .map(|second| (second, "a"))
        .chain((0..20).map(|second| (second, "b")));
    let rows: String = times
        .map(|(second, key)| format!("{},{key}\n", 1_767_225_600 + second))
        .collect();
    let desk = Desk::with("in.csv", format!("time,k\n{rows}"));
    for (factor, expected) in [
        (3, vec!["\"b\" true", "\"a\" false"]),
        (5, vec!["\"b\" true"]),
        (10, vec![]),
    ] {
        desk.run(&format!(
            "replay in.csv --window tumbling:1m --key k --output . --gap-factor {factor}"
        ))
        .exits(0);
        let digest: Value = serde_json::from_str(&desk.read("report.json")).unwrap();
        let gaps = digest["cadence"]["gaps"].as_array().unwrap().iter();
        assert_eq!(
            gaps.map(|gap| format!("{} {}", gap["key"], gap["open"]))
                .collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn each_input_has_a_row_with_what_it_missed_and_its_name_stays_text() {
    let records = (0..180)
        .map(|second| (second, "a"))
        .chain((0..60).chain(120..180).map(|second| (second, MARKUP)));
    let records: Vec<_> = records
        .map(|(second, who)| json!({ "time": 1_767_225_600 + second, "who": who }))
        .collect();
    let desk = Desk::with("in.json", Value::from(records).to_string());
    let ran = desk
        .run("replay in.json --window tumbling:1m --input-field who --output out --json")
        .exits(0);
    assert_eq!(desk.read("out/results.jsonl"), ran.out);
    let page = measured(&desk, false);
    // Three windows in all, three of one input and two of the other.
    assert_eq!(
        [&page["windows"], &page["gaps"], &page["foreign"]],
        [8, 1, 0]
    );
    assert_eq!(page["cells"][0], MARKUP);
    let html = desk.read("out/report.html");
    assert_eq!(
        ["\"window incomplete", "\"missing"]
            .map(|class| html.matches(&format!("<rect class={class}")).count()),
        [1, 1]
    );
}
