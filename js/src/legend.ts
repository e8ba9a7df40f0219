/** The legend that relates the picture's colours to values. */

import { add, addButton, addShape, whenChanged, write } from "./dom";
import { count, numberText } from "./format";
import type { Send } from "./link";
import type { Legend } from "./schema";

const KEY_STEP = 0.05;
const KEYS: Record<string, number> = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
/** The smallest fraction of the bar that is left between the handles. */
const NARROWEST = 0.01;

/** A colour bar under a histogram of the values, with a handle at each end to set the limits. */
export class ColourBar {
  private readonly root: HTMLElement;
  private readonly chart: SVGElement;
  private readonly bars: SVGElement;
  private readonly handles: HTMLElement[];
  private readonly low: HTMLElement;
  private readonly basis: HTMLElement;
  private readonly high: HTMLElement;
  private readonly lock: HTMLElement;
  private readonly showGradient: (stops: string[]) => void;
  private legend: Legend | undefined;
  /** The legend as it was when a drag began. The axis stays fixed while the picture updates. */
  private dragged: Legend | undefined;

  constructor(
    parent: HTMLElement,
    private readonly send: Send,
  ) {
    this.root = add(parent, "legend");
    const axis = add(this.root, "axis-box");
    axis.title =
      "A histogram of the values, above their colours. Bar heights are the square roots of the " +
      "counts. Values beyond the colour limits are counted in the first or the last bar.";
    this.chart = addShape(axis, "svg", { preserveAspectRatio: "none" });
    this.bars = addShape(this.chart, "path", {});
    const bar = add(axis, "bar");
    this.handles = [0, 1].map((end) => this.addHandle(axis, end));
    const limits = add(axis, "limits");
    this.low = add(limits, "low");
    this.basis = add(limits, "basis");
    this.high = add(limits, "high");
    this.lock = addButton(this.root, "lock", "Lock", () => send({ type: "key", key: "l" }));
    this.lock.title = "Keep these colour limits, so that a change in scale is visible";
    this.showGradient = whenChanged((stops) => {
      bar.style.background = `linear-gradient(to right, ${stops.join()})`;
    });
    this.show(undefined, false);
  }

  show(legend: Legend | undefined, locked: boolean): void {
    this.root.style.visibility = legend ? "" : "hidden";
    this.legend = legend;
    if (!legend) return;
    for (const [end, label] of [this.low, this.high].entries()) {
      const limit = end ? legend.high : legend.low;
      write(label, `${numberText(limit)} ${legend.unit}`.trim());
      this.handles[end]?.setAttribute("aria-valuenow", String(limit));
    }
    this.lock.ariaPressed = String(locked);
    this.lock.style.visibility = legend.unit ? "hidden" : "";
    if (!this.dragged) this.draw(legend);
  }

  private draw(legend: Legend): void {
    const most = Math.max(...legend.counts, 1);
    const heights = legend.counts.map((n) => (n ? Math.max(Math.sqrt(n / most), 0.04) : 0));
    const outline = heights.map((height) => `V${(1 - height).toFixed(3)}h1`).join("");
    this.chart.setAttribute("viewBox", `0 0 ${heights.length} 1`);
    this.bars.setAttribute("d", `M0 1${outline}V1z`);
    const width = 100 / legend.gradient.length;
    const steps = legend.gradient.map((colour, n) => `${colour} ${n * width}% ${(n + 1) * width}%`);
    this.showGradient(legend.stepped ? steps : legend.gradient);
    const from = legend.estimatedFrom;
    write(this.basis, from ? "limits estimated" : "");
    this.basis.title = from
      ? "The tensor is large, so the histogram and the colour limits are estimated from " +
        `${count(from)} evenly spaced values.`
      : "";
  }

  private addHandle(axis: HTMLElement, end: number): HTMLElement {
    const handle = add(axis, "handle");
    Object.assign(handle, { role: "slider", tabIndex: 0, title: "Drag to set this limit" });
    handle.ariaLabel = end ? "Upper colour limit" : "Lower colour limit";
    handle.style.left = `${100 * end}%`;
    handle.addEventListener("keydown", (event) => {
      const direction = KEYS[event.key];
      if (!direction || !this.legend) return;
      event.preventDefault();
      this.move(this.legend, end, end + direction * KEY_STEP);
    });
    handle.addEventListener("pointerdown", (event) => {
      this.dragged = this.legend;
      handle.setPointerCapture(event.pointerId);
    });
    handle.addEventListener("pointermove", (event) => {
      if (!this.dragged) return;
      const { left, width } = axis.getBoundingClientRect();
      const share = this.move(this.dragged, end, (event.clientX - left) / width);
      handle.style.left = `${100 * Math.min(Math.max(share, 0), 1)}%`;
    });
    handle.addEventListener("lostpointercapture", () => {
      this.dragged = undefined;
      handle.style.left = `${100 * end}%`;
      if (this.legend) this.draw(this.legend);
    });
    return handle;
  }

  /**
   * Sends the limits for a handle moved to `wanted`, a fraction of the bar, and returns the
   * fraction that was used. A handle moved past its end of the bar widens the range.
   */
  private move(legend: Legend, end: number, wanted: number): number {
    const other = legend.diverging ? 0.5 : 1 - end;
    const share = end ? Math.max(wanted, other + NARROWEST) : Math.min(wanted, other - NARROWEST);
    const limit = Number(valueAt(legend, share).toPrecision(6));
    const opposite = legend.diverging ? -limit : end ? legend.low : legend.high;
    this.send({ type: "limits", low: end ? opposite : limit, high: end ? limit : opposite });
    return share;
  }
}

/** Returns the value at a fraction of the bar: the inverse of Scale.shares in core/scale.py. */
export function valueAt({ low, high, diverging, logRange }: Legend, share: number): number {
  let position = diverging ? 2 * share - 1 : share;
  if (logRange) {
    position =
      (Math.sign(position) * Math.expm1(Math.abs(position) * Math.log1p(logRange))) / logRange;
  }
  return diverging ? position * high : low + position * (high - low);
}
