// Which images a workload runs across the fleet. Versions have colours of their own, never green.
import { h } from "../base/dom.js";
import { count, number } from "../base/format.js";
import { currentRoute, to, withParams } from "../base/routes.js";
import { badge } from "./health.js";
import { card, claim, code, empty, link, meter, note, table } from "./widgets.js";

const VERSION_TONES = 4;
const LISTED = 4;
const NAMED_NODES = 12;
const MOST_CHIPS = 200;
const KINDS = { app: "Container", init: "Init container", sidecar: "Sidecar" };

const versionTone = (index) => `version-${Math.min(index, VERSION_TONES - 1)}`;
const shortId = (id) => id?.match(/[0-9a-f]{12}(?=[0-9a-f]{52}$)/)?.[0] ?? id ?? "no image id yet";

function imageMeter(images) {
  return meter(images.map(({ image, pods }, index) => [versionTone(index), pods, `${image}: ${count(pods, "pod")}`]));
}

export function rolloutTable(rollouts) {
  if (rollouts === null) return empty("Counting images…");
  if (rollouts.error) return empty(rollouts.error);
  if (rollouts.items.length === 0) return empty(claim("Each workload runs the same images everywhere.", "No roll-out was under way when last heard."));
  const name = ({ workload, container }) => [link(to("workload", { workload }), workload), container !== workload && note(container)];
  const entry = (each, index) =>
    h(`span.key.${versionTone(index)}`, code(each.image), each.image_id && note(`build ${shortId(each.image_id)}`), note(count(each.pods, "pod")));
  const legend = (images) => [
    images.slice(0, LISTED).map(entry),
    images.length > LISTED && note(`and ${images.length - LISTED} more`),
  ];
  return table(rollouts.items, (each) => `${each.namespace}/${each.workload}/${each.container}`, {
    "Workload.name": name,
    "Share.bar": ({ images }) => imageMeter(images),
    "Images.prose": ({ images }) => h("div.legend", legend(images)),
  });
}

/** The rest of the sites unfold in place. Very many are left to the paged list at `listHref`, if there is one. */
function nodeChips(nodes, staleNodes, listHref) {
  const unfolds = !listHref || nodes.length <= MOST_CHIPS;
  const showsAll = unfolds && currentRoute().parameters.nodes === "all";
  const chip = (node) => {
    const settings = { href: to("node", { node }), "data-key": node };
    return staleNodes.has(node) ? h("a.chip.stale", settings, `${node} (stale)`) : h("a.chip", settings, node);
  };
  const rest = nodes.length - NAMED_NODES;
  const href = unfolds ? withParams({ nodes: showsAll ? null : "all" }) : listHref;
  const more = rest > 0 && link(href, showsAll ? "Show fewer" : `and ${number(rest)} more`);
  return h("div.chips", (showsAll ? nodes : nodes.slice(0, NAMED_NODES)).map(chip), more);
}

function imageBlock(found, tone, href) {
  const { image, pods, ready, stale, nodes, builds } = found;
  const staleNodes = new Set(found.stale_nodes);
  const readiness = claim(`${number(ready)} of ${count(pods, "pod")} ready`, count(pods, "pod"));
  const notReady = pods - ready - stale;
  // One tag, such as `latest`, can stand for several builds.
  const build = (each) => [
    note("Build ", h("code", { title: each.image_id }, shortId(each.image_id)), ` at ${count(each.nodes.length, "site")}`),
    nodeChips(each.nodes, staleNodes),
  ];
  return h(
    "div.image",
    { "data-key": image },
    h(
      "header",
      h(`a.key.${tone}`, { href }, code(image ?? "no image")),
      note(count(nodes.length, "site"), " · ", readiness, stale > 0 && ` · ${number(stale)} stale`),
      notReady > 0 && badge("bad", `${number(notReady)} not ready`),
    ),
    found.several_builds ? builds.map(build) : nodeChips(nodes, staleNodes, href),
  );
}

/** `subject` names the workload, and may name its namespace. */
export function repositoryCard(subject, { repository, container, kind, images, rolling_out: isRollingOut }) {
  const block = (each, index) => imageBlock(each, versionTone(index), to("pods", { ...subject, image: each.image }));
  const [title, aside] = [isRollingOut ? "Roll-out" : "Image", note(`${KINDS[kind]} ${container}`)];
  const made = card(title, aside, h("div.images", images.length > 1 && imageMeter(images), images.map(block)));
  made.dataset.key = `${repository}/${kind}/${container}`;
  return made;
}
