/** On one time axis: every tap by depth, the selected tap's distribution, and logged scalars. */

import { add, addElement, addShape, write } from "./dom";
import { brief, count } from "./format";
import type { Chart, Request, Scalar } from "./protocol";
import { FIGURES, reading } from "./taps";

/** As in viewer/overview.py. */
const [BLANK, BROKEN, ZERO, FIRST_LEVEL] = [0, 1, 2, 3];
const LEVELS = 256 - FIRST_LEVEL;
const [MAGENTA, BLACK, INK] = [
  [255, 0, 255, 255],
  [0, 0, 0, 255],
  [91, 135, 189],
];
const LABEL_HEIGHT = 12;
const TICKS = 5;

export class Charts {
  private readonly root: HTMLElement;
  private readonly caption: HTMLElement;
  private readonly ramp: HTMLCanvasElement;
  private readonly ends: HTMLElement[];
  private readonly depth: Strip;
  private readonly spread: Strip;
  private readonly marks: HTMLElement;
  private readonly scalars: HTMLElement;
  private readonly ticks: HTMLElement;
  private readonly cursor: HTMLElement;
  private chart: Chart | null = null;
  private cells: Uint8Array = new Uint8Array();
  private pointed: [band: number | null, column: number] | null = null;

  constructor(
    parent: HTMLElement,
    private readonly send: (request: Request) => void,
  ) {
    this.root = add(parent, "charts");
    const top = add(this.root, "chart-head");
    this.caption = add(top, "readout");
    const low = add(top, "caption");
    this.ramp = addElement(top, "canvas", "ramp");
    this.ends = [low, add(top, "caption")];
    this.depth = new Strip(this.root, "depth");
    this.marks = add(this.depth.plot, "pins");
    this.spread = new Strip(this.root, "spread");
    this.scalars = add(this.root, "scalars");
    this.ticks = add(this.root, "ticks");
    this.cursor = add(add(this.root, "track"), "now");
    this.listen(this.depth.plot, true);
    this.listen(this.spread.plot, false);
    this.listen(this.scalars, false);
    this.root.hidden = true;
  }

  show(chart: Chart | null, buffers: DataView[]): void {
    this.chart = chart;
    this.root.hidden = !chart;
    if (!chart) return;
    const [colours, cells, inks] = buffers.map(
      (each) => new Uint8Array(each.buffer, each.byteOffset, each.byteLength),
    );
    if (!(colours && cells)) return;
    this.cells = cells;
    const colourOf = (level: number) => colours.subarray(4 * level, 4 * level + 4);
    paint(this.depth.canvas, cells, chart.columns, colourOf);
    paint(
      this.ramp,
      Uint8Array.from({ length: LEVELS }, (_, at) => at + FIRST_LEVEL),
      LEVELS,
      colourOf,
    );
    for (const [side, end] of this.ends.entries())
      write(end, reading(chart.figure, chart.legend[side] as number));
    this.labelBands(chart);
    for (const strip of [this.depth, this.spread]) strip.hatch(chart);

    this.spread.root.hidden = !chart.spread;
    if (chart.spread && inks) {
      const [tap, low, high, isLog] = chart.spread;
      paint(this.spread.canvas, inks, chart.columns, (level) => [...INK, 24 + level * 0.9]);
      this.spread.label([
        [0.1, brief(high)],
        [0.5, isLog ? `${tap}, log` : tap],
        [0.9, brief(low)],
      ]);
    }
    this.scalars.replaceChildren();
    for (const scalar of chart.scalars) this.addScalar(scalar);
    this.labelTimes(chart);
    this.describe();
  }

  showCursor(column: number | null): void {
    this.cursor.hidden = column === null;
    this.cursor.style.left = `${(100 * ((column ?? 0) + 0.5)) / (this.chart?.columns ?? 1)}%`;
  }

  private listen(area: HTMLElement, hasBands: boolean): void {
    const cellAt = (event: MouseEvent): [number | null, number] => {
      const box = this.depth.plot.getBoundingClientRect();
      const among = (share: number, all = 1) =>
        Math.min(Math.max(Math.floor(share * all), 0), all - 1);
      const band = among((event.clientY - box.top) / box.height, this.chart?.bands.length);
      return [
        hasBands ? band : null,
        among((event.clientX - box.left) / box.width, this.chart?.columns),
      ];
    };
    area.addEventListener("pointermove", (event) => {
      this.pointed = cellAt(event);
      this.describe();
    });
    area.addEventListener("pointerleave", () => {
      this.pointed = null;
      this.describe();
    });
    area.addEventListener("pointerdown", (event) => {
      const [band, column] = cellAt(event);
      if (event.button === 0) this.send({ type: "cell", band, column });
    });
  }

  private describe(): void {
    const { chart } = this;
    if (!chart) return;
    if (!this.pointed) {
      write(this.caption, `${FIGURES[chart.figure]} by depth and ${chart.unit}`);
      return;
    }
    const [band, column] = this.pointed;
    const parts = [`${chart.unit} ${count(chart.times[column] ?? 0)}`];
    const [first, last, taps] = chart.bands[band ?? -1] ?? [];
    if (band !== null && first !== undefined) {
      const isGap = chart.gaps.some(([start, stop]) => start <= column && column < stop);
      const cell = this.cells[band * chart.columns + column] ?? BLANK;
      parts.push(isGap ? "not surveyed" : wordsFor(chart, cell));
      parts.push(taps === 1 ? first : `the most of ${first} to ${last}`);
    } else {
      for (const { name, highs } of chart.scalars)
        if (highs[column] != null) parts.push(`${name} ${brief(highs[column])}`);
    }
    write(this.caption, parts.join(" · "));
  }

