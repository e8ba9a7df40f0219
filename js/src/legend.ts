/** The colour bar, under a histogram on the same axis. */

import { add, whenChanged, write } from "./dom";
import { count, figure } from "./format";
import type { Legend as Description } from "./protocol";

const SVG = "http://www.w3.org/2000/svg";

export class Legend {
  private readonly root: HTMLElement;
  private readonly chart = document.createElementNS(SVG, "svg");
  private readonly bars = document.createElementNS(SVG, "path");
  private readonly low: HTMLElement;
  private readonly basis: HTMLElement;
  private readonly high: HTMLElement;
  private readonly showGradient: (stops: string[]) => void;

  constructor(parent: HTMLElement) {
    this.root = add(parent, "legend");
    this.root.title =
      "Bar heights are the square roots of the counts; the ends hold what is clipped";
    this.chart.setAttribute("preserveAspectRatio", "none");
    this.chart.append(this.bars);
    this.root.append(this.chart);
    const bar = add(this.root, "bar");
    const limits = add(this.root, "limits");
    this.low = add(limits, "low");
    this.basis = add(limits, "basis");
    this.high = add(limits, "high");
    this.showGradient = whenChanged((stops) => {
      bar.style.background = `linear-gradient(to right, ${stops.join()})`;
    });
    this.show(undefined);
  }

  show(legend: Description | undefined): void {
    this.root.style.visibility = legend ? "" : "hidden";
    if (!legend) return;
    const most = Math.max(...legend.counts, 1);
    const heights = legend.counts.map((n) => (n ? Math.max(Math.sqrt(n / most), 0.04) : 0));
    const outline = heights.map((height) => `V${(1 - height).toFixed(3)}h1`).join("");
    this.chart.setAttribute("viewBox", `0 0 ${heights.length} 1`);
    this.bars.setAttribute("d", `M0 1${outline}V1z`);
    this.showGradient(legend.gradient);
    write(this.low, `${figure(legend.low)} ${legend.unit}`.trim());
    write(this.high, `${figure(legend.high)} ${legend.unit}`.trim());
    const from = legend.estimatedFrom;
    write(this.basis, from ? `estimate, n = ${count(from)}` : "");
  }
}
