/** Where the bytes are: by module as a treemap, and along the pass. */

import { hierarchy, treemap } from "d3-hierarchy";
import { add, addButton, addElement, addShape, write } from "../dom";
import { bytes } from "../format";
import { addText } from "./boxes";
import type { Ask, Memory } from "./protocol";

const PARTS: Record<string, string> = {
  parameters: "parameters",
  gradients: "gradients",
  optimizer: "optimizer state",
  saved: "saved for backward",
};
const [HEADING, LETTER, CHART_HEIGHT, LEVELS] = [15, 5.6, 110, 2];
const WRAPPER_SHARE = 0.85;

interface Branch {
  name: string;
  path: string;
  parent: Branch | null;
  parts: Map<string, Branch>;
  /** With those of all its parts. */
  bytes: Record<string, number>;
  own: Record<string, number>;
}

interface Tile {
  branch?: Branch;
  part?: string;
  size?: number;
  children?: Tile[];
}

export class MemoryMap {
  readonly root: HTMLElement;
  private readonly key: HTMLElement;
  private readonly path: HTMLElement;
  private readonly map: HTMLElement;
  private readonly peak: HTMLElement;
  private readonly chart: HTMLElement;
  private memory: Memory | null = null;
  private at: Branch | null = null;

  constructor(
    parent: HTMLElement,
    private readonly ask: Ask,
  ) {
    this.root = add(parent, "memory-map");
    this.path = add(this.root, "toolbar");
    this.map = add(this.root, "treemap");
    this.key = add(this.root, "swatches");
    this.peak = add(this.root, "peak");
    this.chart = add(this.root, "alive");
    new ResizeObserver(() => this.draw()).observe(this.map);
  }

  show(memory: Memory): void {
    this.memory = memory;
    this.go(treeOf(memory));
  }

  private go(branch: Branch): void {
    this.at = branch;
    this.path.replaceChildren();
    const up = branch.parent;
    if (up) addButton(this.path, "up", "Up", () => this.go(up));
    addElement(this.path, "b", "what", branch.path || "All");
    addElement(this.path, "span", "caption", bytes(total(branch.bytes)));
    this.key.replaceChildren();
    for (const [part, title] of Object.entries(PARTS)) {
      const text = `${title} ${bytes(branch.bytes[part] ?? 0)}`;
      addElement(this.key, "span", "swatch", text).dataset.part = part;
    }
    this.draw();
  }

  private draw(): void {
    if (!this.at || !this.memory || !this.map.clientWidth) return;
    this.drawMap(this.at);
    this.drawChart(this.memory);
  }

  private drawMap(at: Branch): void {
    const { clientWidth: width, clientHeight: height } = this.map;
    const tiles = hierarchy(tileOf(at, LEVELS))
      .sum(({ size }) => size ?? 0)
      .sort((a, b) => (b.value ?? 0) - (a.value ?? 0));
    // No padding: it would take more from the small than from the large.
    const laid = treemap<Tile>().size([width, height])(tiles);
    this.map.replaceChildren();
    const svg = addShape(this.map, "svg", { width: `${width}`, height: `${height}` });
    const outward = [
      ...laid.leaves(),
      ...laid
        .descendants()
        .filter((n) => n.children)
        .reverse(),
    ];
    for (const tile of outward.filter(({ depth }) => depth > 0)) {
      const { x0, y0, x1, y1, data, depth } = tile;
      const area = { x: `${x0}`, y: `${y0}`, width: `${x1 - x0}`, height: `${y1 - y0}` };
      if (data.part) {
        const cell = addShape(svg, "rect", {
          ...area,
          class: "actiscope-bytes-cell",
          "data-part": data.part,
        });
        const owner = tile.parent?.data.branch?.path || "the root";
        addShape(cell, "title", {}).textContent =
          `${owner}: ${PARTS[data.part]}, ${bytes(data.size ?? 0)}`;
        const into = tile.ancestors().at(-2)?.data.branch;
        if (into) cell.addEventListener("click", () => this.go(into));
        continue;
      }
      addShape(svg, "rect", {
        ...area,
        class: "actiscope-border",
        "stroke-width": depth > 1 ? "1" : "3",
      });
      const text = `${data.branch?.name} · ${bytes(tile.value ?? 0)}`;
      const y = depth > 1 ? y1 - 5 : y0 + 13;
      const fitting = [text, data.branch?.name ?? ""].find(
        (each) => each.length * LETTER < x1 - x0 - 8,
      );
      if (fitting && y1 - y0 > HEADING * depth) addText(svg, `tile-${depth}`, fitting, x0 + 5, y);
    }
  }

