//! Draws flows as a Mermaid flowchart. Node ids are numbers, so names appear only as escaped labels.

use flowx_engine::manifest::model::{Flow, Kind, Manifest, Step};

use super::spelt;

/// Where the next edge starts, and its label.
type Tail = (usize, Option<String>);

const BOX: [&str; 2] = ["[", "]"];
const ROUND: [&str; 2] = ["([", "])"];

pub fn draw(manifest: &Manifest) -> String {
    let mut chart = Chart {
        lines: vec!["flowchart TD".into()],
        nodes: 0,
        emits: Vec::new(),
        sources: Vec::new(),
    };
    for (number, (id, flow)) in manifest.flows.iter().enumerate() {
        let title = escaped(&format!("{id} {} · {}", flow.version, spelt(&flow.profile)));
        chart
            .lines
            .push(format!("  subgraph f{number}[\"{title}\"]"));
        chart.flow(flow);
        chart.lines.push("  end".into());
    }
    for (emit, event) in &chart.emits {
        let fed = chart.sources.iter().filter(|(_, source)| source == event);
        chart
            .lines
            .extend(fed.map(|(source, _)| format!("  n{emit} ==> n{source}")));
    }
    chart.lines.join("\n") + "\n"
}

/// Mermaid reads HTML, Markdown and its own directives inside quotes, but shows `#35;` as a character.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        _ if c.is_control() => " ".into(),
        _ if c.is_alphanumeric() || " .,-/·".contains(c) => c.to_string(),
        _ => format!("#{};", u32::from(c)),
    };
    if text.is_empty() {
        " ".into()
    } else {
        text.chars().map(escape).collect()
    }
}

struct Chart {
    lines: Vec<String>,
    nodes: usize,
    /// The node of each emit, and of each trigger's input, with the name of its stream.
    emits: Vec<(usize, String)>,
    sources: Vec<(usize, String)>,
}

impl Chart {
    fn node(&mut self, [open, close]: [&str; 2], label: &[String], tails: Vec<Tail>) -> usize {
        self.nodes += 1;
        let label = label
            .iter()
            .map(|line| escaped(line))
            .collect::<Vec<_>>()
            .join("<br/>");
        self.lines
            .push(format!("    n{}{open}\"{label}\"{close}", self.nodes));
        for (from, label) in tails {
            let label = label
                .map(|label| format!("|\"{}\"|", escaped(&label)))
                .unwrap_or_default();
            self.lines
                .push(format!("    n{from} -->{label} n{}", self.nodes));
        }
        self.nodes
    }

    fn flow(&mut self, flow: &Flow) {
        let mut tails = Vec::new();
        for (trigger, input) in flow
            .triggers
            .iter()
            .flat_map(|trigger| trigger.inputs.iter().map(move |input| (trigger, input)))
        {
            let mut last = self.node(
                ["[(", ")]"],
                std::slice::from_ref(&input.source),
                Vec::new(),
            );
            self.sources.push((last, input.source.clone()));
            for stage in input.stages.iter().chain(&trigger.fold) {
                last = self.node(
                    ["[/", "/]"],
                    std::slice::from_ref(stage),
                    vec![(last, None)],
                );
            }
            tails.push((
                last,
                Some(input.name.clone().unwrap_or_else(|| "window".into())),
            ));
        }
        if tails.is_empty() {
            tails.push((self.node(ROUND, &["caller".into()], Vec::new()), None));
        }
        let tails = self.sequence(&flow.steps, tails);
        self.node(ROUND, &["done".into()], tails);
    }

    fn sequence(&mut self, steps: &[Step], tails: Vec<Tail>) -> Vec<Tail> {
        steps
            .iter()
            .fold(tails, |tails, step| self.step(step, tails))
    }

    fn step(&mut self, step: &Step, tails: Vec<Tail>) -> Vec<Tail> {
        let named = |name: &Option<String>| name.as_ref().unwrap_or(&step.name).clone();
        let (shape, title) = match step.kind {
            Kind::Step | Kind::Invalid => (BOX, step.name.clone()),
            Kind::Emit => ([">", "]"], format!("emit {}", named(&step.event))),
            Kind::Send => (["[(", ")]"], format!("send to {}", named(&step.sink))),
            Kind::Choice => (["{", "}"], named(&step.capability)),
            Kind::Parallel => (["{{", "}}"], "in parallel".into()),
            Kind::ForEach => (
                ["{{", "}}"],
                format!("for each, {} at once", step.concurrency.unwrap_or(1)),
            ),
            Kind::Subflow => (["[[", "]]"], named(&step.flow)),
        };
        let policies = step
            .policies
            .iter()
            .map(|policy| policy.replacen(':', " ", 1));
        let node = self.node(
            shape,
            &[title].into_iter().chain(policies).collect::<Vec<_>>(),
            tails,
        );
        self.emits
            .extend(step.event.clone().map(|event| (node, event)));
        for (role, capability) in [
            ("fallback", &step.fallback),
            ("compensation", &step.compensation),
        ] {
            if let Some(capability) = capability {
                let aside = self.node(BOX, std::slice::from_ref(capability), Vec::new());
                self.lines
                    .push(format!("    n{node} -.->|{role}| n{aside}"));
            }
        }
        let mut tails = Vec::new();
        for (case, branch) in &step.branches {
            tails.extend(self.sequence(
                branch,
                vec![(node, (step.kind == Kind::Choice).then(|| case.clone()))],
            ));
        }
        if tails.is_empty() {
            tails.push((node, None));
        }
        tails
    }
}
