/** The rank map, which compares the ranks of a distributed job layer by layer. */

import {
  BLANK,
  cellText,
  followPointer,
  HeatMapKey,
  LabelledPlot,
  marksText,
  paint,
} from "./cells";
import { add, addButton, addElement, press, write } from "./dom";
import { brief, count } from "./format";
import type { Send } from "./link";
import type { RankMapDescription } from "./schema";
import { STATISTICS } from "./taps";

const MOST_TICKS = 16;

/** A heat map of layers by ranks that shows outliers. A click selects that rank and layer. */
export class RankMapPanel {
  private readonly button: HTMLElement;
  private readonly root: HTMLElement;
  private readonly choice: HTMLSelectElement;
  private readonly key: HeatMapKey;
  private readonly strip: LabelledPlot;
  private readonly marks: HTMLElement;
  private readonly ticks: HTMLElement;
  private map: RankMapDescription | null = null;
  private cells: Uint8Array = new Uint8Array();
  private pointed: [band: number, column: number] | null = null;

  constructor(bar: HTMLElement, parent: HTMLElement, send: Send, changed: () => void) {
    this.button = addButton(bar, "open-ranks", "Ranks", () => {
      this.open(this.root.hidden !== false);
      changed();
    });
    this.root = add(parent, "ranks");
    const head = add(this.root, "chart-head");
    this.choice = addElement(head, "select", "choose");
    this.choice.ariaLabel = "Statistic of the ranks";
    for (const name of ["std", "abs_max", "grad_rms"])
      this.choice.add(new Option(STATISTICS[name], name));
    this.choice.addEventListener("change", changed);
    this.key = new HeatMapKey(head);
    this.strip = new LabelledPlot(this.root, "depth");
    this.marks = add(this.strip.plot, "pins");
    this.ticks = add(this.root, "ticks");
    const { plot } = this.strip;
    const cellAt = (event: MouseEvent) =>
      this.strip.cellAt(event, this.map?.bands.length, this.map?.columns.length);
    followPointer(
      plot,
      cellAt,
      (cell) => this.point(cell),
      ([band, column]) => send({ type: "rank cell", band, column }),
    );
    this.offer(false);
    this.point(null);
  }

  /** The chosen statistic, or null while the panel is closed. */
  get statistic(): string | null {
    return this.root.hidden ? null : this.choice.value;
  }

  offer(isJob: boolean): void {
    this.button.hidden = !isJob;
    if (!isJob) this.open(false);
  }

  show(map: RankMapDescription | null, buffers: Uint8Array[]): void {
    const [colours, cells] = buffers;
    this.map = map;
    this.strip.root.style.visibility = this.ticks.style.visibility = map ? "" : "hidden";
    if (map && colours && cells) {
      this.cells = cells;
      paint(this.strip.canvas, cells, map.columns.length, colours);
      this.key.show(colours, [times(-map.span), times(map.span)]);
      this.strip.labelRows(map.bands.map(([first]) => first));
      this.labelRanks(map);
    }
    this.point(this.pointed);
  }

  private open(isOpen: boolean): void {
    this.root.hidden = !isOpen;
    press(this.button, isOpen);
  }

  private labelRanks({ columns, rank, first }: RankMapDescription): void {
    this.ticks.replaceChildren();
    this.marks.replaceChildren();
    add(this.ticks, "unit", "rank");
    const every = 2 ** Math.ceil(Math.log2(Math.max(columns.length / MOST_TICKS, 1)));
    for (const [at, [low, high]] of columns.entries()) {
      const [left, width] = [(100 * at) / columns.length, 100 / columns.length];
      const isFirst = first.some((each) => low <= each && each <= high);
      if (at % every === 0) {
        const { style } = add(this.ticks, "tick", count(low));
        [style.left, style.transform] = [`${left + width / 2}%`, "translateX(-50%)"];
      }
      if (low <= rank && rank <= high) {
        const { style } = add(this.marks, "own-rank");
        [style.left, style.width] = [`${left}%`, `${width}%`];
      }
      if (isFirst && first.length < columns.length) {
        const flag = add(this.marks, "first-rank", columns.length > MOST_TICKS ? "" : "first");
        flag.style.left = `${left + width / 2}%`;
      }
    }
  }

  private point(at: [number, number] | null): void {
    this.pointed = at;
    write(
      this.key.caption,
      this.map ? this.words(this.map) : "Waiting for statistics from the ranks…",
    );
  }

  private words({
    bands,
    columns,
    span,
    step,
    unit,
    furthest,
    compared,
  }: RankMapDescription): string {
    const when = `${unit} ${count(step)}`;
    const [band, column] = this.pointed ?? [-1, -1];
    const [taps, ranks] = [bands[band], columns[column]];
    if (!(taps && ranks)) {
      const [rank, tap, doublings] = furthest ?? [];
      const most = furthest ? ` · furthest: rank ${rank} at ${tap}, ${times(doublings ?? 0)}` : "";
      const key = marksText(this.cells, this.cells.includes(BLANK) ? "not known" : "");
      const [some, all] = compared.map(count);
      const median = some === all ? "ranks' median" : `median of ${some} of ${all} ranks`;
      return `relative to the ${median}, at ${when}${most}${key}`;
    }
    const cell = this.cells[band * columns.length + column] ?? 0;
    const value = cellText(cell, (share) => times((2 * share - 1) * span));
    const range = ([first, last]: [unknown, unknown]) =>
      first === last ? `${first}` : `${first} to ${last}`;
    return [`rank ${range(ranks)}`, range(taps), value, when].join(" · ");
  }
}

/** Formats a ratio, given as its log2, as "×4" or "÷4". */
export function times(doublings: number): string {
  const size = 2 ** Math.abs(doublings);
  return `${doublings < 0 ? "÷" : "×"}${size < 1.1 ? size.toFixed(2) : brief(size)}`;
}
