/** The text that is drawn over the picture. */

import { add, show, whenChanged, write } from "./dom";
import type { Send } from "./link";
import { Panes } from "./panes";
import { addProfile } from "./profiles";
import type { Frame } from "./protocol";
import type { Label, LineProfile } from "./schema";

const GAP = 14;

/** The axis labels, the tooltip for the hovered value, and the message shown for no picture. */
export class Overlay {
  readonly root: HTMLElement;
  private readonly message: HTMLElement;
  private readonly tip: HTMLElement;
  private readonly value: HTMLElement;
  private readonly index: HTMLElement;
  private readonly where: HTMLElement;
  private readonly note: HTMLElement;
  private readonly showProfiles: (profiles: LineProfile[]) => void;
  private readonly panes: Panes;
  private readonly showLabels: (placed: [Label[], [number, number]]) => void;
  private pointer: [number, number] | null = null;
  private hovering = false;

  constructor(parent: HTMLElement, send: Send) {
    this.root = add(parent, "overlay");
    const labels = add(this.root, "labels");
    this.panes = new Panes(this.root, send);
    this.message = add(this.root, "message");
    this.tip = add(this.root, "tip");
    this.value = add(this.tip, "value");
    this.index = add(this.tip, "index");
    this.where = add(this.tip, "where");
    this.note = add(this.tip, "note");
    const profiles = add(this.tip, "profiles");
    this.showProfiles = whenChanged((list) => {
      profiles.replaceChildren();
      for (const profile of list) addProfile(profiles, profile);
    });
    this.tip.hidden = true;
    this.showLabels = whenChanged(([list, [width, height]]) => {
      while (labels.childElementCount > list.length) labels.lastElementChild?.remove();
      const made = [...labels.children] as HTMLElement[];
      for (const [position, [role, x, y, text]] of list.entries()) {
        const label = made[position] ?? add(labels, role);
        if (label.className !== `actiscope-${role}`) label.className = `actiscope-${role}`;
        write(label, text);
        // Positions are percentages, so that labels stay in place while the picture is stretched.
        const { style } = label;
        style.left = `${(100 * x) / width}%`;
        style.top = `${(100 * y) / height}%`;
      }
    });
  }

  say(message: string): void {
    write(this.message, message);
    show(this.message, message);
  }

  show(frame: Frame): void {
    const { update, heading, panes } = frame;
    this.say((update.panes.length === 1 && heading?.message) || "");
    this.panes.show(frame);
    this.showLabels([panes.flatMap((pane) => pane?.labels ?? []), update.size]);
    const hover = panes.find((pane) => pane?.hover)?.hover;
    this.hovering = Boolean(hover);
    if (hover) {
      write(this.value, hover.value);
      write(this.index, hover.index);
      write(this.where, hover.where ?? "");
      write(this.note, hover.note);
      this.showProfiles(hover.profiles ?? []);
    }
    this.point(this.pointer);
  }

  point(at: [number, number] | null): void {
    this.pointer = at;
    show(this.tip, at && this.hovering);
    if (!at || !this.hovering) return;
    const [x, y] = at;
    const shift = (flip: boolean) => (flip ? `calc(-100% - ${GAP}px)` : `${GAP}px`);
    const across = shift(x > this.root.clientWidth / 2);
    const down = shift(y > this.root.clientHeight / 2);
    this.tip.style.transform = `translate(${x}px, ${y}px) translate(${across}, ${down})`;
  }
}
