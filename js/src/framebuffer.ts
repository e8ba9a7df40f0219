/** One view's own instance of jupyter_rfb's front end: its image, resizer and input events. */

import type { Frame, Model } from "./protocol";

export type FrameBufferEvent =
  | { type: "resize"; width: number; height: number; ratio: number }
  | { type: "show" | "hide" | "pointer_leave" | "pointer_up" | "double_click" }
  | { type: "pointer_down" | "pointer_move"; x: number; y: number; buttons: number[] }
  | { type: "key_down"; key: string; modifiers: string[] };

/** Put before this bundle by notebook/framebuffer.py. */
declare const createFrameBuffer: () => {
  initialize(context: { model: unknown }): () => void;
  render(context: { el: HTMLElement }): void;
};

export class FrameBuffer {
  readonly wrapper: HTMLElement;
  readonly image: HTMLImageElement;
  readonly close: () => void;
  private feed: (message: unknown, buffers: DataView[]) => void = () => {};
  /** By the index of the image that each is waiting for. */
  private readonly waiting = new Map<number, Frame>();
  private loading = 0;

  /** `onShown` is called as each image appears, so that the text never runs ahead of it. */
  constructor(
    parent: HTMLElement,
    model: Model,
    onEvent: (event: FrameBufferEvent) => void,
    private readonly onShown: (frame: Frame) => void,
  ) {
    const theirs = createFrameBuffer();
    // A stand-in model: a trait write would wait for the kernel to be idle.
    this.close = theirs.initialize({
      model: {
        get: (name: string) => model.get(name),
        on: (event: string, listener: FrameBuffer["feed"]) => {
          if (event === "msg:custom") this.feed = listener;
        },
        set: (name: string, value: { index: number }) => {
          if (name === "_frame_feedback") this.loading = value.index;
        },
        save_changes: () => {},
        send: onEvent,
      },
    });
    theirs.render({ el: parent });
    this.wrapper = parent.querySelector(".renderview-wrapper") as HTMLElement;
    this.image = parent.querySelector("img") as HTMLImageElement;
    this.image.addEventListener("load", () => this.loaded());
  }

  show(frame: Frame, image: DataView | undefined): void {
    const last = [...this.waiting.keys()].at(-1);
    if (image) {
      this.waiting.set(frame.update.index, frame);
      // jupyter_rfb takes the whole of the underlying buffer.
      const own = image.buffer.slice(image.byteOffset, image.byteOffset + image.byteLength);
      this.feed(frame.update, [new DataView(own)]);
    } else if (last !== undefined) {
      this.waiting.set(last, frame);
    } else {
      this.onShown(frame);
    }
  }

  private loaded(): void {
    if (!this.image.complete) return;
    const frame = this.waiting.get(this.loading);
    for (const index of this.waiting.keys()) {
      if (index <= this.loading) this.waiting.delete(index);
    }
    if (frame) this.onShown(frame);
  }
}
