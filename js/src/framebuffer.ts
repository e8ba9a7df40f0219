/** An adapter that runs a separate instance of jupyter_rfb's front end for each viewport. */

import type { Frame, Model } from "./protocol";

export type FrameBufferEvent =
  | { type: "resize" | "show" | "hide" | "pointer_leave" | "double_click" }
  | { type: "pointer_down" | "pointer_move"; x: number; y: number; buttons: number[] }
  | { type: "key_down"; key: string; modifiers: string[] };

/** ui/notebook/widgets.py defines this ahead of the bundle. */
declare const createFrameBuffer: () => {
  initialize(context: { model: unknown }): () => void;
  render(context: { el: HTMLElement }): void;
};

/** How long frames of a tensor that the user has left are put off, in case no other comes. */
const PUT_OFF_MS = 300;

interface PendingImage {
  frame: Frame;
  image: DataView;
  mimetype: string | null;
}

/** The picture's image element, with its resize handle and its input events. */
export class FrameBuffer {
  readonly wrapper: HTMLElement;
  readonly image: HTMLImageElement;
  /**
   * A hidden element at the end of the page. jupyter_rfb focuses it when the picture is pressed.
   */
  readonly keyCatcher: HTMLElement | null;
  readonly close: () => void;
  private feed: (message: unknown, buffers: DataView[]) => void = () => {};
  private loading: PendingImage | null = null;
  private next: PendingImage | null = null;
  private tensor = "";
  /** The tensor whose frames are being put off. */
  private left: string | null = null;

  /** `onShown` is called as each image appears, so that the text always matches the image. */
  constructor(
    parent: HTMLElement,
    model: Pick<Model, "get">,
    onEvent: (event: FrameBufferEvent) => void,
    private readonly onShown: (frame: Frame) => void,
  ) {
    const theirs = createFrameBuffer();
    // jupyter_rfb gets a stub model, because a trait write would wait for the kernel to be idle.
    this.close = theirs.initialize({
      model: {
        get: (name: string) => model.get(name),
        on: (event: string, listener: FrameBuffer["feed"]) => {
          if (event === "msg:custom") this.feed = listener;
        },
        set: () => {},
        save_changes: () => {},
        send: onEvent,
      },
    });
    theirs.render({ el: parent });
    this.wrapper = parent.querySelector(".renderview-wrapper") as HTMLElement;
    this.image = parent.querySelector("img") as HTMLImageElement;
    this.keyCatcher = document.getElementById("rendercanvas-focus-element-container");
    this.keyCatcher?.lastElementChild?.setAttribute("aria-label", "Keys for the picture");
    this.image.alt = "The selected tensor";
    this.image.addEventListener("load", () => this.loaded());
    this.image.addEventListener("error", () => this.loaded());
  }

  /** Puts off frames of the tensor on screen, which would hold up that of the user's new choice. */
  expectAnother(): void {
    this.left = this.tensor;
    setTimeout(() => {
      this.left = null;
      this.loadNext();
    }, PUT_OFF_MS);
  }

  show(frame: Frame, image: DataView | undefined): void {
    this.tensor = JSON.stringify([frame.heading?.tap, frame.heading?.kind]);
    if (!image) {
      const latest = this.next ?? this.loading;
      if (latest) latest.frame = frame;
      else this.onShown(frame);
    } else {
      // While an image is loading, only the newest of those that arrive is kept.
      this.next = { frame, image, mimetype: frame.update.mimetype };
    }
    this.loadNext();
  }

  private loadNext(): void {
    const picture = this.next;
    if (!picture || this.loading || this.tensor === this.left) return;
    this.next = null;
    this.loading = picture;
    const { buffer, byteOffset, byteLength } = picture.image;
    // jupyter_rfb reads the whole underlying buffer, so it gets a copy of just the image.
    const own = new DataView(buffer.slice(byteOffset, byteOffset + byteLength));
    this.feed({ type: "framebufferdata", mimetype: picture.mimetype }, [own]);
  }

  private loaded(): void {
    // The first image is jupyter_rfb's own placeholder.
    if (!this.loading || !this.image.src.startsWith("blob:")) return;
    const { frame } = this.loading;
    this.loading = null;
    this.onShown(frame);
    this.loadNext();
  }
}
