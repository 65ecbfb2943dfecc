// Which images a container runs across the fleet. Versions have colours of their own, never green.
import { h } from "./dom.js";
import { count } from "./format.js";
import { to } from "./routes.js";
import { code, empty, link, meter, note, table } from "./widgets.js";

const VERSION_TONES = 4;
const LISTED = 4;

export const versionTone = (index) => `version-${Math.min(index, VERSION_TONES - 1)}`;

export function imageMeter(images) {
  return meter(images.map(({ image, pods }, index) => [versionTone(index), pods, `${image}: ${count(pods, "pod")}`]));
}

export function rolloutTable(rollouts) {
  if (rollouts === null) return empty("Counting images…");
  if (rollouts.items.length === 0) return empty("Each workload runs the same images everywhere.");
  const name = ({ workload, namespace, container }) => [
    link(to("workload", { workload, namespace }), workload),
    note(`${namespace} · ${container}`),
  ];
  const entry = ({ image, pods }, index) => h(`span.key.${versionTone(index)}`, code(image), note(count(pods, "pod")));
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