  private labelBands({ bands, band, findings, columns }: Chart): void {
    const every = Math.ceil((bands.length * LABEL_HEIGHT) / (this.depth.plot.clientHeight || 1));
    const middle = (at: number) => (at + 0.5) / bands.length;
    const labels = bands.map(([first], at): [number, string] => [middle(at), first]);
    this.depth.label(labels.filter((_, at) => at % every === Math.floor(every / 2)));
    this.marks.replaceChildren();
    if (band !== null) {
      const { style } = add(this.marks, "band");
      [style.top, style.height] = [`${(100 * band) / bands.length}%`, `${100 / bands.length}%`];
    }
    for (const [at, column, level] of findings) {
      const pin = add(this.marks, "spot");
      pin.dataset.level = level;
      pin.style.top = `${100 * middle(at)}%`;
      pin.style.left = `${(100 * (column + 0.5)) / columns}%`;
    }
  }

  private labelTimes({ times, columns, unit }: Chart): void {
    this.ticks.replaceChildren();
    add(this.ticks, "unit", unit);
    const chosen = new Set(
      Array.from({ length: TICKS }, (_, at) => Math.round((at * (columns - 1)) / (TICKS - 1))),
    );
    for (const column of chosen) {
      const share = (column + 0.5) / columns;
      const { style } = add(this.ticks, "tick", count(times[column] ?? 0));
      style.left = `${100 * share}%`;
      style.transform = `translateX(${share > 0.9 ? -100 : share < 0.1 ? 0 : -50}%)`;
    }
  }

  private addScalar({ name, latest, lows, highs, broken }: Scalar): void {
    const known = [...lows, ...highs].filter((each) => each !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const isLog = low > 0 && high > 100 * low;
    const scaled = isLog ? Math.log : (value: number) => value;
    const y = (value: number) =>
      1 - (high > low ? (scaled(value) - scaled(low)) / (scaled(high) - scaled(low)) : 0.5);
    const strip = new Strip(this.scalars, "scalar");
    strip.canvas.remove();
    const range = known.length ? `${brief(low)} to ${brief(high)}${isLog ? ", log" : ""}` : "";
    strip.label([
      [0.3, name],
      [0.7, latest],
    ]);
    const points = lows.flatMap((least, at) => {
      const most = highs[at];
      return least === null || most == null
        ? []
        : [`${at + 0.5} ${y(most)}`, `${at + 0.5} ${y(least)}`];
    });
    const svg = addShape(strip.plot, "svg", {
      viewBox: `0 0 ${lows.length} 1`,
      preserveAspectRatio: "none",
    });
    addShape(svg, "path", {
      d: broken.map((at) => `M${at} 0h1v1h-1z`).join(""),
      class: "actiscope-gap",
    });
    if (points.length) addShape(svg, "path", { d: `M${points.join("L")}` });
    add(strip.plot, "range", range);
  }
}

/** A plot, with labels to its left. */
class Strip {
  readonly root: HTMLElement;
  readonly plot: HTMLElement;
  readonly canvas: HTMLCanvasElement;
  private readonly labels: HTMLElement;
  private readonly gaps: HTMLElement;

  constructor(parent: HTMLElement, name: string) {
    this.root = add(parent, name);
    this.labels = add(this.root, "side");
    this.plot = add(this.root, "plot");
    this.canvas = addElement(this.plot, "canvas", "cells");
    this.gaps = add(this.plot, "gaps");
  }

  hatch({ gaps, columns }: Chart): void {
    this.gaps.replaceChildren();
    for (const [start, stop] of gaps) {
      const { style } = add(this.gaps, "hatch");
      style.left = `${(100 * start) / columns}%`;
      style.width = `${(100 * (stop - start)) / columns}%`;
    }
  }

  label(labels: [share: number, text: string][]): void {
    this.labels.replaceChildren();
    for (const [share, text] of labels) {
      const label = add(this.labels, "side-label");
      addElement(label, "bdi", "words", text);
      label.style.top = `${100 * share}%`;
      label.title = text;
    }
  }
}

function paint(
  canvas: HTMLCanvasElement,
  cells: Uint8Array,
  columns: number,
  colourOf: (level: number) => ArrayLike<number>,
): void {
  const image = new ImageData(columns, cells.length / columns);
  for (const [at, cell] of cells.entries()) {
    if (cell === BLANK) continue;
    image.data.set(
      cell === BROKEN ? MAGENTA : cell === ZERO ? BLACK : colourOf(cell - FIRST_LEVEL),
      4 * at,
    );
  }
  [canvas.width, canvas.height] = [image.width, image.height];
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

function wordsFor({ legend: [low, high, isLog], figure }: Chart, cell: number): string {
  if (cell < FIRST_LEVEL) return ["not known", "not finite", "exactly 0"][cell] ?? "";
  const share = (cell - FIRST_LEVEL) / (LEVELS - 1);
  return `≈ ${reading(figure, isLog ? low * (high / low) ** share : low + share * (high - low))}`;
}
