import { get } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { imageMeter, versionTone } from "../rollouts.js";
import { amended, to } from "../routes.js";
import { podTable } from "../tables.js";
import { card, code, empty, heading, link, narrowedBy, note, pager } from "../widgets.js";

const NAMED_NODES = 24;
const ROWS = 25;

function nodeChips(nodes, staleNodes, more) {
  const chip = (node) => {
    const isStale = staleNodes.includes(node);
    return h(isStale ? "a.chip.stale" : "a.chip", { href: to("node", { node }) }, isStale ? `${node} (stale)` : node);
  };
  const rest = nodes.length - NAMED_NODES;
  return h("div.chips", nodes.slice(0, NAMED_NODES).map(chip), rest > 0 && link(more, `and ${number(rest)} more`));
}

function imageBlock({ image, pods, ready, stale, nodes, stale_nodes: staleNodes, builds }, index) {
  const itsPods = amended({ image, offset: null });
  const counts = [count(nodes.length, "node"), `${number(ready)} of ${count(pods, "pod")} ready`];
  // One tag, such as `latest`, can stand for several builds.
  const build = (each) => [note(code(each.image_id), ` on ${count(each.nodes.length, "node")}`), nodeChips(each.nodes, staleNodes, itsPods)];
  return h(
    "div.image",
    { "data-key": image },
    h(
      "header",
      h(`a.key.${versionTone(index)}`, { href: itsPods }, code(image || "no image")),
      note([...counts, stale > 0 && `${number(stale)} stale`].filter(Boolean).join(" · ")),
    ),
    builds.length > 1 ? builds.slice(0, NAMED_NODES).map(build) : nodeChips(nodes, staleNodes, itsPods),
  );
}

function containerCard({ namespace, container, kind, images }) {
  const title = `${namespace} · ${container}${kind === "app" ? "" : ` (${kind})`}`;
  return card(title, note(count(images.length, "image")), h("div.images", imageMeter(images), images.map(imageBlock)));
}

export async function workload({ workload: name, namespace, image, offset }) {
  const [found, pods] = await Promise.all([
    get("workload", { workload: name, namespace }),
    get("pods", { workload: name, namespace, image, offset, limit: ROWS }),
  ]);
  return [
    heading([link(to("workloads"), "Workloads")], found.workload, narrowedBy("namespace")),
    found.containers.map(containerCard),
    card(
      "Pods",
      narrowedBy("image"),
      pods.items.length ? podTable(pods.items, { images: true }) : empty("No pod matches."),
      pager(pods),
    ),
  ];
}
