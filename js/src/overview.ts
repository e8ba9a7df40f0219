/** The parts that show the whole model: the layer list, the timeline and the charts. */

import { Charts } from "./charts";
import { addButton, press, show } from "./dom";
import { LayerList } from "./layers";
import type { Layout } from "./layout";
import type { Send } from "./link";
import type { ListedFindings, OverviewUpdate, TimelineDescription } from "./schema";
import { Timeline } from "./timeline";

/** A request is repeated after this long, since a dropped connection can lose it or its answer. */
const PATIENCE_MS = 5000;
const GATHER_MS = 60;

/** The layer list, the timeline and the charts. While in sight, it asks again after each answer. */
export class Overview {
  readonly layers: LayerList;
  readonly timeline: Timeline;
  private readonly charts: Charts;
  private readonly button: HTMLElement;
  private axis: TimelineDescription | null = null;
  private askedAt = Number.NEGATIVE_INFINITY;
  private isAfresh = true;
  private wasJustOpened = false;
  private isGathering = false;

  constructor(
    { side, drawer, bottom }: Layout,
    private readonly send: Send,
    private readonly isVisible: () => boolean,
    private readonly hasKernel: boolean,
  ) {
    const changed = () => this.askSoon();
    this.layers = new LayerList(side, (tap) => send({ type: "select", tap }), changed);
    this.charts = new Charts(drawer, send, changed, hasKernel);
    this.timeline = new Timeline(bottom, send, (share) => this.charts.showCursor(share));
    this.button = addButton(this.timeline.buttons, "open-overview", "Overview", () =>
      this.setOpen(!this.isOpen),
    );
    this.button.title = "Show a heat map of every layer over time";
    this.setOpen(false);
  }

  private get isOpen(): boolean {
    return !this.charts.root.hidden;
  }

  /** Opens the charts, on the given statistic if there is one. */
  open(statistic = ""): void {
    if (statistic) this.layers.statistic.value = statistic;
    this.setOpen(true);
  }

  show(answer: OverviewUpdate, buffers: DataView[]): void {
    this.isAfresh = false;
    this.axis = answer.timeline ?? this.axis;
    if (answer.timeline) this.timeline.showAxis(answer.timeline);
    const [first] = this.axis?.scalars ?? [];
    this.timeline.showValue(answer.scalars.find(([name]) => name === first?.name));
    this.layers.show(answer, this.axis?.unit ?? "step");
    if (this.axis) this.charts.showScalars(this.axis, answer.scalars);
    if (answer.chart !== undefined) {
      this.charts.show(answer.chart, buffers);
      if (this.wasJustOpened) this.timeline.root.scrollIntoView({ block: "nearest" });
      this.wasJustOpened = false;
    }
    this.askedAt = Number.NEGATIVE_INFINITY;
    this.ask();
  }

  showFindings({ list }: ListedFindings): void {
    this.layers.showFindings(list);
    this.timeline.showFindings(list);
  }

  tick(): void {
    // Their sizes may have changed.
    this.layers.tree.draw();
    this.timeline.tick();
    if (performance.now() > this.askedAt + PATIENCE_MS) this.ask();
  }

  private setOpen(isOpen: boolean): void {
    show(this.charts.root, isOpen);
    press(this.button, isOpen);
    this.wasJustOpened = isOpen && this.hasKernel;
    this.askSoon();
  }

  private askSoon(): void {
    if (this.isGathering) return;
    this.isGathering = true;
    setTimeout(() => {
      this.isGathering = false;
      this.ask();
    }, GATHER_MS);
  }

  private ask(): void {
    if (!this.isVisible()) {
      this.askedAt = Number.NEGATIVE_INFINITY;
      return;
    }
    this.askedAt = performance.now();
    this.send({
      type: "overview",
      statistic: this.layers.statistic.value,
      logTime: this.charts.logTime.checked,
      rows: this.layers.tree.inSight,
      afresh: this.isAfresh,
      isSorted: this.layers.isSorted,
      hasChart: this.isOpen,
      opened: this.charts.opened,
    });
  }
}
