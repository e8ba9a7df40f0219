/** What became of each tensor between two checkpoints. */

import { add } from "../dom";
import { brief } from "../format";
import { Tree } from "../tree";
import { addSearch } from "./layers";
import type { Change, Open } from "./protocol";

export class ChangeList extends Tree {
  private readonly most: number;

  constructor(
    sheet: HTMLElement,
    private readonly changes: Change[],
    open: Open,
  ) {
    const search = addSearch(sheet, "Find a tensor");
    const most = changes.reduce((most, [, , , change]) => Math.max(most, change ?? 0), 0);
    const scale = most ? `‖after − before‖ / ‖before‖, from 0 to ${brief(most)}` : "";
    super(sheet, ["tensor", "change", scale], (_, at) => open(at));
    this.most = most;
    sheet.dataset.sheet = "Changes";
    search.addEventListener("input", () => this.filter(search.value, false));
    this.grow(changes.map(([name]) => [name, -1, "", true]));
    const broken = changes.filter(([, state]) => state === "broken");
    this.showLevels(new Map(broken.map(([name]) => [name, "warning"])));
  }

  mark(number: number): void {
    this.showSelected(this.changes[number]?.[0] ?? null);
  }

  protected stateOf(): string {
    return "fixed";
  }

  protected fill(row: HTMLElement, _name: string, at: number): void {
    const [, state, text, change] = this.changes[at] as Change;
    add(row, "cell", text).dataset.state = state;
    if (change) add(add(row, "gauge"), "extent").style.width = `${(100 * change) / this.most}%`;
  }
}
