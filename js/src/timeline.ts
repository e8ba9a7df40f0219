/** The strip at the bottom of a run's widget: the loss over time, which is also the time slider. */

import { indexAt } from "./cells";
import { add, addButton, addElement, addIconButton, addShape, show, throttled, write } from "./dom";
import { levelOf } from "./findings";
import { count, numberText } from "./format";
import type { Send } from "./link";
import type { Frame } from "./protocol";
import { passAt, ScalarChart, shareOf, timeLabels } from "./scalars";
import type { ListedFinding, TimelineDescription } from "./schema";
import { isOver } from "./toolbar";

const TICK_SPACING = 110;
const DRAG_MS = 40;
/** A drag that ends within this many pixels of the right end goes back to the latest pass. */
const END = 4;
const KEYS: Record<string, string> = {
  ArrowLeft: ",",
  ArrowDown: ",",
  ArrowRight: ".",
  ArrowUp: ".",
};

/** The loss, with the findings and the time cursor on it. Dragging along it goes back in time. */
export class Timeline {
  readonly root: HTMLElement;
  /** Where the buttons that open the drawer above it go. */
  readonly buttons: HTMLElement;
  private readonly name: HTMLElement;
  private readonly value: HTMLElement;
  private readonly when: HTMLElement;
  private readonly later: HTMLElement;
  private readonly live: HTMLElement;
  private readonly chart: ScalarChart;
  private readonly pictures: SVGElement;
  private readonly marks: HTMLElement;
  private readonly ticks: HTMLElement;
  private readonly cursor: HTMLElement;
  private readonly pointer: HTMLElement;
  private axis: TimelineDescription | null = null;
  private findings: ListedFinding[] = [];
  /** The pass and the step on screen, and whether the user has chosen to stay there. */
  private shown: number | null = null;
  private time: number | undefined;
  private isHeld = false;
  private labelledWidth = 0;
  private readonly throttle = throttled(DRAG_MS);

  /** `moved` is told where the cursor is, as a fraction of the axis, or null if at the latest pass. */
  constructor(
    parent: HTMLElement,
    private readonly send: Send,
    private readonly moved: (share: number | null) => void,
  ) {
    this.root = add(parent, "timeline");
    const head = add(this.root, "timeline-head");
    const reading = add(head, "timeline-reading");
    this.name = addElement(reading, "span", "caption");
    this.value = addElement(reading, "b", "scalar-value");
    this.when = addElement(reading, "span", "scalar-step");
    const steps = add(head, "time-buttons");
    addIconButton(steps, "earlier", "Earlier", () => send({ type: "key", key: "," }));
    this.later = addIconButton(steps, "later", "Later", () => send({ type: "key", key: "." }));
    this.live = addButton(steps, "live", "Live", () => send({ type: "rewind", to: null }));
    this.live.hidden = true;
    this.buttons = add(head, "drawer-buttons");

    this.chart = new ScalarChart(this.root);
    const { plot } = this.chart;
    Object.assign(plot, { role: "slider", tabIndex: 0, ariaLabel: "Time", ariaValueNow: "0" });
    const rug = addShape(plot, "svg", { class: "actiscope-pictures", preserveAspectRatio: "none" });
    rug.ariaHidden = "true";
    this.pictures = addShape(rug, "path", {});
    this.cursor = add(plot, "now");
    this.pointer = add(plot, "time-tip");
    this.pointer.hidden = true;
    this.marks = add(this.root, "flags");
    this.ticks = add(this.root, "ticks");
    this.listen(plot);
  }

  /** Whether the picture is from an earlier step than the run's last. */
  get isBehind(): boolean {
    return (this.time ?? Infinity) < (this.axis?.end ?? 0);
  }

  showAxis(axis: TimelineDescription): void {
    this.axis = axis;
    this.chart.show(axis.scalars[0]);
    this.pictures.parentElement?.setAttribute("viewBox", `0 0 ${axis.times.length} 1`);
    this.pictures.setAttribute("d", axis.pictures.map((at) => `M${at + 0.5} 0v1`).join(""));
    this.labelTimes(axis);
    this.placeMarks();
    this.placeCursor();
  }

  tick(): void {
    if (this.axis && this.ticks.clientWidth !== this.labelledWidth) this.labelTimes(this.axis);
  }

