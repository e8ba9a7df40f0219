/** The report's chart of tensor statistics by depth in the model. */

import { add, addShape, addText, write } from "../dom";
import { brief, numberText, percent, share } from "../format";
import type { ReportTensor } from "../schema";
import { isBroken, type Open, statisticOf } from "./detail";

export type Numbered = [number: number, tensor: ReportTensor];
type Reader = (tensor: ReportTensor) => number | null;
/** One column of one row. `many` tensors share it, and `first` is the one that is shown. */
type Cell = { first: Numbered; value: number | null; low: number; many: number };

const [LEFT, RIGHT, PLOT, GAP, ROW, NARROWEST] = [62, 104, 110, 10, 15, 3];
const HINT =
  "Tensors are in the model's order. Every row except zeros has a log scale, and NaN and Inf are magenta. Click a row's name to plot it.";

const sizeOf = (value: number | null) => (value === null ? null : Math.abs(value));
const ROWS: Record<string, Reader> = {
  std: (tensor) => statisticOf(tensor, "std"),
  "|mean|": (tensor) => sizeOf(statisticOf(tensor, "mean")),
  "abs-mean": (tensor) => statisticOf(tensor, "abs-mean"),
  "abs-max": (tensor) => {
    const [low, high] = [statisticOf(tensor, "min"), statisticOf(tensor, "max")];
    return low === null || high === null ? null : Math.max(-low, high);
  },
  "L2 norm": (tensor) => statisticOf(tensor, "L2 norm"),
  zeros: (tensor) => statisticOf(tensor, "zeros"),
};

/** A chart of the tensors in model order: one statistic as points, and all as a heat map. */
export class DepthProfile {
  private readonly chart: HTMLElement;
  private readonly readout: HTMLElement;
  private tensors: Numbered[] = [];
  private plotted = "std";

  constructor(
    parent: HTMLElement,
    private readonly open: Open,
  ) {
    this.chart = add(parent, "profile");
    this.readout = add(parent, "readout", HINT);
    this.chart.addEventListener("pointerleave", () => write(this.readout, HINT));
    new ResizeObserver(() => this.draw()).observe(this.readout);
  }

  show(tensors: Numbered[]): void {
    this.tensors = tensors;
    this.draw();
  }

  private draw(): void {
    const width = this.readout.clientWidth - LEFT - RIGHT;
    if (width < NARROWEST) return;
    const columns = Math.min(this.tensors.length, Math.floor(width / NARROWEST));
    const height = PLOT + GAP + ROW * Object.keys(ROWS).length;
    this.chart.replaceChildren();
    const svg = addShape(this.chart, "svg", {
      width: `${LEFT + width + RIGHT}`,
      height: `${height}`,
    });
    for (const [line, [name, read]] of Object.entries(ROWS).entries()) {
      const cells = cellsOf(this.tensors, columns, read);
      const scale = scaleOf(name, cells);
      const top = PLOT + GAP + ROW * line;
      const label = addText(svg, "row-name", name, LEFT - 6, top + 11);
      label.ariaCurrent = String(name === this.plotted);
      label.addEventListener("click", () => {
        this.plotted = name;
        this.draw();
      });
      addText(svg, "wire-names", scale.ends.join(" to "), LEFT + width + 6, top + 11);
      if (name === this.plotted) addFrame(svg, name, scale, width);
      for (const [column, cell] of cells.entries()) {
        const [x, across] = [LEFT + (width * column) / columns, width / columns];
        const group = this.addCell(svg, name, cell);
        const heat = addShape(group, "rect", box("heat", x, top, across, ROW - 1));
        heat.style.setProperty("--heat", `${100 * scale.place(cell.value ?? 0)}%`);
        if (name === this.plotted) addPoint(group, cell, scale, x, across);
      }
    }
  }

  private addCell(svg: SVGElement, name: string, { first, value, many }: Cell): SVGElement {
    const [number, tensor] = first;
    const state = isBroken(tensor) ? "broken" : value ? "" : "zero";
    const group = addShape(svg, "g", { "data-state": state, "data-statistic": name });
    const reading = value !== null && name === "zeros" ? percent(value) : numberText(value);
    const among = many > 1 ? `, the highest of ${many} neighbours` : "";
    const text = `${tensor.name}: ${isBroken(tensor) ? "NaN or Inf" : `${name} ${reading}${among}`}`;
    group.addEventListener("pointerenter", () => write(this.readout, text));
    group.addEventListener("click", () => this.open(number));
    return group;
  }
}

/**
 * Divides the tensors among columns. Each shows a non-finite tensor if any, or else the highest.
 */
export function cellsOf(tensors: Numbered[], columns: number, read: Reader): Cell[] {
  const rank = ([, tensor]: Numbered) => (isBroken(tensor) ? Infinity : (read(tensor) ?? -1));
  const edge = (column: number) => Math.floor((column * tensors.length) / columns);
  return Array.from({ length: columns }, (_, column) => {
    const sharing = tensors.slice(edge(column), edge(column + 1));
    const first = sharing.reduce((most, each) => (rank(each) > rank(most) ? each : most));
    const low = sharing.reduce((low, [, each]) => Math.min(low, read(each) || low), Infinity);
    return { first, value: read(first[1]), low, many: sharing.length };
  });
}

interface Scale {
  ends: [string, string];
  place(value: number): number;
}

/**
 * Returns a row's scale. A log scale spans at least tenfold, so that similar values look similar.
 */
export function scaleOf(name: string, cells: Cell[]): Scale {
  if (name === "zeros") return { ends: [share(0), share(1)], place: (value) => value };
  const highest = Math.max(...cells.map(({ value }) => value ?? 0)) || 1;
  const lowest = Math.min(highest, ...cells.map(({ low }) => low));
  const spare = Math.sqrt(Math.max((10 * lowest) / highest, 1));
  const [low, high] = [lowest / spare, highest * spare];
  const place = (value: number) =>
    Math.max((Math.log(value) - Math.log(low)) / (Math.log(high) - Math.log(low)), 0);
  return { ends: [brief(low), brief(high)], place };
}

function box(name: string, x: number, y: number, width: number, height: number) {
  return {
    class: `actiscope-${name}`,
    x: `${x}`,
    y: `${y}`,
    width: `${width}`,
    height: `${height}`,
  };
}

function addFrame(svg: SVGElement, name: string, { ends }: Scale, width: number): void {
  addShape(svg, "rect", box("plot-frame", LEFT, 0, width, PLOT));
  addText(svg, "axis-name", name, LEFT - 6, PLOT / 2 + 4);
  addText(svg, "wire-names", ends[1], LEFT + width + 6, 9);
  addText(svg, "wire-names", ends[0], LEFT + width + 6, PLOT - 2);
}

/** Draws a column's point, or for several tensors a line from the lowest to the highest. */
function addPoint(group: SVGElement, cell: Cell, { place }: Scale, x: number, across: number) {
  const y = (value: number) => 5 + (PLOT - 10) * (1 - place(value));
  addShape(group, "rect", box("lane", x, 0, across, PLOT));
  if (cell.value === null) return;
  addShape(group, "path", {
    class: "actiscope-point",
    d: `M${x + across / 2} ${y(cell.value)}V${y(Math.min(cell.low, cell.value))}`,
    "stroke-width": `${Math.min(across + 1, 6)}`,
  });
}
