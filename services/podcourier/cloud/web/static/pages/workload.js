import { get } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { imageMeter, versionTone } from "../rollouts.js";
import { currentRoute, to, withParams } from "../routes.js";
import { podTable } from "../tables.js";
import { card, code, empty, filterChips, heading, link, note, pager } from "../widgets.js";

const NAMED_NODES = 24;
const ROWS = 25;
const KINDS = { app: "Container", init: "Init container", sidecar: "Sidecar" };

function nodeChips(nodes, staleNodes) {
  const named = currentRoute().parameters.nodes === "all" ? nodes : nodes.slice(0, NAMED_NODES);
  const chip = (node) => {
    const href = to("node", { node });
    return staleNodes.has(node) ? h("a.chip.stale", { href }, `${node} (stale)`) : h("a.chip", { href }, node);
  };
  const rest = nodes.length - named.length;
  return h("div.chips", named.map(chip), rest > 0 && link(withParams({ nodes: "all" }), `and ${number(rest)} more`));
}

function imageBlock(found, tone, href) {
  const { image, pods, ready, stale, nodes, builds } = found;
  const staleNodes = new Set(found.stale_nodes);
  const counts = [count(nodes.length, "node"), `${number(ready)} of ${count(pods, "pod")} ready`];
  if (stale > 0) counts.push(`${number(stale)} stale`);
  // One tag, such as `latest`, can stand for several builds.
  const build = (each) => [
    note(code(each.image_id ?? "no image id yet"), ` on ${count(each.nodes.length, "node")}`),
    nodeChips(each.nodes, staleNodes),
  ];
  return h(
    "div.image",
    { "data-key": image },
    h("header", h(`a.key.${tone}`, { href }, code(image ?? "no image")), note(counts.join(" · "))),
    builds.filter((each) => each.image_id).length > 1 ? builds.map(build) : nodeChips(nodes, staleNodes),
  );
}

function containerCard(workload, { namespace, container, kind, images }) {
  const title = `${KINDS[kind]} ${container} in ${namespace}`;
  const block = (each, index) =>
    imageBlock(each, versionTone(index), to("pods", { workload, namespace, image: each.image }));
  return card(title, note(count(images.length, "image")), h("div.images", imageMeter(images), images.map(block)));
}

export async function workload({ workload: name, namespace, offset }) {
  const [found, pods] = await Promise.all([
    get("workload", { workload: name, namespace }),
    get("pods", { workload: name, namespace, offset, limit: ROWS }),
  ]);
  return [
    heading([link(to("workloads"), "Workloads")], found.workload, filterChips("namespace")),
    found.containers.map((container) => containerCard(name, container)),
    card(
      "Pods",
      link(to("pods", { workload: name, namespace }), "Filter"),
      pods.items.length ? podTable(pods.items) : empty("No pod matches."),
      pager(pods),
    ),
  ];
}
