import { heading } from "../parts/widgets.js";
import { byDayCard, byGroupCard } from "../reports/availability.js";
import { periodControls } from "../reports/periods.js";

export async function availability() {
  return [heading([], "Availability"), periodControls(), byDayCard({}), byGroupCard({})];
}
