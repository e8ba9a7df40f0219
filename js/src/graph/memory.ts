/** The Memory tab of a trace. */

import { add, addShape, addText, write } from "../dom";
import { bytes } from "../format";
import type { Ask } from "../link";
import type { MemoryProfile } from "../schema";
import { Treemap } from "./treemap";

const PARTS: Record<string, string> = {
  parameters: "parameters",
  gradients: "gradients",
  optimizer: "optimizer state",
  saved: "saved for backward",
};
const CHART_HEIGHT = 110;

/** A treemap of memory by module, above a chart of the memory in use during the pass. */
export class MemoryMap {
  readonly root: HTMLElement;
  private readonly map: Treemap;
  private readonly peak: HTMLElement;
  private readonly chart: HTMLElement;
  private memory: MemoryProfile | null = null;

  constructor(
    parent: HTMLElement,
    private readonly ask: Ask,
  ) {
    this.root = add(parent, "memory-map");
    this.map = new Treemap(this.root, PARTS);
    this.peak = add(this.root, "peak");
    this.chart = add(this.root, "alive");
    new ResizeObserver(() => this.draw()).observe(this.chart);
  }

  show(memory: MemoryProfile): void {
    this.memory = memory;
    this.map.show(memory.modules);
    this.draw();
  }

  private draw(): void {
    if (this.memory && this.chart.clientWidth) this.drawChart(this.memory);
  }

  private drawChart({ timeline, forward }: MemoryProfile): void {
    this.chart.replaceChildren();
    const width = this.chart.clientWidth;
    const peak = timeline.reduce(
      (best, each, n) => (each[1] > (timeline[best]?.[1] ?? 0) ? n : best),
      0,
    );
    const [where = "", most = 0] = timeline[peak] ?? [];
    const summary = timeline.length ? `Memory in use peaks at ${bytes(most)}, at ${where}` : "";
    write(this.peak, summary);
    const x = (n: number) => (width * n) / Math.max(timeline.length, 1);
    const y = (size: number) => CHART_HEIGHT - ((CHART_HEIGHT - 8) * size) / (most || 1);
    const svg = addShape(this.chart, "svg", { width: `${width}`, height: `${CHART_HEIGHT + 14}` });
    const spans = [
      ["forward", 0, forward],
      ["backward", forward, timeline.length],
    ] as const;
    for (const [name, from, to] of spans.filter(([, from, to]) => to > from)) {
      const steps = timeline.slice(from, to).map(([, size], n) => `V${y(size)}H${x(from + n + 1)}`);
      const d = `M${x(from)} ${CHART_HEIGHT}${steps.join("")}V${CHART_HEIGHT}Z`;
      addShape(svg, "path", {
        class: "actiscope-area",
        "data-part": from ? "gradients" : "saved",
        d,
      });
      addText(svg, "wire-names", name, x(from) + 2, CHART_HEIGHT + 11);
    }
    addShape(svg, "circle", {
      class: "actiscope-summit",
      cx: `${x(peak + 0.5)}`,
      cy: `${y(most)}`,
      r: "4",
    });
    const under = ({ offsetX }: MouseEvent) =>
      timeline[Math.floor((offsetX / width) * timeline.length)];
    svg.addEventListener("pointermove", (event) => {
      const reading = under(event);
      if (reading) write(this.peak, `${bytes(reading[1])} at ${reading[0]}`);
    });
    svg.addEventListener("pointerleave", () => write(this.peak, summary));
    svg.addEventListener("click", (event) =>
      this.ask({ do: "select", item: under(event)?.[2] ?? -1 }),
    );
  }
}
