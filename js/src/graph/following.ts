/** The panel about the tensor element that the user is following through a trace. */

import { add, addButton, addElement, press } from "../dom";
import type { Ask } from "../link";
import type { InfluenceSummary, TraceStep } from "../schema";

type Mode = TraceStep["mode"];

const MEANINGS = {
  structure:
    "The coloured elements are connected to this one for any input and weights, given this " +
    "pass's masks and indices. The grey ones are not.",
  gradient: "The colours are derivatives at this input. Grey means that the derivative is zero.",
};

/** A panel that says what the followed element depends on and what it affects. */
export class FollowingPanel {
  readonly root: HTMLElement;
  private following: InfluenceSummary | null = null;
  private mode: Mode = "step";

  constructor(
    parent: HTMLElement,
    private readonly ask: Ask,
  ) {
    this.root = add(parent, "following");
    this.rebuild();
  }

  show(following: InfluenceSummary | null): void {
    this.following = following;
    this.rebuild();
  }

  showMode(mode: Mode): void {
    if (mode === this.mode) return;
    this.mode = mode;
    this.rebuild();
  }

  private rebuild(): void {
    const { root, following, ask } = this;
    root.replaceChildren();
    root.hidden = this.mode === "blocks";
    root.classList.toggle("actiscope-idle", !following);
    if (!following) {
      add(root, "caption", "Click an element to see what it depends on, and what it affects.");
      return;
    }
    const head = add(root, "toolbar");
    addElement(head, "b", "element", following.element);
    addButton(head, "let-go", "Let go", () => ask({ do: "let go" })).title =
      "Stop following this element";
    const bar = add(root, "toolbar");
    const modes: [Mode, string][] = [
      ["step", "This step"],
      ["reach", "Input to output"],
      ...(following.sum ? [["sum", "The sum"] as [Mode, string]] : []),
    ];
    for (const [what, text] of modes) {
      press(
        addButton(bar, `show-${what}`, text, () => ask({ do: "show", what })),
        what === this.mode,
      );
    }
    add(bar, "spacer");
    for (const by of ["structure", "gradient"]) {
      press(
        addButton(bar, `by-${by}`, `By ${by}`, () => ask({ do: "follow", by })),
        by === following.by,
      );
    }
    if (this.mode === "sum") {
      add(root, "sum", following.sum ?? "");
      return;
    }
    add(root, "meaning", MEANINGS[following.by]);
    const ends = [
      ["depends", "Depends on", following.inputs],
      ["affects", "Affects", following.outputs],
    ] as const;
    for (const [name, lead, parts] of ends) {
      if (parts.length) addElement(add(root, name, `${lead} `), "code", "code", parts.join("; "));
    }
    for (const note of following.notes) add(root, "shortfall", note);
  }
}