  private drawChart({ timeline, forward }: Memory): void {
    this.chart.replaceChildren();
    const width = this.chart.clientWidth;
    const peak = timeline.reduce(
      (best, each, n) => (each[1] > (timeline[best]?.[1] ?? 0) ? n : best),
      0,
    );
    const [where = "", most = 0] = timeline[peak] ?? [];
    const summary = timeline.length ? `Alive along the pass. Peak ${bytes(most)}, at ${where}` : "";
    write(this.peak, summary);
    const x = (n: number) => (width * n) / Math.max(timeline.length, 1);
    const y = (size: number) => CHART_HEIGHT - ((CHART_HEIGHT - 8) * size) / (most || 1);
    const svg = addShape(this.chart, "svg", { width: `${width}`, height: `${CHART_HEIGHT + 14}` });
    const spans = [
      ["forward", 0, forward],
      ["backward", forward, timeline.length],
    ] as const;
    for (const [name, from, to] of spans.filter(([, from, to]) => to > from)) {
      const steps = timeline.slice(from, to).map(([, size], n) => `V${y(size)}H${x(from + n + 1)}`);
      const d = `M${x(from)} ${CHART_HEIGHT}${steps.join("")}V${CHART_HEIGHT}Z`;
      addShape(svg, "path", {
        class: "actiscope-area",
        "data-part": from ? "gradients" : "saved",
        d,
      });
      addText(svg, "wire-names", name, x(from) + 2, CHART_HEIGHT + 11);
    }
    addShape(svg, "circle", {
      class: "actiscope-summit",
      cx: `${x(peak + 0.5)}`,
      cy: `${y(most)}`,
      r: "4",
    });
    const under = ({ offsetX }: MouseEvent) =>
      timeline[Math.floor((offsetX / width) * timeline.length)];
    svg.addEventListener("pointermove", (event) => {
      const reading = under(event);
      if (reading) write(this.peak, `${bytes(reading[1])} at ${reading[0]}`);
    });
    svg.addEventListener("pointerleave", () => write(this.peak, summary));
    svg.addEventListener("click", (event) =>
      this.ask({ do: "select", item: under(event)?.[2] ?? -1 }),
    );
  }
}

function total(sizes: Record<string, number>): number {
  return Object.values(sizes).reduce((sum, size) => sum + size, 0);
}

function treeOf({ modules }: Memory): Branch {
  const grow = (name: string, parent: Branch | null): Branch => {
    const path = parent?.path ? `${parent.path}.${name}` : name;
    return { name, path, parent, parts: new Map(), bytes: {}, own: {} };
  };
  const root = grow("", null);
  for (const [path, sizes] of modules) {
    let branch = root;
    for (const name of path ? path.split(".") : []) {
      if (!branch.parts.has(name)) branch.parts.set(name, grow(name, branch));
      branch = branch.parts.get(name) as Branch;
    }
    branch.own = sizes;
    for (let up: Branch | null = branch; up; up = up.parent) {
      for (const [part, size] of Object.entries(sizes))
        up.bytes[part] = (up.bytes[part] ?? 0) + size;
    }
  }
  return root;
}

function tileOf(branch: Branch, levels: number): Tile {
  const sizes = Object.entries(levels ? branch.own : branch.bytes).filter(([, size]) => size > 0);
  const cells: Tile[] = sizes.map(([part, size]) => ({ part, size }));
  const parts = levels ? partsOf(branch).map((each) => tileOf(each, levels - 1)) : [];
  return { branch, children: [...parts, ...cells] };
}

/** A wrapper that holds nearly everything gives way to its own parts. */
function partsOf(branch: Branch): Branch[] {
  return [...branch.parts.values()].flatMap((part) => {
    if (!part.parts.size || total(part.bytes) < WRAPPER_SHARE * total(branch.bytes)) return [part];
    const own = total(part.own) ? [{ ...part, parts: new Map(), bytes: part.own }] : [];
    return [
      ...own,
      ...partsOf(part).map((each) => ({ ...each, name: `${part.name}.${each.name}` })),
    ];
  });
}
