/** The text that is drawn over each pane of the picture. */

import { add, addButton, addElement, press, show, whenChanged, write } from "./dom";
import { count, numberText } from "./format";
import type { Send } from "./link";
import type { Frame } from "./protocol";
import type { PaneDescription, PaneHeading } from "./schema";

/** How many panes can be pinned. The layer view has more. */
export const MOST_PANES = 4;

type Box = PaneHeading["box"];
/** In which ways the panes differ, and so what their titles must say. */
type Apart = Record<"layer" | "kind" | "phase" | "pass", boolean>;
type Token = NonNullable<PaneDescription["text"]>[number];

/** The container that keeps one Pane for each pane of the current frame. */
export class Panes {
  private readonly root: HTMLElement;
  private readonly panes: Pane[] = [];

  constructor(
    parent: HTMLElement,
    private readonly send: Send,
  ) {
    this.root = add(parent, "panes");
  }

  show({ update, panes }: Frame): void {
    while (this.panes.length > update.panes.length) this.panes.pop()?.root.remove();
    while (this.panes.length < update.panes.length) {
      const key = String(this.panes.length + 1);
      this.panes.push(new Pane(this.root, () => this.send({ type: "key", key })));
    }
    const differ = (of: (heading: PaneHeading) => unknown) =>
      new Set(update.panes.flatMap((heading) => of(heading) ?? [])).size > 1;
    const apart = {
      layer: !update.isLayer,
      kind: differ(({ kind }) => kind),
      phase: differ(({ when }) => when?.phase),
      pass: differ(({ when }) => when?.pass),
    };
    // A pane that was just opened shows what its neighbour does, until another layer is chosen.
    const [own, ...others] = [update.active, ...update.panes.keys()].map((at) =>
      JSON.stringify([update.panes[at]?.tap, update.panes[at]?.kind, panes[at]?.slice]),
    );
    const isCopy = !apart.phase && others.filter((each) => each === own).length > 1;
    this.root.classList.toggle("actiscope-blank", !panes.some(Boolean));
    this.root.classList.toggle("actiscope-several", update.panes.length > 1);
    for (const [position, heading] of update.panes.entries()) {
      const pane = this.panes[position];
      pane?.place(heading, update.size, position === update.active);
      pane?.show(heading, panes[position] ?? null, apart, isCopy && position === update.active);
    }
  }
}

function inset([left, top, right, bottom]: Box, [width, height]: [number, number]): string {
  const shares = [top / height, 1 - right / width, 1 - bottom / height, left / width];
  return shares.map((share) => `${100 * share}%`).join(" ");
}

/** One pane's title, its coloured tokens, or the reason why it has no picture. */
class Pane {
  readonly root: HTMLElement;
  private readonly title: HTMLElement;
  private readonly name: HTMLElement;
  private readonly detail: HTMLElement;
  private readonly extras: HTMLElement[];
  private readonly reason: HTMLElement;
  private readonly mark: HTMLElement;
  private readonly showTokens: (tokens: Token[] | null) => void;

  constructor(parent: HTMLElement, activate: () => void) {
    this.root = add(parent, "pane");
    this.title = addButton(this.root, "title", "", activate);
    const essentials = addElement(this.title, "span", "essentials");
    this.name = addElement(addElement(essentials, "b", "title-name"), "bdi", "words");
    this.detail = addElement(essentials, "span", "caption");
    // Each of these is left out whole if there is no room for it.
    this.extras = [0, 1, 2].map(() => addElement(this.title, "span", "caption"));
    this.reason = add(this.root, "reason");
    this.mark = add(this.root, "marked");
    const text = add(this.root, "text");
    text.tabIndex = 0;
    this.showTokens = whenChanged((tokens) => {
      text.hidden = !tokens;
      text.replaceChildren();
      for (const [index, word, value, colour, ink] of tokens ?? []) {
        const shown = word.replaceAll("\n", "\\n").replaceAll("\t", "\\t");
        const token = addElement(text, "span", "token", shown);
        token.title = `${value} at ${index}`;
        token.style.background = colour;
        token.style.color = ink === "dark" ? "#000" : "#fff";
        if (word.includes("\n")) addElement(text, "br", "break");
      }
    });
  }

  place({ box, mark }: PaneHeading, size: [number, number], active: boolean): void {
    this.root.style.inset = inset(box, size);
    show(this.mark, mark);
    if (mark) this.mark.style.inset = inset(mark, [box[2] - box[0], box[3] - box[1]]);
    press(this.title, active);
  }

  show(heading: PaneHeading, pane: PaneDescription | null, apart: Apart, isCopy: boolean): void {
    const { when, tap, title } = heading;
    const time = when?.step == null ? `pass ${count(when?.pass ?? 0)}` : `step ${count(when.step)}`;
    const minus = pane?.notes.find((note) => note.startsWith("minus "));
    const { low = 0, high = 0, unit = "" } = pane?.legend ?? {};
    const range =
      pane?.min != null && `colours ${numberText(low)} to ${numberText(high)} ${unit}`.trim();
    // Panes have colour limits of their own, so those matter more than the start of a long name.
    const ending = isCopy && !minus ? "← now choose another layer" : range;
    const details = apart.layer
      ? [apart.kind && title, apart.phase && when?.phase, minus, ending]
      : [];
    const extras = [!apart.layer && minus, apart.pass && when && time, !apart.layer && range];
    write(this.name, apart.layer ? (tap ?? "") : title);
    write(this.detail, details.filter(Boolean).join(" · "));
    for (const [at, extra] of this.extras.entries()) write(extra, extras[at] || "");
    const whole = [tap, title, when?.phase, minus, when && time, range].filter(Boolean).join(" · ");
    if (this.title.title !== whole) this.title.title = whole;
    write(this.reason, heading.message ?? "");
    this.showTokens(pane?.text ?? null);
  }
}
