/** The messaging between one viewport and the kernel, with its flow control. */

import type { Frame, Model } from "./protocol";
import type {
  AudioClip,
  FrameUpdate,
  GraphParts,
  KernelMessage,
  OverviewUpdate,
  RankMapDescription,
  Request,
  ToGraph,
} from "./schema";

/** A message to one viewport, or to all of them alike. */
type Addressed = Extract<FrameUpdate | KernelMessage, { viewport: string }>;
export type Send = (request: Request) => void;

/** Sends a command to the graph. */
export type Ask = (command: ToGraph["command"]) => void;

/** How fast the browser's and the kernel's clocks may drift apart, in seconds per second. */
const DRIFT = 0.001;
/** The kernel holds the GIL to handle a confirmation, so at most one is sent in this time. */
const CONFIRM_MS = 90;
const GESTURE_MS = 25;
/** In Colab, a viewport polls after anything happens: after this long, then less and less. */
const [FIRST_POLL_MS, POLL_GROWTH, LAST_POLL_MS] = [120, 1.3, 10_000];
/** These would only pile up, and be out of date when the kernel came to read them. */
const USELESS_LATER = ["seen", "overview", "pointer"];

/** The handlers for each kind of message from the kernel. */
export interface Listener {
  frame(frame: Frame, image: DataView | undefined): void;
  rollCall(index: number): void;
  audio(audio: AudioClip, data: DataView): void;
  notice(text: string): void;
  graph(parts: GraphParts): void;
  file(png: DataView): void;
  overview(overview: OverviewUpdate, buffers: DataView[]): void;
  ranks(map: RankMapDescription | null, buffers: DataView[]): void;
}

/** A viewport's connection to the kernel. It throttles requests and dispatches incoming messages. */
export class KernelLink {
  private readonly name = Math.random().toString(36).slice(2);
  /** The smallest difference so far between arrival and sending time: clock offset plus latency. */
  private quickest = Number.POSITIVE_INFINITY;
  private heardAt = 0;
  private unconfirmed: Frame | null = null;
  private resting = false;
  private isClosed = false;
  private held: Request | null = null;
  private isHolding = false;
  private pollTimer?: ReturnType<typeof setTimeout>;
  /** Whether the kernel is sending to every viewport alike, as it does while it can hear none. */
  private isUnheard = false;

  constructor(
    private readonly model: Model,
    private readonly listener: Listener,
  ) {
    model.on("msg:custom", this.receive);
  }

  /**
   * Sends a request. Zooms and drags that follow each other closely are merged, because a gesture
   * makes more events than there are frames, and a message costs the kernel as much as a frame.
   */
  send(request: Request): void {
    if (this.isClosed) return; // a late message would tell the kernel that the viewport is back
    const { held } = this;
    if (held?.type === "zoom" && request.type === "zoom") {
      this.held = { ...request, factor: held.factor * request.factor };
    } else if (held?.type === "drag" && request.type === "drag") {
      this.held = { ...request, dx: held.dx + request.dx, dy: held.dy + request.dy };
    } else if (request.type === "zoom" || request.type === "drag") {
      if (held) this.post(held);
      this.held = request;
      if (!this.isHolding) this.release();
    } else {
      if (held && request.type !== "seen") {
        this.post(held);
        this.held = null;
      }
      this.post(request);
    }
  }

  private release(): void {
    this.isHolding = this.held !== null;
    if (!this.held) return;
    this.post(this.held);
    this.held = null;
    setTimeout(() => this.release(), GESTURE_MS);
  }

  /** Asks for the messages that ColabOutbox (ui/notebook/colab.py) holds between cells. */
  expectReply(wait = FIRST_POLL_MS): void {
    clearTimeout(this.pollTimer);
    if (this.model.get("front_end") !== "colab" || wait > LAST_POLL_MS) return;
    this.pollTimer = setTimeout(() => {
      this.post({ type: "poll" });
      this.expectReply(wait * POLL_GROWTH);
    }, wait);
  }

  private post(request: Request): void {
    if (this.model.get("closed") || (this.isUnheard && USELESS_LATER.includes(request.type)))
      return;
    if (request.type !== "poll" && request.type !== "overview") this.expectReply();
    try {
      this.model.send({ ...request, viewport: this.name });
    } catch {
      // The kernel is gone. The user sees that from the picture's growing age.
    }
  }

  /** Tells the kernel that a frame was shown, which lets it send more. */
  confirm(frame: Frame | null): void {
    this.unconfirmed = frame;
    if (!frame || this.resting) return;
    this.send({ type: "seen", index: frame.update.index, delay: frame.delay });
    this.unconfirmed = null;
    this.resting = true;
    setTimeout(() => {
      this.resting = false;
      this.confirm(this.unconfirmed);
    }, CONFIRM_MS);
  }

  close(): void {
    this.model.off("msg:custom", this.receive);
    this.send({ type: "gone" });
    this.isClosed = true;
    clearTimeout(this.pollTimer);
  }

  private readonly receive = (message: FrameUpdate | KernelMessage, buffers: DataView[]): void => {
    this.expectReply();
    if (message.type === "roll call") this.listener.rollCall(message.index);
    // jupyterlab.ts reads the outputs, once for all the viewports.
    else if (message.type !== "outputs" && [this.name, "*"].includes(message.viewport))
      this.dispatch(message, buffers);
  };

  private dispatch(message: Addressed, buffers: DataView[]): void {
    const { listener } = this;
    const [first] = buffers;
    switch (message.type) {
      case "audio":
        if (first) listener.audio(message, first);
        break;
      case "file":
        if (first) listener.file(first);
        break;
      case "overview":
        listener.overview(message, buffers);
        break;
      case "ranks":
        listener.ranks(message.map, buffers);
        break;
      case "graph":
        listener.graph(parsed(first));
        break;
      case "notice":
        listener.notice(message.text);
        break;
      default:
        this.isUnheard = message.viewport === "*";
        listener.frame(
          this.frameOf(message, parsed(buffers.at(-1))),
          message.type === "framebufferdata" ? first : undefined,
        );
    }
  }

  private frameOf(update: FrameUpdate, panes: Frame["panes"]): Frame {
    const [heading, pane] = [update.panes[update.active], panes[update.active] ?? null];
    const delay = this.delayOf(update);
    const takenAt = performance.now() - 1000 * ((heading?.when?.age ?? 0) + delay);
    return { update, heading, pane, panes, delay, takenAt };
  }

  /** Returns how many seconds longer an update took to arrive than the quickest one did. */
  private delayOf(update: FrameUpdate): number {
    const now = Date.now() / 1000;
    const transit = now - update.timestamp;
    this.quickest = Math.min(this.quickest + DRIFT * (now - this.heardAt), transit);
    this.heardAt = now;
    return transit - this.quickest;
  }
}

function parsed<T>(json: DataView | undefined): T {
  return JSON.parse(new TextDecoder().decode(json));
}
