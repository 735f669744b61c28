// Polls while the page is in view.

const PAUSE_MS = 2000, TIME_LIMIT_MS = 15000;
// `origin` leaves out a password in the address, which `fetch` would refuse.
const BASE = location.origin + location.pathname.replace(/\/$/, "");

// What has not changed is left alone, and keeps its focus and selection.
function show(id, ...children) {
  const old = document.getElementById(id), fresh = fill(old.cloneNode(), {}, children);
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

async function get(route) {
  const response = await fetch(`${BASE}/page/${route}`, { signal: AbortSignal.timeout(TIME_LIMIT_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

function showLive({ is_ready, journal_answers, nodes, subscriptions }) {
  show("job", el("span", "title",
    is_ready ? badge("ready", "good") : badge("not ready", "bad"),
    !journal_answers && badge("the journal does not answer", "bad"),
    el("span", "soft", nodes.length === 1 ? nodes[0] : `${nodes.length} nodes`)));
  show("chain", chain(subscriptions));
  show("subscriptions", subscriptions.map(subscription));
}

function showFlows({ flows }) {
  show("flows", Object.entries(flows).map(([id, flow]) => el("section", "flow",
    el("div", "title", el("h2", "", id), el("span", "soft", [flow.version, flow.profile, flow.owner].filter(Boolean).join(" · "))),
    el("div", "scroll", graph(flow)))));
}

async function poll() {
  const main = document.querySelector("main");
  try {
    showLive(await get("live"));
    // After a silence, another deploy may be answering.
    if (main.classList.contains("stale")) showFlows(await get("manifest"));
    show("link", "Live");
    main.classList.remove("stale");
    // A build without a journal has no such route.
    await get("instances").then(showInstances, () => {});
  } catch (error) {
    show("link", el("span", "error", `No answer from the job (${error.message}); trying again`));
    main.classList.add("stale");
  }
  const again = () => document.hidden ? addEventListener("visibilitychange", again, { once: true }) : poll();
  setTimeout(again, PAUSE_MS);
}
poll();
