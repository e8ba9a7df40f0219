/** The interactive diagram of a model's graph. */

import { add, addButton, addElement, addSearch, addShape, write } from "../dom";
import { count } from "../format";
import type { Graph } from "../schema";
import { Camera } from "./camera";
import { type Drawn, draw } from "./drawing";
import { saveSvg } from "./export";
import { Folding } from "./folding";

const ROLES = ["input", "parameter", "buffer", "activation"];
const ZOOM = 1.4;

/** Values to mark items with. A folded group takes the first value among its parts. */
export type Marks = [item: number, value: string][];

/** A graph drawing with its toolbar, which the user can fold, search, pan and zoom. */
export class Diagram {
  readonly root: HTMLElement;
  readonly key: HTMLElement;
  folding: Folding | null = null;
  private readonly svg: SVGElement;
  private readonly port: HTMLElement;
  private readonly camera: Camera;
  private readonly found: HTMLElement;
  private readonly marks = new Map<string, Marks>();
  private drawn: Drawn | null = null;
  private matches: number[] = [];
  private match = -1;
  private fittedTo = 0;

  constructor(parent: HTMLElement, choose: (item: number) => void, roles = ROLES) {
    this.root = add(parent, "diagram");
    const bar = add(this.root, "toolbar");
    const search = addSearch(bar, "Find in the graph");
    search.addEventListener("input", () => this.search(search.value));
    search.addEventListener("keydown", ({ key, shiftKey }) => {
      const item = key === "Enter" ? this.nextMatch(shiftKey ? -1 : 1) : undefined;
      if (item !== undefined) choose(item);
    });
    this.found = add(bar, "found");
    addButton(bar, "zoom-out", "−", () => this.camera.zoomBy(1 / ZOOM)).ariaLabel = "Zoom out";
    addButton(bar, "zoom-in", "+", () => this.camera.zoomBy(ZOOM)).ariaLabel = "Zoom in";
    addButton(bar, "fit", "Fit", () => this.camera.fit(true));
    addButton(bar, "refold", "Fold", () => {
      this.folding?.reset();
      this.redraw();
      this.camera.fit(false);
    }).title = "Reset which modules are expanded";
    addButton(bar, "export", "Save SVG", () => saveSvg(this.svg, "graph.svg"));
    this.port = add(this.root, "port");
    Object.assign(this.port, { tabIndex: 0, role: "group", ariaLabel: "Graph" });
    this.svg = addShape(this.port, "svg", { class: "actiscope-drawing" });
    this.camera = new Camera(this.port, this.svg);
    this.key = add(this.root, "swatches");
    for (const role of roles) addElement(this.key, "span", "swatch", role).dataset.role = role;

    this.svg.addEventListener("click", ({ target, detail }) => {
      const item = (target as Element).closest<SVGElement>("[data-item]")?.dataset.item;
      if (item === undefined || this.camera.hasDragged) return;
      const isFold = Boolean((target as Element).closest(".actiscope-folder"));
      if (isFold ? detail < 2 : detail === 2) this.toggle(Number(item));
      else if (!isFold) choose(Number(item));
    });
    new ResizeObserver(() => this.fitToWidth()).observe(this.port);
  }

  show(graph: Graph): void {
    this.folding = new Folding(graph);
    this.fittedTo = 0;
    this.marks.clear();
    this.mark(
      "failed",
      graph.items.flatMap(({ failed }, at): Marks => (failed ? [[at, ""]] : [])),
    );
    this.redraw();
    this.fitToWidth();
  }

  mark(name: string, marks: Marks): void {
    this.marks.set(name, marks);
    this.paint(name, marks);
  }

  /** Scrolls to an item. With `unfold`, the groups around it open until another is revealed. */
  goTo(item: number, unfold: boolean): void {
    if (unfold && this.folding?.reveal(item)) this.redraw();
    const placed = this.folding && this.drawn?.items.get(this.folding.shownAs(item))?.[1];
    if (placed) this.camera.bringIntoSight(placed);
  }

  private fitToWidth(): void {
    const width = this.port.offsetWidth;
    if (width === this.fittedTo || !this.folding || !width) return;
    this.fittedTo = width;
    this.camera.fit(false);
    this.goTo(this.marks.get("current")?.[0]?.[0] ?? 0, false);
  }

  private toggle(item: number): void {
    if (!this.folding?.partsOf(item).length) return;
    const before = this.drawn?.items.get(item)?.[1];
    const at = before && this.camera.locate({ x: before.x + before.width / 2, y: before.y });
    this.folding.toggle(item);
    this.redraw();
    const after = this.drawn?.items.get(item)?.[1];
    if (at && after) this.camera.put({ x: after.x + after.width / 2, y: after.y }, at);
  }

  private redraw(): void {
    if (!this.folding?.items.length) return;
    this.drawn = draw(this.svg, this.folding);
    this.camera.resize(this.drawn);
    for (const [name, marks] of this.marks) this.paint(name, marks);
  }

  private paint(name: string, marks: Marks): void {
    const { folding, drawn } = this;
    if (!folding || !drawn) return;
    const shown = new Map<number, string>();
    for (const [item, value] of marks) {
      const at = item < 0 ? item : folding.shownAs(item);
      if (!shown.has(at)) shown.set(at, value);
    }
    const set = ({ dataset }: SVGElement, value: string | undefined) => {
      if (value === undefined) delete dataset[name];
      else dataset[name] = value;
    };
    for (const [at, [element]] of drawn.items) set(element, shown.get(at));
    for (const [element, { from, to }] of name === "influence" ? drawn.links : []) {
      const ways = [shown.get(from), shown.get(to)];
      const isOnPath = ways[0] && ways[1] && !(ways[0] === "up" && ways[1] === "down");
      set(element, isOnPath ? (ways.includes("up") ? "up" : "down") : undefined);
    }
    this.svg.classList.toggle(`actiscope-has-${name}`, marks.length > 0);
  }

  private search(typed: string): void {
    const text = typed.trim().toLowerCase();
    this.matches = (text ? (this.folding?.items ?? []) : []).flatMap(
      ({ name, kind, detail }, at) =>
        `${name} ${kind === "module" ? detail : ""}`.toLowerCase().includes(text) ? at : [],
    );
    this.match = -1;
    this.mark(
      "match",
      this.matches.map((at) => [at, ""]),
    );
    write(this.found, text ? `${count(this.matches.length)} found` : "");
  }

  private nextMatch(by: number): number | undefined {
    const { length } = this.matches;
    if (!length) return undefined;
    this.match = (Math.max(this.match, Math.min(-by, 0)) + by + length) % length;
    write(this.found, `${count(this.match + 1)} of ${count(length)}`);
    const item = this.matches[this.match] as number;
    this.goTo(item, true);
    return item;
  }
}