  showValue([name, value]: [string, string] = ["", ""]): void {
    write(this.name, `${name || this.axis?.scalars[0]?.name || "No loss seen"} `);
    // The step, as in "0.25 (step 1,198)", is set smaller so that it fits beside the number.
    const [number = "", when = ""] = value.split(/(?= \()/);
    write(this.value, number);
    write(this.when, when);
  }

  showFindings(list: ListedFinding[]): void {
    this.findings = list.filter((each) => !each.isRoutine).reverse();
    this.marks.replaceChildren();
    for (const finding of this.findings) {
      const { kind, tap, pass, title, since } = finding;
      const go = () => this.send({ type: "finding", kind, tap, pass });
      const flag = addIconButton(this.marks, "flag", `${title}, since ${since}`, go);
      Object.assign(flag, { tabIndex: -1 }).dataset.level = levelOf(finding);
    }
    this.placeMarks();
  }

  showFrame({ update, heading }: Frame): void {
    const { rewound, run, frozen } = update;
    show(this.live, rewound);
    write(this.live, isOver(run) ? "Latest" : "Live");
    this.later.toggleAttribute("disabled", !rewound);
    this.shown = heading?.when?.pass ?? rewound?.[0] ?? null;
    this.time = heading?.when?.step ?? heading?.when?.pass;
    this.isHeld = Boolean(rewound) || frozen;
    const text = rewound?.[1] ?? "latest";
    if (this.chart.plot.ariaValueText !== text) this.chart.plot.ariaValueText = text;
    this.placeCursor();
  }

  private placeCursor(): void {
    const { axis, shown } = this;
    const isEarlier = axis && shown !== null && (this.isHeld || shown < axis.last);
    const share = isEarlier ? shareOf(axis, shown) : null;
    const left = `${100 * (share ?? 1)}%`;
    if (this.cursor.style.left === left) return;
    this.cursor.style.left = left;
    this.chart.plot.ariaValueNow = String(Math.round(100 * (share ?? 1)));
    this.moved(share);
  }

  private placeMarks(): void {
    const { axis } = this;
    for (const [at, { firstPass }] of this.findings.entries()) {
      const flag = this.marks.children[at] as HTMLElement;
      show(flag, axis && axis.first <= firstPass);
      if (axis) flag.style.left = `${100 * shareOf(axis, firstPass)}%`;
    }
  }

  private labelTimes(axis: TimelineDescription): void {
    const { first, last, times, end, unit } = axis;
    this.labelledWidth = this.ticks.clientWidth;
    const gaps = Math.max(Math.floor(this.labelledWidth / TICK_SPACING), 1);
    // In a short run each column is one pass, and is labelled at its middle.
    const middle = last - first < times.length ? 0.5 : 0;
    const labels = new Map<number, number>();
    for (const [time, column] of timeLabels(axis, gaps))
      if (column < 0.85 * times.length) labels.set(time, (column + middle) / times.length);
    this.ticks.replaceChildren();
    for (const [time, share] of labels.set(end, 1)) {
      const { style } = add(this.ticks, "tick", `${share === 1 ? `${unit} ` : ""}${count(time)}`);
      style.left = `${100 * share}%`;
      style.transform = `translateX(${share === 1 ? -100 : share === 0 ? 0 : -50}%)`;
    }
  }

  private listen(plot: HTMLElement): void {
    const follow = (event: PointerEvent) => {
      const { left, width } = plot.getBoundingClientRect();
      const share = Math.min(Math.max((event.clientX - left) / width, 0), 1);
      this.point(share);
      if (!this.axis || !plot.hasPointerCapture(event.pointerId)) return;
      const to = share * width > width - END ? null : passAt(this.axis, share);
      this.throttle(() =>
        this.send({ type: "rewind", to, picture: event.shiftKey ? null : "nearest" }),
      );
    };
    plot.addEventListener("pointerdown", (event) => {
      if (event.button === 0) plot.setPointerCapture(event.pointerId);
      follow(event);
    });
    plot.addEventListener("pointermove", follow);
    plot.addEventListener("pointerleave", () => show(this.pointer, false));
    plot.addEventListener("keydown", (event) => {
      const key = KEYS[event.key];
      if (key) this.send({ type: "key", key });
      else if (event.key === "Home") this.send({ type: "rewind", to: 0 });
      else if (event.key === "End") this.send({ type: "rewind", to: null });
      else return;
      event.preventDefault();
    });
  }

  private point(share: number): void {
    const { axis, pointer } = this;
    show(pointer, axis);
    if (!axis) return;
    const column = indexAt(share, axis.times.length);
    const [scalar] = axis.scalars;
    const value = scalar?.broken.includes(column) ? "NaN or Inf" : scalar?.highs[column];
    const words = [
      `${axis.unit} ${count(axis.times[column] ?? 0)}`,
      value != null && `${scalar?.name} ${typeof value === "number" ? numberText(value) : value}`,
      axis.pictures.length > 0 && "drag to rewind; a tick marks a saved picture",
    ];
    write(pointer, words.filter(Boolean).join(" · "));
    pointer.style.left = `${100 * share}%`;
    pointer.style.translate = `${-100 * share}% 0`;
  }
}
