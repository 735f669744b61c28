// Recent instances, and the steps of the chosen one.

const OUTCOME_TONES = { finished: "good", done: "good", parked: "bad", failed: "bad", begun: "warn", running: "warn" };

// Kept whole, so that it stays on show once newer instances have pushed it off the list.
let chosen = null;
let latest;

// Each attempt's start and length, in microseconds from the first.
function timeline({ attempts }) {
  const starts = attempts.map(attempt => micros(attempt.started_at)), first = Math.min(...starts);
  const bars = attempts.map((attempt, index) => [starts[index] - first, attempt.duration_us ?? 0]);
  return { bars, length: Math.max(0, ...bars.map(([start, length]) => start + length)) };
}

function showInstances(reading) {
  const { instances, error } = latest = reading;
  chosen = instances.find(instance => instance.id === chosen?.id) ?? chosen;
  const shown = chosen ?? instances[0];
  const keyed = instances.some(instance => instance.key);
  const revised = instances.some(instance => instance.revision > 0 || instance.run === "early");
  const several = new Set(instances.map(instance => instance.subscription)).size > 1;
  const rows = instances.map(instance => {
    const row = el("tr", instance === shown ? "choice chosen" : "choice",
      el("td", "", el("button", "", instance.id.slice(0, 8))),
      several && textCell(instance.subscription),
      el("td", "", moment(instance.start)),
      keyed && textCell(instance.key),
      revised && textCell(instance.run && `${instance.revision}, ${instance.run.replace("_", " ")}`),
      el("td", "", count(instance.records)),
      el("td", "", instance.attempts.length ? span(timeline(instance).length / 1e6) : "–"),
      el("td", "", badge(instance.state, OUTCOME_TONES[instance.state])));
    row.addEventListener("click", () => {
      chosen = instance.id === chosen?.id ? null : instance;
      showInstances(latest);
    });
    return row;
  });
  const heads = ["Instance", several && "Subscription", "Window from", keyed && "Key", revised && "Revision", "Records", "Took", "State"];
  show("instances", el("h2", "", "Recent instances"), error && el("p", "error", error),
    rows.length ? table(heads.filter(Boolean), rows) : el("p", "soft", "None has run yet."));
  show("steps", shown ? steps(shown) : el("h2", "", "Steps"));
  document.getElementById("journal").hidden = false;
}

function steps(instance) {
  const { bars, length } = timeline(instance);
  const rows = instance.attempts.flatMap((attempt, index) => {
    const bar = el("div", `bar ${attempt.outcome === "done" ? "" : OUTCOME_TONES[attempt.outcome]}`);
    [bar.style.marginLeft, bar.style.width] = bars[index].map(part => `${part / (length || 1) * 97}%`);
    return [
      el("tr", "attempt",
        textCell(attempt.step),
        el("td", "", attempt.attempt),
        el("td", "", badge(attempt.outcome, OUTCOME_TONES[attempt.outcome])),
        el("td", "", attempt.duration_us == null ? "–" : span(attempt.duration_us / 1e6)),
        el("td", "track", bar)),
      attempt.error && el("tr", "", fill(el("td", "error"), { colspan: 5 }, [attempt.error])),
    ];
  });
  return [
    el("div", "title", el("h2", "", "Steps"), el("span", "soft", instance.id)),
    instance.error && el("p", "error", instance.error),
    instance.is_truncated && el("p", "soft", prose("Earlier attempts are left out; `flowx show` has them.")),
    table(["Step", "Attempt", "Outcome", "Took", ""], rows),
  ];
}
