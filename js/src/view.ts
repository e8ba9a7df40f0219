/** One view of a scope. Each has its own size and theme, and so its own stream of frames. */

import { add } from "./dom";
import { Figures } from "./figures";
import { Footer } from "./footer";
import { FrameBuffer, type FrameBufferEvent } from "./framebuffer";
import { Header } from "./header";
import { Legend } from "./legend";
import { Link } from "./link";
import { Overlay } from "./overlay";
import type { Frame, Model } from "./protocol";
import { zoomOnWheel } from "./wheel";

const TICK_MS = 250;

export class View {
  private readonly root: HTMLElement;
  private readonly link: Link;
  private readonly header: Header;
  private readonly frames: FrameBuffer;
  private readonly overlay: Overlay;
  private readonly legend: Legend;
  private readonly figures: Figures;
  private readonly footer: Footer;
  private readonly ending = new AbortController();
  private frame: Frame | null = null;
  private inSight = false;
  private described = "";
  private dragFrom: [number, number] | null = null;

  constructor(
    parent: HTMLElement,
    private readonly model: Model,
  ) {
    this.root = add(parent, "view");
    this.link = new Link(
      model,
      (frame, image) => this.frames.show(frame, image),
      (index) => this.describeScreen(index),
    );
    this.header = new Header(this.root);
    this.frames = new FrameBuffer(
      add(this.root, "picture"),
      model,
      (event) => this.handle(event),
      (frame) => this.show(frame),
    );
    this.overlay = new Overlay(this.frames.wrapper);
    const readings = add(this.root, "readings");
    this.legend = new Legend(readings);
    this.figures = new Figures(readings);
    this.footer = new Footer(this.root);
    this.overlay.say("Waiting for the kernel…");
    this.listen();
    this.tick();
  }

  close(): void {
    this.ending.abort();
    this.frames.close();
    this.link.close();
  }

  private listen(): void {
    const { signal } = this.ending;
    const describe = () => this.describeScreen();
    document.addEventListener("visibilitychange", describe, { signal });
    window.addEventListener("pagehide", () => this.link.send({ type: "gone" }), { signal });
    const isZoomed = () => (this.frame?.pane?.zoom ?? 1) > 1;
    zoomOnWheel(this.frames.image, isZoomed, (request) => this.link.send(request), signal);

    // The corner handle sets the picture's width; the controls above it should follow.
    const handle = new MutationObserver(() => {
      const box = this.root.closest<HTMLElement>(".actiscope");
      const { width } = this.frames.wrapper.style;
      if (box && width.endsWith("px")) box.style.setProperty("--actiscope-width", width);
    });
    handle.observe(this.frames.wrapper, { attributeFilter: ["style"] });
    const timer = setInterval(() => this.tick(), TICK_MS);
    signal.addEventListener("abort", () => {
      handle.disconnect();
      clearInterval(timer);
    });
  }

  private show(frame: Frame): void {
    this.frame = frame;
    this.link.confirm(frame);
    this.header.show(frame, Boolean(this.model.get("closed")));
    this.overlay.show(frame);
    this.legend.show(frame.pane?.legend);
    this.figures.show(frame.pane);
    this.footer.show(frame);
  }

  private tick(): void {
    const closed = this.model.get("closed") as string;
    this.header.show(this.frame, Boolean(closed));
    this.footer.tick();
    // No one event tells of a new theme or pixel density in every front end.
    this.describeScreen();
    if (closed && this.frame?.pane) this.footer.warn(closed);
    else if (closed) this.overlay.say(closed);
  }

  private describeScreen(answers: number | null = null): void {
    const { width, height } = this.frames.image.getBoundingClientRect();
    const size = { width, height, ratio: window.devicePixelRatio };
    const colour = getComputedStyle(this.root).backgroundColor.match(/[\d.]+/g) ?? [];
    const background = [0, 1, 2].map((part) => Math.round(Number(colour[part] ?? 255)));
    const visible = this.inSight && !document.hidden && width * height > 0;
    const screen = { ...size, background, visible };
    const text = JSON.stringify(visible && screen);
    if (text !== this.described || answers !== null) {
      this.link.send({ type: "screen", ...screen, answers });
    }
    this.described = text;
  }

  private handle(event: FrameBufferEvent): void {
    switch (event.type) {
      case "resize":
        this.describeScreen();
        break;
      case "show":
      case "hide":
        this.inSight = event.type === "show";
        this.describeScreen();
        break;
      case "pointer_down":
        this.dragFrom = [event.x, event.y];
        break;
      case "pointer_move":
        // A move can be delivered after the release, so it is its own buttons that count.
        if (!event.buttons.includes(1)) this.dragFrom = null;
        this.move(event.x, event.y);
        break;
      case "pointer_leave":
        this.point(null);
        break;
      case "double_click":
        this.link.send({ type: "fit" });
        break;
      case "key_down":
        if (event.modifiers.every((key) => key === "Shift")) {
          this.link.send({ type: "key", key: event.key });
        }
        break;
    }
  }

  private move(x: number, y: number): void {
    if (this.dragFrom) {
      this.link.send({ type: "drag", dx: x - this.dragFrom[0], dy: y - this.dragFrom[1] });
      this.dragFrom = [x, y];
    }
    // jupyter_rfb delays moves a little, so one can arrive after the pointer has left.
    this.point(this.frames.image.matches(":hover") ? [x, y] : null);
  }

  private point(at: [number, number] | null): void {
    this.overlay.point(this.model.get("closed") ? null : at);
    this.link.send({ type: "pointer", at });
  }
}
