/** The line above the picture, which says what is shown and how old it is. */

import { add, addElement, show, write } from "./dom";
import { age, count } from "./format";
import type { Frame } from "./protocol";

const LIVE_SECONDS = 2;
/** The tooltip for each word beside the status light. */
const MEANINGS: Record<string, string> = {
  live: "The picture follows training",
  idle: "No new picture has arrived in the last two seconds",
  paused: "Training is paused. Press Resume or Step to go on",
  frozen: "The picture is held while training goes on. Press Freeze again to release it",
  rewound: "This is an earlier step. The button beside the loss returns to the latest one",
  ended: "The run has ended",
  recorded: "This is a recording",
  "last picture": "The run has later steps, but pictures are not taken at every step",
};

/** The tensor's name, its step and age, and a status indicator. */
export class Header {
  readonly root: HTMLElement;
  /** Where the menus for the phase and the turn go. */
  readonly menus: HTMLElement;
  private readonly tap: HTMLElement;
  private readonly subject: HTMLElement;
  private readonly passLabel: HTMLElement;
  private readonly age: HTMLElement;
  private readonly lamp: HTMLElement;

  constructor(parent: HTMLElement, isHeading: boolean) {
    this.root = add(parent, "header");
    const what = add(this.root, "what-is-shown");
    this.tap = addElement(what, "span", "name");
    if (isHeading) Object.assign(this.tap, { role: "heading", ariaLevel: "1" });
    this.subject = addElement(what, "span", "subject");
    const when = add(this.root, "when-it-was");
    this.menus = add(when, "menus");
    this.passLabel = add(when, "pass-label");
    this.passLabel.title =
      "A step is one update of the weights, and a pass is one call of the model";
    this.age = add(when, "age");
    this.lamp = add(when, "lamp");
  }

  /**
   * `stopped` is a word for why no more frames can come, if that is so. `isBehind` says that the run
   * has later passes than the picture's.
   */
  show(frame: Frame | null, stopped: string, isBehind = false): void {
    const heading = frame?.heading;
    const when = heading?.when;
    write(this.tap, heading?.tap ?? "");
    const kind = heading?.tap ? heading.title : "";
    write(this.subject, `${kind} ${frame?.pane?.slice ?? ""}`.trim());

    // The phase is said once: in its menu, if that is on show.
    const hasMenu = !stopped && this.menus.querySelector("[data-menu=phase]:not([hidden])");
    const parts = when && [
      !hasMenu && when.phase,
      when.step !== null && `step ${count(when.step)}`,
      `pass ${count(when.pass)}`,
    ];
    write(this.passLabel, parts?.filter(Boolean).join(" · ") ?? frame?.update.rewound?.[1] ?? "");
    const seconds = frame && when ? (performance.now() - frame.takenAt) / 1000 : null;
    const state = stopped || stateOf(frame, seconds !== null && seconds < LIVE_SECONDS, isBehind);
    write(this.age, seconds === null || state === "live" ? "" : age(seconds));
    show(this.lamp, stopped || !frame?.pane || when);
    write(this.lamp, state);
    if (this.lamp.dataset.state !== state)
      Object.assign(this.lamp, { title: MEANINGS[state] ?? "" }).dataset.state = state;
  }
}

function stateOf(frame: Frame | null, isRecent: boolean, isBehind: boolean): string {
  const run = frame?.update.run?.[0];
  const states = {
    paused: run === "paused",
    frozen: frame?.update.frozen,
    rewound: frame?.update.rewound,
    ended: run === "ended",
    live: isRecent,
    recorded: run === "recorded",
    "last picture": isBehind,
  };
  return Object.entries(states).find(([, holds]) => holds)?.[0] ?? "idle";
}
