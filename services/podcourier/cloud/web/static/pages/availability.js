import { byDayCard, byGroupCard } from "../reports/availability.js";
import { periodControls } from "../reports/periods.js";
import { heading } from "../widgets.js";

export async function availability() {
  return [heading([], "Availability"), periodControls(), byDayCard({}), byGroupCard({})];
}
