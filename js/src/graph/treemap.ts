/** Bytes by module, to scale. A click goes into a module. */

import { hierarchy, treemap } from "d3-hierarchy";
import { add, addButton, addElement, addShape, addText } from "../dom";
import { bytes } from "../format";

const [HEADING, LETTER, LEVELS] = [15, 5.6, 2];
const WRAPPER_SHARE = 0.85;

export type Sizes = [path: string, bytes: Record<string, number>][];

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

export class Treemap {
  private readonly key: HTMLElement;
  private readonly path: HTMLElement;
  private readonly map: HTMLElement;
  private at: Branch | null = null;

  /** `open` is told of a click on what has no parts, and says whether it has dealt with it. */
  constructor(
    parent: HTMLElement,
    private readonly titles: Record<string, string>,
    private readonly open: (path: string) => boolean = () => false,
  ) {
    this.path = add(parent, "toolbar");
    this.map = add(parent, "treemap");
    this.key = add(parent, "swatches");
    new ResizeObserver(() => this.draw()).observe(this.map);
  }

  show(sizes: Sizes): void {
    this.go(treeOf(sizes));
  }

  private go(branch: Branch): void {
    this.at = branch;
    this.path.replaceChildren();
    const up = branch.parent;
    if (up) addButton(this.path, "up", "Up", () => this.go(up));
    addElement(this.path, "b", "what", branch.path || "All");
    addElement(this.path, "span", "caption", bytes(total(branch.bytes)));
    this.key.replaceChildren();
    for (const [part, title] of Object.entries(this.titles)) {
      const text = `${title} ${bytes(branch.bytes[part] ?? 0)}`;
      addElement(this.key, "span", "swatch", text).dataset.part = part;
    }
    this.draw();
  }

  private draw(): void {
    if (!this.at || !this.map.clientWidth) return;
    const { clientWidth: width, clientHeight: height } = this.map;
    const tiles = hierarchy(tileOf(this.at, LEVELS))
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
          `${owner}: ${this.titles[data.part]}, ${bytes(data.size ?? 0)}`;
        const into = tile.ancestors().at(-2)?.data.branch;
        if (into)
          cell.addEventListener("click", () => {
            if (into.parts.size || !this.open(into.path)) this.go(into);
          });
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
}

function total(sizes: Record<string, number>): number {
  return Object.values(sizes).reduce((sum, size) => sum + size, 0);
}

function treeOf(modules: Sizes): Branch {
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
