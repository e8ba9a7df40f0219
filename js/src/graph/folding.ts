/** Which groups are open, and so which nodes and edges there are to draw. */

import { sizeOf } from "../format";
import type { Graph, Item, TensorInfo } from "./protocol";

const FIRST_NODES = 26;
/** Beyond this a layout takes long enough to notice, so the other groups fold. */
const MOST_NODES = 160;

export interface Link {
  from: number;
  to: number;
  /** The largest, of those that go this way. */
  tensor: TensorInfo;
  others: number;
}

export interface Sight {
  nodes: number[];
  groups: number[];
  links: Link[];
}

export class Folding {
  readonly items: Item[];
  private readonly parts = new Map<number, number[]>();
  private readonly operations: number[];
  private chosen = new Set<number>();
  /** Open only while the step is inside them. */
  private passing = new Set<number>();

  constructor(readonly graph: Graph) {
    this.items = graph.items;
    this.operations = graph.items.map(({ kind }) => Number(kind === "operation"));
    for (const [at, { parent }] of graph.items.entries()) {
      if (!this.parts.has(parent)) this.parts.set(parent, []);
      this.parts.get(parent)?.push(at);
    }
    for (let at = graph.items.length - 1; at >= 0; at--) {
      const { parent } = this.item(at);
      if (parent >= 0) this.operations[parent] = this.count(parent) + this.count(at);
    }
    this.reset();
  }

  item(at: number): Item {
    return this.items[at] as Item;
  }

  partsOf(at: number): number[] {
    return this.parts.get(at) ?? [];
  }

  isOpen(at: number): boolean {
    return this.chosen.has(at) || this.passing.has(at);
  }

  /** From the outermost. */
  around(at: number): number[] {
    const groups = [];
    for (let up = this.item(at).parent; up >= 0; up = this.item(up).parent) groups.unshift(up);
    return groups;
  }

  /** Itself, or the folded group that stands for it. */
  shownAs(at: number): number {
    return this.around(at).find((group) => !this.isOpen(group)) ?? at;
  }

  lastIn(at: number): number {
    const last = this.partsOf(at).at(-1);
    return last === undefined ? at : this.lastIn(last);
  }

  /** A level of modules at a time, while the whole still reads at a glance. */
  reset(): void {
    this.chosen = new Set();
    this.passing = new Set();
    for (;;) {
      const { nodes } = this.walk();
      const level = nodes.filter((at) => this.item(at).kind === "module" && this.count(at) > 1);
      const after = level.reduce((sum, at) => sum + this.partsOf(at).length - 1, nodes.length);
      const busy = nodes.filter((at) => this.count(at) > 0).length;
      if (!level.length || (after > FIRST_NODES && (busy > 3 || after > MOST_NODES))) return;
      for (const at of level) this.chosen.add(at);
    }
  }

  toggle(at: number): void {
    if (this.isOpen(at)) {
      this.chosen.delete(at);
      this.passing.delete(at);
    } else this.keepOpen([...this.around(at), at]);
  }

  /** A layer of one operation says all there is to say folded. Returns whether anything changed. */
  reveal(at: number): boolean {
    const before = String(this.walk().groups);
    const isOperation = this.item(at).kind === "operation";
    this.passing = new Set(this.around(at).filter((up) => !isOperation || this.count(up) > 1));
    this.makeRoom();
    return String(this.walk().groups) !== before;
  }

  sight(): Sight {
    const shown: number[] = [];
    for (const [at, { parent }] of this.items.entries()) {
      const isInSight = parent < 0 || (shown[parent] === parent && this.isOpen(parent));
      shown.push(isInSight ? at : (shown[parent] as number));
    }
    const carried = new Map<string, Set<number>>();
    for (const [from, to, tensor] of this.graph.edges) {
      if (shown[from] === shown[to]) continue;
      const key = `${shown[from]} ${shown[to]}`;
      carried.set(key, (carried.get(key) ?? new Set<number>()).add(tensor));
    }
    const links = [...carried].map(([key, numbers]) => {
      const [from, to] = key.split(" ").map(Number) as [number, number];
      const tensors = [...numbers].map((number) => this.graph.tensors[number] as TensorInfo);
      const tensor = tensors.reduce((most, each) => (sizeOf(each) > sizeOf(most) ? each : most));
      return { from, to, tensor, others: tensors.length - 1 };
    });
    return { ...this.walk(), links };
  }

  private count(at: number): number {
    return this.operations[at] ?? 0;
  }

  private keepOpen(path: number[]): void {
    for (const at of path) this.chosen.add(at);
    if (this.walk().nodes.length > MOST_NODES) {
      this.chosen = new Set(path);
      this.passing = new Set();
    }
  }

  private makeRoom(): void {
    if (this.walk().nodes.length > MOST_NODES) this.chosen = new Set();
  }

  private walk(): Omit<Sight, "links"> {
    const found = { nodes: [] as number[], groups: [] as number[] };
    const visit = (at: number) => {
      found[this.isOpen(at) ? "groups" : "nodes"].push(at);
      if (this.isOpen(at)) this.partsOf(at).forEach(visit);
    };
    this.partsOf(-1).forEach(visit);
    return found;
  }
}
