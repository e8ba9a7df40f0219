/** A slider whose position is the kernel's, except while the user is moving it. */

import { addElement } from "./dom";

/** Frames that were already on their way would pull it back. */
const SETTLING_MS = 600;

export class Slider {
  readonly input: HTMLInputElement;
  private movedAt = Number.NEGATIVE_INFINITY;

  constructor(parent: HTMLElement, label: string, move: (at: number) => void) {
    this.input = addElement(parent, "input", "slider");
    this.input.type = "range";
    this.input.ariaLabel = label;
    this.input.addEventListener("input", () => {
      this.movedAt = performance.now();
      move(this.input.valueAsNumber);
    });
  }

  letGo(): void {
    this.movedAt = Number.NEGATIVE_INFINITY;
  }

  show(at: number, last: number): void {
    if (this.input.max !== String(last)) this.input.max = String(last);
    const isSettled = performance.now() > this.movedAt + SETTLING_MS;
    if (isSettled && this.input.valueAsNumber !== at) this.input.valueAsNumber = at;
  }
}
