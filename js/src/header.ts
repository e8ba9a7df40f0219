/** What is on screen, and from when. */

import { add, write } from "./dom";
import { age, count } from "./format";
import type { Frame } from "./protocol";

const KINDS: Record<string, string> = { grad: "gradient", weight: "weights" };
const LIVE_SECONDS = 2;

export class Header {
  private readonly tap: HTMLElement;
  private readonly subject: HTMLElement;
  private readonly moment: HTMLElement;
  private readonly age: HTMLElement;
  private readonly lamp: HTMLElement;

  constructor(parent: HTMLElement) {
    const root = add(parent, "header");
    this.tap = add(root, "name");
    this.subject = add(root, "subject");
    this.moment = add(root, "moment");
    this.age = add(root, "age");
    this.lamp = add(root, "lamp");
  }

  show(frame: Frame | null, closed: boolean): void {
    const heading = frame?.update.panes[0];
    const moment = heading?.moment;
    write(this.tap, heading?.tap ?? "");
    const kind = heading?.tap ? (KINDS[heading.kind] ?? heading.kind) : "";
    write(this.subject, `${kind} ${frame?.pane?.slice ?? ""}`.trim());

    const step = moment?.step == null ? [] : [`step ${count(moment.step)}`];
    const parts = moment ? [moment.phase, ...step, `pass ${count(moment.pass)}`] : [];
    write(this.moment, parts.join(" · "));
    const seconds = frame && moment ? (performance.now() - frame.takenAt) / 1000 : null;
    write(this.age, seconds === null ? "" : age(seconds));

    const moving = seconds !== null && seconds < LIVE_SECONDS ? "live" : "waiting";
    const state = closed ? "closed" : frame?.update.frozen ? "frozen" : moving;
    write(this.lamp, state);
    this.lamp.dataset.state = state;
  }
}
