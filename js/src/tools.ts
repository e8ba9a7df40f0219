/** Pinning a pane, saving the picture, and copying the code for it. */

import { add, addButton, write } from "./dom";
import type { Frame, Request } from "./protocol";

const MOST_PANES = 4;
const COPIED_MS = 1500;

export class Tools {
  private readonly pin: HTMLElement;
  private readonly unpin: HTMLElement;
  private readonly copy: HTMLElement;
  private frame: Frame | null = null;

  constructor(
    parent: HTMLElement,
    send: (request: Request) => void,
    private readonly tell: (notice: string) => void,
  ) {
    const root = add(parent, "tools");
    this.pin = addButton(root, "pin", "Pin", () => send({ type: "key", key: "n" }));
    this.pin.title = "Keep this picture, and go on in a pane beside it";
    this.unpin = addButton(root, "unpin", "Close pane", () => send({ type: "key", key: "u" }));
    this.unpin.hidden = true;
    addButton(root, "save", "Save PNG", () => send({ type: "save" }));
    this.copy = addButton(root, "copy", "Copy code", () => this.copyCode());
  }

  show(frame: Frame): void {
    this.frame = frame;
    this.pin.hidden = frame.update.panes.length >= MOST_PANES;
    this.unpin.hidden = frame.update.panes.length < 2 || frame.update.isLayer;
    const code = frame.pane?.python ?? "";
    if (this.copy.title !== code) this.copy.title = code;
  }

  download(png: DataView): void {
    const heading = this.frame?.heading;
    const moment = heading?.moment ? `pass ${heading.moment.pass}` : "";
    const link = document.createElement("a");
    const bytes = new Uint8Array(png.buffer, png.byteOffset, png.byteLength).slice();
    link.href = URL.createObjectURL(new Blob([bytes], { type: "image/png" }));
    link.download = `${[heading?.tap, heading?.kind, moment].filter(Boolean).join(" ")}.png`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }

  private async copyCode(): Promise<void> {
    const code = this.frame?.pane?.python;
    if (!code) return;
    try {
      await navigator.clipboard.writeText(code);
      write(this.copy, "Copied");
      setTimeout(() => write(this.copy, "Copy code"), COPIED_MS);
    } catch {
      // A page that came over plain HTTP has no clipboard.
      this.tell(code);
    }
  }
}
