/** The slider over a probe's runs, or over the passes of a capture() block. */

import { add, write } from "./dom";
import type { Request, Update } from "./protocol";
import { Slider } from "./slider";

export class Timeline {
  private readonly root: HTMLElement;
  private readonly slider: Slider;
  private readonly text: HTMLElement;

  constructor(parent: HTMLElement, send: (request: Request) => void) {
    this.root = add(parent, "timeline");
    add(this.root, "caption", "Time");
    this.slider = new Slider(this.root, "Time", (at) => send({ type: "rewind", at }));
    this.text = add(this.root, "when");
    this.root.hidden = true;
  }

  show([stops, at, text]: Update["timeline"]): void {
    this.root.hidden = stops < 2;
    this.slider.show(at, stops);
    this.slider.input.ariaValueText = text;
    write(this.text, text);
  }
}
