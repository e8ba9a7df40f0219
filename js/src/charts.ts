/** The overview's charts, which lie above the timeline and share its axis. */

import {
  BLANK,
  bytesOf,
  cellText,
  followPointer,
  HeatMapKey,
  LabelledPlot,
  marksText,
  paint,
} from "./cells";
import { add, addButton, addCheckbox, addElement, show, whenChanged, write } from "./dom";
import { brief, count } from "./format";
import type { Send } from "./link";
import { ScalarChart } from "./scalars";
import type { BandDescription, ChartDescription, TimelineDescription } from "./schema";
import { reading, STATISTICS } from "./taps";

const INK = [91, 135, 189];
/** In pixels: the height of a labelled row, and the most that an open or a lone section takes. */
const [ROW, TALLEST_OPEN, TALLEST_ALONE] = [13, 480, 180];

/** A run of the heat map's bands, which has a plot of its own. */
interface Section {
  plot: LabelledPlot;
  marks: HTMLElement;
  first: number;
  bands: number;
}

/** A heat map of every tap over time, the selected tap's distribution, and the other scalars. */
export class Charts {
  readonly root: HTMLElement;
  readonly logTime: HTMLInputElement;
  /** The block whose layers each have a row. */
  opened: string | null = null;
  private readonly key: HeatMapKey;
  private readonly map: HTMLElement;
  private readonly distribution: LabelledPlot;
  private readonly scalars: HTMLElement;
  private readonly cursor: HTMLElement;
  private readonly layOut: (parts: unknown) => void;
  private sections: Section[] = [];
  /** The title of the section that is tall enough for each of its rows to be named. */
  private expanded: string | null = null;
  private timeline: TimelineDescription | null = null;
  private chart: ChartDescription | null = null;
  private buffers: DataView[] = [];
  private pointed: [band: number | null, column: number] | null = null;

  /** `changed` is called when another chart is needed. An exported page cannot open a block. */
  constructor(
    parent: HTMLElement,
    private readonly send: Send,
    private readonly changed: () => void,
    private readonly canOpenBlocks: boolean,
  ) {
    this.root = add(parent, "overview");
    const head = add(this.root, "chart-head");
    this.key = new HeatMapKey(head);
    this.logTime = addCheckbox(head, "log-scale time axis");
    this.logTime.title = "Use a logarithmic time axis, which gives the first steps more room";
    this.logTime.addEventListener("change", changed);
    const charts = add(this.root, "charts");
    this.map = add(charts, "heat-map");
    this.distribution = new LabelledPlot(charts, "spread");
    this.listen(this.distribution, () => null);
    this.scalars = add(charts, "scalars");
    this.cursor = add(add(charts, "track"), "now");
    this.showCursor(null);
    // Rebuilding the sections at each update would lose a click, or the focus.
    this.layOut = whenChanged(() => this.addSections());
  }

  showScalars(timeline: TimelineDescription, values: [string, string][]): void {
    this.timeline = timeline;
    if (this.root.hidden) return;
    this.scalars.replaceChildren();
    for (const scalar of timeline.scalars.slice(1)) {
      const row = add(this.scalars, "scalar");
      const label = add(row, "scalar-label");
      addElement(label, "span", "caption", `${scalar.name} `);
      addElement(label, "b", "words", values.find(([name]) => name === scalar.name)?.[1]);
      label.title = scalar.name;
      new ScalarChart(row).show(scalar);
    }
  }

  show(chart: ChartDescription | null, buffers: DataView[]): void {
    [this.chart, this.buffers] = [chart, buffers];
    this.layOut([chart?.sections, chart?.bands, this.expanded, this.map.clientWidth > 0]);
    const [colours, cells, inks] = bytesOf(buffers);
    show(this.distribution.root, chart?.distribution);
    this.describe();
    if (!(chart && colours && cells)) return;
    const { columns, legend, statistic } = chart;
    this.map.dataset.statistic = statistic;
    this.key.show(colours, [reading(statistic, legend[0]), reading(statistic, legend[1])]);
    for (const section of this.sections) {
      const { plot, first, bands } = section;
      paint(
        plot.canvas,
        cells.subarray(first * columns, (first + bands) * columns),
        columns,
        colours,
      );
      plot.hatch(chart.gaps.slice(first, first + bands), columns);
      this.mark(section, chart);
    }
    if (chart.distribution && inks) {
      const [tap, low, high, isLog, gaps] = chart.distribution;
      this.distribution.hatch([gaps], columns);
      paint(this.distribution.canvas, inks, columns, (level) => [...INK, 24 + level * 0.9]);
      this.distribution.label([
        [0.14, brief(high)],
        [0.5, `${tap}: histogram${isLog ? ", log" : ""}`],
        [0.86, brief(low)],
      ]);
    }
  }

  showCursor(share: number | null): void {
    show(this.cursor, share !== null);
    this.cursor.style.left = `${100 * (share ?? 1)}%`;
  }

  private addSections(): void {
    const { sections = [], bands: all = [] } = this.chart ?? {};
    const focused =
      this.map.contains(document.activeElement) && document.activeElement?.textContent;
    this.map.replaceChildren();
    let first = 0;
    this.sections = sections.map(([title, bands]) => {
      const plot = new LabelledPlot(this.map, "depth");
      const section = { plot, marks: add(plot.plot, "pins"), first, bands };
      const own = all.slice(first, first + bands);
      first += bands;
      const isOpen = !title || title === this.expanded;
      const tallest = title ? TALLEST_OPEN : TALLEST_ALONE;
      // Each row has a whole pixel at least, or a spike in it might not be drawn.
      const height = Math.max(isOpen ? Math.min(ROW * bands, tallest) : 0, bands, 18);
      plot.root.style.height = `${height}px`;
      if (isOpen) this.labelRows(plot, own, title);
      if (title) {
        const button = this.addTitle(plot, title, own, isOpen);
        if (button.textContent === focused) button.focus();
      }
      this.listen(plot, (row) => section.first + row, bands);
      return section;
    });
  }

