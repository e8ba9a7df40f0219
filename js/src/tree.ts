/** The layer tree. Only the rows in sight are on the page, so its size does not matter. */

import { add, addElement, addShape, write } from "./dom";
import { brief, count } from "./format";
import type { Branch, Reading, TapRow } from "./protocol";

const ROW = 20;
const SPARE_ROWS = 4;
const COLUMNS = ["mean", "std", "abs_max", "zeros", "dead", "grad_rms"];

export const FIGURES: Record<string, string> = {
  std: "std",
  mean: "mean",
  abs_max: "abs-max",
  zeros: "zeros",
  dead: "dead",
  grad_rms: "grad RMS",
  update_ratio: "update / weight",
};

export function reading(figure: string, value: Reading | undefined): string {
  if (value === "broken") return "NaN";
  if (value == null) return "";
  return figure === "zeros" || figure === "dead" ? share(value) : brief(value);
}

/** Never rounds some to none, or nearly all to all. */
function share(value: number): string {
  if (value > 0 && value < 0.01) return "<1%";
  return `${Math.min(Math.round(100 * value), value < 1 ? 99 : 100)}%`;
}

export class Tree {
  /** The taps in sight. */
  inSight: string[] = [];
  private readonly scroller: HTMLElement;
  private readonly body: HTMLElement;
  private readonly head: HTMLElement;
  private readonly trend: HTMLElement;
  private branches: Branch[] = [];
  private depths: number[] = [];
  private listed: number[] = [];
  private readonly folded = new Set<string>();
  private readonly made = new Map<number, { row: HTMLElement; state: string }>();
  private figures = new Map<string, TapRow>();
  private levels = new Map<string, string>();
  private selected: string | null = null;
  private search = "";
  private onlyTrainable = false;

  constructor(
    parent: HTMLElement,
    private readonly select: (tap: string) => void,
    private readonly moved: () => void,
  ) {
    this.scroller = add(parent, "tree");
    Object.assign(this.scroller, { role: "tree", ariaLabel: "Layers", tabIndex: 0 });
    const head = add(this.scroller, "branch");
    head.classList.add("actiscope-head");
    this.head = add(head, "cell", "layer");
    for (const title of ["shape", "values", ...COLUMNS.map((each) => FIGURES[each])])
      add(head, "cell", title);
    this.trend = add(head, "cell");
    this.body = add(this.scroller, "branches");
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("keydown", (event) => this.press(event));
  }

  grow(branches: Branch[]): void {
    this.branches = branches;
    this.depths = [];
    for (const [, parent] of branches) this.depths.push((this.depths[parent] ?? -1) + 1);
    this.relist();
  }

  filter(search: string, onlyTrainable: boolean): void {
    [this.search, this.onlyTrainable] = [search.trim().toLowerCase(), onlyTrainable];
    this.scroller.scrollTop = 0;
    this.relist();
  }

  showFigures(rows: Record<string, TapRow>, figure: string): void {
    this.figures = new Map(Object.entries(rows));
    const time = Math.min(...Object.values(rows).map((row) => row.time));
    write(this.head, Number.isFinite(time) ? `layer, as of step ${count(time)}` : "layer");
    write(this.trend, FIGURES[figure] ?? "");
    this.draw();
  }

  showLevels(levels: Map<string, string>): void {
    this.levels = levels;
    this.draw();
  }

  showSelected(tap: string | null): void {
    if (tap === this.selected) return;
    this.selected = tap;
    this.reveal();
  }

  reveal(): void {
    const top = ROW * this.listed.findIndex((at) => this.branches[at]?.[0] === this.selected);
    const { scrollTop, clientHeight } = this.scroller;
    if (top >= 0 && (top < scrollTop || top > scrollTop + clientHeight - 2 * ROW))
      this.scroller.scrollTop = top - clientHeight / 2 + ROW;
    this.draw();
  }

  /** What matches, and all above it. A search looks inside what is folded. */
  private relist(): void {
    const { branches, search } = this;
    const kept = branches.map(
      ([name, , kind, isTrainable]) =>
        (isTrainable || !this.onlyTrainable) && `${name} ${kind}`.toLowerCase().includes(search),
    );
    for (let at = branches.length - 1; at >= 0; at--) {
      const parent = branches[at]?.[1] ?? -1;
      if (kept[at] && parent >= 0) kept[parent] = true;
    }
    for (const [at, [, parent]] of branches.entries()) {
      const above = branches[parent]?.[0];
      if (above !== undefined && (!kept[parent] || (!search && this.folded.has(above))))
        kept[at] = false;
    }
    this.listed = [...kept.keys()].filter((at) => kept[at]);
    this.body.style.height = `${ROW * this.listed.length}px`;
    this.body.replaceChildren();
    this.made.clear();
    this.draw();
  }

