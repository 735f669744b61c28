// The subscriptions that feed each other, left to right, each in the colour of its state.

function chain(subscriptions) {
  const [GAP, ROW, HEIGHT, LETTER, LONGEST] = [48, 14, 46, 6.7, 44];
  const linked = subscriptions.filter(({ name, fed_by }) =>
    fed_by.length || subscriptions.some(other => other.fed_by.includes(name)));
  if (!linked.length) return null;

  // A feeder that runs in another job has a name here, and nothing else.
  const boxes = new Map(linked.flatMap(({ fed_by }) => fed_by.map(name => [name, { name, fed_by: [] }])));
  linked.forEach(status => boxes.set(status.name, { ...status }));
  const all = [...boxes.values()];
  all.forEach(box => box.depth = 0);
  for (const _ of all) {
    all.forEach(box => box.depth = Math.max(box.depth, ...box.fed_by.map(name => boxes.get(name).depth + 1)));
  }

  const columns = [...new Set(all.map(box => box.depth))].sort((a, b) => a - b)
    .map(depth => all.filter(box => box.depth === depth));
  const height = Math.max(...columns.map(column => column.length)) * (HEIGHT + ROW) - ROW;
  let left = 1;
  for (const column of columns) {
    for (const box of column) {
      const title = box.name.length > LONGEST ? `${box.name.slice(0, LONGEST - 1)}…` : box.name;
      box.lines = [title, box.state ? `${box.state} · ${moment(box.watermark)}` : "in another job"];
    }
    const width = Math.max(...column.flatMap(box => box.lines.map(line => line.length))) * LETTER + 22;
    const top = 1 + (height - column.length * (HEIGHT + ROW) + ROW) / 2;
    column.forEach((box, row) => Object.assign(box, { x: left, y: top + row * (HEIGHT + ROW), width }));
    left += width + GAP;
  }

  const edges = all.flatMap(to => to.fed_by.map(name => boxes.get(name)).map(from => {
    const [x, y, fromY] = [to.x, to.y + HEIGHT / 2, from.y + HEIGHT / 2];
    return svg("path", {
      d: `M${from.x + from.width} ${fromY}H${x - GAP}C${x - GAP / 2} ${fromY} ${x - GAP * .7} ${y} ${x - 6} ${y}H${x}m-5 -3.5l5 3.5l-5 3.5`,
    });
  }));
  const nodes = all.map(({ name, state, lines, x, y, width }) =>
    svg("g", { class: `node ${STATE_TONES[state] ?? "terminal"}` },
      svg("title", {}, name),
      svg("rect", { x, y, width, height: HEIGHT, rx: 6 }),
      lines.map((line, index) => svg("text", { class: index ? "" : "name", x: x + width / 2, y: y + 19 + index * 15 }, line))));
  return el("section", "chain", el("div", "title", el("h2", "", "Chain")),
    el("div", "scroll", svg("svg", { class: "graph", width: left - GAP + 1, height: height + 2 }, edges, nodes)));
}
