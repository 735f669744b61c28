// A card for each subscription.

const STATE_TONES = { running: "good", blocked: "warn", unserved: "bad", paused: "warn", stopped: "bad" };

function fullness({ records, max_records, bytes, max_bytes }) {
  if (!max_records) return "–";
  const percent = 100 * Math.max(records / max_records, bytes / (max_bytes || Infinity));
  return percent > 0 && percent < 1 ? "<1%" : `${Math.round(percent)}%`;
}

function counts(title, totals, tone) {
  const some = Object.entries(totals).filter(([, total]) => total > 0);
  return [
    el("span", "soft", title),
    some.length ? some.map(([name, total]) => el("span", `badge ${tone}`, `${name} ${count(total)}`)) : "none",
  ].flat();
}

function lanes({ lanes, lane_count }) {
  const rows = lanes.map(lane => el("tr", "lane",
    el("td", "", lane.number),
    textCell(lane.stream),
    el("td", "", badge(lane.state, STATE_TONES[lane.state])),
    textCell(lane.holder ?? "–"),
    el("td", "", moment(lane.watermark)),
    el("td", "", count(lane.lag.entries)),
    el("td", "", span(lane.silent_seconds))));
  return [
    table(["Lane", "Stream", "State", "Holder", "Watermark", "Lag", "Silent for"], rows),
    lane_count > lanes.length &&
      el("p", "soft", `The ${lanes.length} of ${count(lane_count)} lanes that most need attention.`),
  ];
}

function subscription(status) {
  const { state, windows, lag, trimming, trend } = status;
  const figure = (name, value, classes = "") => el("div", "", name, el("b", classes, value));
  const series = field => trend.map(point => [point.age_seconds, point[field]]);
  const isStream = status.lane_count > 0, holder = status.lane_count === 1 && status.lanes[0].holder;
  const facts = [holder && `on ${holder}`, status.effective_delivery && words(status.effective_delivery)];
  return el("section", "subscription",
    el("div", "title", el("h2", "", status.name), badge(state, STATE_TONES[state]),
      el("span", "soft end", facts.filter(Boolean).join(" · "))),
    el("p", `waiting ${state === "running" ? "" : STATE_TONES[state] ?? ""}`, prose(status.waiting_for.sentence)),
    status.also.map(wait => el("p", "waiting warn", prose(wait.sentence))),
    el("div", "figures",
      isStream && [
        figure("Watermark, UTC", moment(status.watermark)),
        figure("Behind by", span(lag.seconds)),
        figure("Open windows", count(windows.open)),
      ],
      figure("Waiting", count(windows.waiting + windows.queued)),
      figure("Running", count(windows.running + windows.pending)),
      figure("Parked", count(windows.parked), windows.parked ? "error" : ""),
      isStream && [figure("Channel", fullness(status.channel)), figure("Resident", fullness(status.resident))],
      trimming?.removed ? figure("Trim margin", count(trimming.margin)) : null,
      figure("Unsent events", count(status.unsent_events))),
    isStream && [
      el("div", "pair", chart("Entries a second", "", series("rate")), chart("Lag in entries", "warn", series("lag"))),
      el("div", "diverted", counts("Diverted", status.diverted, "bad"),
        Object.keys(status.removed).length ? counts("Removed", status.removed, "") : null,
        status.join && counts("Join", status.join, "")),
    ],
    status.lane_count > 1 && lanes(status));
}