  private draw(): void {
    const first = Math.max(Math.floor(this.scroller.scrollTop / ROW) - SPARE_ROWS, 0);
    const lines = Math.ceil(this.scroller.clientHeight / ROW) + 2 * SPARE_ROWS;
    const shown = this.listed.slice(first, first + lines);
    for (const [at, { row }] of this.made) {
      if (shown.includes(at)) continue;
      row.remove();
      this.made.delete(at);
    }
    for (const [offset, at] of shown.entries()) this.drawRow(at, first + offset);
    const names = shown.map((at) => this.branches[at]?.[0] ?? "");
    const hasMoved = names.join("\n") !== this.inSight.join("\n");
    this.inSight = names;
    if (hasMoved) this.moved();
  }

  /** A row's own element stays, or a click could be lost between its press and its release. */
  private drawRow(at: number, line: number): void {
    const [name = ""] = this.branches[at] ?? [];
    const made = this.made.get(at) ?? { row: this.addRow(at, line), state: "" };
    this.made.set(at, made);
    const { row } = made;
    row.ariaSelected = String(name === this.selected);
    row.dataset.level = this.levels.get(name) ?? "";
    const figures = this.figures.get(name);
    const state = JSON.stringify(figures ?? null);
    if (state === made.state) return;
    made.state = state;
    while (row.childElementCount > 1) row.lastElementChild?.remove();
    if (!figures) return;
    add(row, "cell", figures.shape.join("×"));
    addSmall(row, bars(figures.histogram), "bars");
    for (const figure of COLUMNS) {
      const value = figures.figures[figure];
      add(row, "cell", reading(figure, value)).classList.toggle(
        "actiscope-alarm",
        value === "broken",
      );
    }
    addSmall(row, spark(figures.spark), "spark");
  }

  private addRow(at: number, line: number): HTMLElement {
    const [name = "", parent = -1, kind = ""] = this.branches[at] ?? [];
    const row = add(this.body, "branch");
    Object.assign(row, { role: "treeitem", title: `${name} (${kind})` });
    row.ariaLevel = String((this.depths[at] ?? 0) + 1);
    row.style.top = `${ROW * line}px`;
    row.dataset.tap = name;
    row.addEventListener("click", () => this.select(name));
    const label = add(row, "twig");
    label.style.paddingLeft = `${Math.min(8 * (this.depths[at] ?? 0), 56)}px`;
    const fold = addElement(label, "span", "fold");
    if (this.branches[at + 1]?.[1] === at) {
      row.ariaExpanded = String(Boolean(this.search) || !this.folded.has(name));
      fold.addEventListener("click", (event) => {
        event.stopPropagation();
        this.fold(name, !this.folded.has(name));
      });
    }
    const prefix = `${this.branches[parent]?.[0]}.`;
    addElement(label, "span", "own", name.startsWith(prefix) ? name.slice(prefix.length) : name);
    addElement(label, "span", "caption", kind);
    return row;
  }

  private fold(name: string, isFolded: boolean): void {
    if (isFolded) this.folded.add(name);
    else this.folded.delete(name);
    this.relist();
  }

  private press(event: KeyboardEvent): void {
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const names = this.listed.map((at) => this.branches[at]?.[0] ?? "");
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = names[names.indexOf(this.selected ?? "") + (step ?? 0)];
    if (next === undefined) return;
    if (!step) {
      this.fold(next, event.key === "ArrowLeft");
      return;
    }
    this.showSelected(next);
    this.select(next);
  }
}

function addSmall(row: HTMLElement, path: string, name: string): void {
  const frame = { viewBox: "0 0 1 1", preserveAspectRatio: "none", class: `actiscope-${name}` };
  addShape(addShape(row, "svg", frame), "path", { d: path });
}

function bars(shares: number[]): string {
  const most = Math.max(...shares);
  const steps = shares.map(
    (share, at) => `V${1 - Math.sqrt(share / most)}H${(at + 1) / shares.length}`,
  );
  return shares.length ? `M0 1${steps.join("")}V1Z` : "";
}

function spark(values: Reading[]): string {
  const known = values.filter((each) => typeof each === "number");
  const [low, high] = [Math.min(0, ...known), Math.max(0, ...known)];
  const points = values.map((value, at) => {
    if (typeof value !== "number") return "";
    const y = 1 - (value - low) / (high - low || 1);
    const start = typeof values[at - 1] === "number" ? "L" : "M";
    return `${start}${at / values.length} ${y}H${(at + 0.5) / values.length}`;
  });
  return points.join("");
}
