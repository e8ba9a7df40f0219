/** The line chart of a scalar, such as the loss, and the time axis that all the charts share. */

import { add, addShape, write } from "./dom";
import { rangeEnds } from "./format";
import type { ScalarEnvelope, TimelineDescription } from "./schema";

type Axis = Pick<TimelineDescription, "first" | "last" | "isLog">;

/** Returns where a pass lies, as a fraction of the axis. It follows TimeAxis in run/charts.py. */
export function shareOf({ first, last, isLog }: Axis, pass: number): number {
  const [at, length] = [Math.min(Math.max(pass, first), last) - first + 0.5, last - first + 1];
  return isLog ? Math.log1p(at) / Math.log1p(length) : at / length;
}

/** Returns the pass that lies at a fraction of the axis. */
export function passAt({ first, last, isLog }: Axis, share: number): number {
  const length = last - first + 1;
  const at = isLog ? Math.expm1(share * Math.log1p(length)) : share * length;
  return Math.min(Math.max(first + Math.floor(at), first), last);
}

/**
 * Returns about `gaps` times at which to label an axis, each with its column.
 *
 * They are round numbers if the steps rise steadily. On a log axis, or if the steps restart or
 * jump, they are the steps of evenly spaced columns.
 */
export function timeLabels(
  { times, end, isLog }: Pick<TimelineDescription, "times" | "end" | "isLog">,
  gaps: number,
): [time: number, column: number][] {
  const [first = end] = times;
  const mostRise = (4 * (end - first)) / times.length + 1;
  const rises = times.map((time, at) => (times[at + 1] ?? end) - time);
  const labels = new Map<number, number>();
  if (!isLog && rises.every((rise) => rise >= 0 && rise <= mostRise)) {
    const least = Math.max((end - first) / gaps, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = power * ([1, 2, 5].find((each) => each * power >= least) ?? 10);
    for (let time = gap * Math.ceil(first / gap); time < end; time += gap) {
      const next = [...times, end].findIndex((each) => each >= time);
      labels.set(time, times[next] === time ? next : next - 1);
    }
  } else {
    for (let tick = 0; tick < gaps; tick++) {
      const column = Math.round((tick * times.length) / gaps);
      const time = times[column] ?? end;
      if (!labels.has(time) && time !== end) labels.set(time, column);
    }
  }
  return [...labels];
}

/** A scalar's line, with the ends of its range written to the left of it. */
export class ScalarChart {
  readonly plot: HTMLElement;
  private readonly ends: HTMLElement[];
  private readonly svg: SVGElement;
  private readonly broken: SVGElement;
  private readonly line: SVGElement;

  constructor(parent: HTMLElement) {
    const range = add(parent, "range");
    this.ends = ["high", "scale", "low"].map((name) => add(range, `range-${name}`));
    this.plot = add(parent, "plot");
    this.svg = addShape(this.plot, "svg", { preserveAspectRatio: "none" });
    this.svg.ariaHidden = "true";
    this.broken = addShape(this.svg, "path", { class: "actiscope-broken-steps" });
    this.line = addShape(this.svg, "path", {});
  }

  show(scalar: ScalarEnvelope | undefined): void {
    const { lows = [], highs = [], broken = [] } = scalar ?? {};
    const known = [...lows, ...highs].filter((each) => each !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const isLog = low > 0 && high > 100 * low;
    const scaled = isLog ? Math.log : (value: number) => value;
    const y = (value: number) =>
      1 - (high > low ? (scaled(value) - scaled(low)) / (scaled(high) - scaled(low)) : 0.5);
    const points = lows.flatMap((least, at) => {
      const most = highs[at];
      return least === null || most == null
        ? []
        : [most, least].map((each) => `${at + 0.5} ${y(each).toFixed(3)}`);
    });
    this.svg.setAttribute("viewBox", `0 0 ${lows.length || 1} 1`);
    this.broken.setAttribute("d", broken.map((at) => `M${at} 0h1v1h-1z`).join(""));
    this.line.setAttribute("d", points.length ? `M${points.join("L")}` : "");
    this.line.setAttribute("class", points.length === 2 ? "actiscope-lone-point" : "");
    const [bottom, top] = high > low ? rangeEnds(low, high) : ["", ""];
    const middle = high === low ? "constant" : isLog ? "log" : "";
    for (const [at, text] of [top, middle, bottom].entries()) write(this.ends[at] as Element, text);
  }
}
