// A flow's graph from the manifest, left to right.
//
// A block has a width and a height, and `place(x, middle, tails)` draws it, joins the tails to it and returns its own.

function graph(flow) {
  const [GAP, ROW, LINE, LETTER, LONGEST] = [30, 12, 15, 6.7, 40];
  const edges = [], nodes = [];
  const sum = numbers => numbers.reduce((total, number) => total + number, 0);

  // A tail runs level to just before its target, so that it crosses no longer branch beside it.
  const join = ([fromX, fromY], x, y) => edges.push(svg("path", {
    d: `M${fromX} ${fromY}H${x - GAP}C${x - GAP / 2} ${fromY} ${x - GAP * .7} ${y} ${x - 6} ${y}H${x}m-5 -3.5l5 3.5l-5 3.5`,
  }));

  function box(kind, ...all) {
    const full = all.flat().filter(Boolean);
    const lines = full.map(line => line.length > LONGEST ? `${line.slice(0, LONGEST - 1)}…` : line);
    const width = Math.max(...lines.map(line => line.length)) * LETTER + 22, height = lines.length * LINE + 16;
    return { width, height, place(x, middle, tails) {
      const top = middle - height / 2;
      tails.forEach(tail => join(tail, x, middle));
      nodes.push(svg("g", { class: `node ${kind}` },
        svg("title", {}, full.join("\n")),
        svg("rect", { x, y: top, width, height, rx: kind === "terminal" ? 15 : 6 }),
        lines.map((line, index) =>
          svg("text", { class: index ? "" : "name", x: x + width / 2, y: top + 19 + index * LINE }, line))));
      return [[x + width, middle]];
    } };
  }

  const row = blocks => ({
    width: sum(blocks.map(block => block.width + GAP)) - GAP,
    height: Math.max(LINE, ...blocks.map(block => block.height)),
    place(x, middle, tails) {
      for (const block of blocks) {
        tails = block.place(x, middle, tails);
        x += block.width + GAP;
      }
      return tails;
    },
  });

  function column(blocks) {
    const height = sum(blocks.map(block => block.height + ROW)) - ROW;
    return { width: Math.max(...blocks.map(block => block.width)), height, place(x, middle, tails) {
      let top = middle - height / 2;
      return blocks.flatMap(block => {
        const ends = block.place(x, top + block.height / 2, tails);
        top += block.height + ROW;
        return ends;
      });
    } };
  }

  function step(step) {
    const [kind, ...title] = {
      emit: ["emit", step.event, "emit"],
      send: ["send", step.sink, "sink"],
      choice: ["fork", step.capability, "choice"],
      parallel: ["fork", "in parallel"],
      for_each: ["fork", "for each", `${step.concurrency} at once`],
      subflow: ["step", step.flow, "subflow"],
    }[step.kind] ?? ["step", step.name];
    const head = box(kind, title, (step.policies ?? []).map(policy => policy.replace(":", " ")),
      step.fallback && `fallback ${step.fallback}`, step.compensation && `undo ${step.compensation}`);
    const branches = Object.entries(step.branches ?? {}).map(([label, steps]) =>
      row([...step.kind === "choice" ? [box("terminal", label || " ")] : [], ...sequence(steps)]));
    return branches.length ? row([head, column(branches)]) : head;
  }
  const sequence = steps => steps.map(step);

  const trigger = ({ inputs, fold }) => row([
    column(inputs.map(input => row([
      box("source", input.source, input.name ? `input ${input.name}` : "stream"),
      ...(input.stages ?? []).map(stage => box("source", stage, "stage")),
    ]))),
    fold ? box("source", fold, "fold") : box("terminal", "window"),
  ]);
  const start = flow.triggers?.length ? column(flow.triggers.map(trigger)) : box("terminal", "caller");
  const whole = row([start, ...sequence(flow.steps), box("terminal", "done")]);
  whole.place(1, whole.height / 2 + 1, []);
  return svg("svg", { class: "graph", width: whole.width + 2, height: whole.height + 2 }, edges, nodes);
}
