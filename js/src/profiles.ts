/** The tooltip's small line charts of the values along the hovered cell's row and column. */

import { add, addShape } from "./dom";
import { numberText } from "./format";
import type { LineProfile } from "./schema";

export function addProfile(parent: HTMLElement, { name, lows, highs, at }: LineProfile): void {
  const finite = [...lows, ...highs].filter((value) => value !== null);
  const [least, most] = [Math.min(...finite), Math.max(...finite)];
  const range = finite.length ? `min ${numberText(least)}, max ${numberText(most)}` : "not finite";
  add(parent, "note", `along ${name}: ${range}`);
  const chart = addShape(parent, "svg", { viewBox: `0 0 ${lows.length} 1` });
  chart.setAttribute("preserveAspectRatio", "none");
  const height = (value: number) => (most > least ? (most - value) / (most - least) : 0.5);
  let [line, broken, isJoined] = ["", "", false];
  for (const [position, low] of lows.entries()) {
    const [x, high] = [position + 0.5, highs[position] ?? null];
    if (low === null || high === null) broken += `M${x} 0V1`;
    else line += `${isJoined ? "L" : "M"}${x} ${height(low)}V${height(high)}`;
    isJoined = low !== null && high !== null;
  }
  addShape(chart, "path", { class: "actiscope-here", d: `M${at * lows.length} 0V1` });
  addShape(chart, "path", { class: "actiscope-broken", d: broken });
  addShape(chart, "path", { d: line });
}