  private addTitle(plot: LabelledPlot, title: string, own: BandDescription[], isOpen: boolean) {
    const button = addButton(plot.labels, "section", "", () => {
      this.expanded = isOpen ? null : title;
      if (this.opened !== null) {
        this.opened = null;
        this.changed();
      }
      this.show(this.chart, this.buffers);
    });
    addElement(addElement(button, "span", "own"), "bdi", "words", title);
    const what = own[0]?.isBlock ? "block" : "layer";
    const size = `${count(own.length)} ${what}${own.length > 1 ? "s" : ""}`;
    if (!isOpen) addElement(button, "span", "caption", size);
    button.title = `${title}: a row for each ${what}, with the first at the top`;
    button.ariaExpanded = String(isOpen);
    return button;
  }

  private labelRows(plot: LabelledPlot, own: BandDescription[], title: string): void {
    const labels = own.map(({ label }) => label);
    // A block keeps the last part of the shared prefix, since a bare number would say too little.
    const cut = own[0]?.isBlock ? sharedPrefix(labels).slice(0, -1).lastIndexOf(".") + 1 : 0;
    const short = labels.map((label) =>
      label === title
        ? "its output"
        : label.slice(label.startsWith(`${title}.`) ? title.length + 1 : cut),
    );
    for (const [at, label] of plot.labelRows(short)) {
      const band = own[at] as BandDescription;
      label.title = band.label;
      if (!(band.isBlock && this.canOpenBlocks)) continue;
      label.classList.add("actiscope-opens");
      label.title = `Show each layer of ${band.label}`;
      label.addEventListener("click", () => {
        this.opened = this.expanded = band.label;
        this.changed();
      });
    }
  }

  private mark({ marks, first, bands }: Section, chart: ChartDescription): void {
    const isOwn = (band: number) => first <= band && band < first + bands;
    marks.replaceChildren();
    for (const band of chart.selected.filter(isOwn)) {
      const { style } = add(marks, "band");
      [style.top, style.height] = [`${(100 * (band - first)) / bands}%`, `${100 / bands}%`];
    }
    for (const [band, column, level] of chart.findings.filter(([band]) => isOwn(band))) {
      const pin = add(marks, "spot");
      pin.dataset.level = level;
      pin.style.top = `${(100 * (band - first + 0.5)) / bands}%`;
      pin.style.left = `${(100 * (column + 0.5)) / chart.columns}%`;
    }
  }

  private listen(plot: LabelledPlot, bandOf: (row: number) => number | null, rows = 1): void {
    const cellAt = (event: MouseEvent): [number | null, number] => {
      const [row, column] = plot.cellAt(event, rows, this.chart?.columns);
      return [bandOf(row), column];
    };
    const point = (cell: typeof this.pointed) => {
      this.pointed = cell;
      this.describe();
    };
    followPointer(plot.plot, cellAt, point, ([band, column]) =>
      this.send({ type: "cell", band, column }),
    );
  }

  private describe(): void {
    const { chart, timeline } = this;
    if (!(chart && timeline)) {
      write(this.key.caption, "This statistic has not been measured for any layer yet.");
    } else if (this.pointed) {
      const [at, column] = this.pointed;
      const parts = [`${timeline.unit} ${count(timeline.times[column] ?? 0)}`];
      const band = chart.bands[at ?? -1];
      if (at !== null && band) {
        const isGap = chart.gaps[at]?.some(([start, stop]) => start <= column && column < stop);
        const cell = bytesOf(this.buffers)[1]?.[at * chart.columns + column] ?? BLANK;
        const extreme = chart.statistic === "attention_entropy" ? "lowest" : "highest";
        const where = `${count(band.taps)} layers ${band.isBlock ? "in" : "from"} ${band.label}`;
        parts.push(isGap ? "not measured" : wordsFor(chart, cell));
        parts.push(band.taps === 1 ? band.first : `the ${extreme} of ${where}`);
      }
      write(this.key.caption, parts.join(" · "));
    } else {
      const hasGaps = chart.gaps.some((each) => each.length);
      const histogramGaps = chart.distribution?.[4].length ? "steps with no histogram, below" : "";
      const marks = marksText(
        bytesOf(this.buffers)[1] ?? new Uint8Array(),
        hasGaps ? "not measured" : histogramGaps,
      );
      const title = `${STATISTICS[chart.statistic]}, by layer and ${timeline.unit}`;
      write(this.key.caption, title + marks);
    }
  }
}

/** Returns the dotted prefix that all these names have, with its last dot. */
export function sharedPrefix(names: string[]): string {
  let prefix = (names[0] ?? "").replace(/[^.]*$/, "");
  while (!names.every((name) => name.startsWith(prefix))) prefix = prefix.replace(/[^.]*\.$/, "");
  return prefix;
}

/** Describes a cell of the heat map, reading its value from the chart's colour scale. */
export function wordsFor(
  { legend: [low, high, isLog], statistic }: ChartDescription,
  cell: number,
): string {
  return cellText(cell, (share) =>
    reading(statistic, isLog ? low * (high / low) ** share : low + share * (high - low)),
  );
}
