/** The buttons at the top right of a viewport. */

import { add, addButton, copyText, download, press, show, write } from "./dom";
import type { Send } from "./link";
import { Popover } from "./menus";
import type { Frame } from "./protocol";
import type { FrameUpdate } from "./schema";

const PAUSE = { running: "Pause", pausing: "Pausing…", paused: "Resume", recorded: "", ended: "" };

export function isOver(run: FrameUpdate["run"]): boolean {
  return run?.[0] === "recorded" || run?.[0] === "ended";
}

export interface ToolbarActions {
  send: Send;
  press(key: string): void;
  tell(notice: string): void;
  canPause: boolean;
  /** Absent if the viewport already has a window of its own. */
  popOut?: (inBrowser: boolean) => void;
}

/** The buttons that pause and step training, pop the viewport out, and save what it shows. */
export class Toolbar {
  readonly root: HTMLElement;
  private readonly run: HTMLElement;
  private readonly pause: HTMLElement;
  private readonly why: HTMLElement;
  private readonly reason: HTMLElement;
  private readonly stepLayer: HTMLElement;
  private readonly copy: HTMLElement;
  private frame: Frame | null = null;
  private isRunning = true;

  constructor(parent: HTMLElement, banners: HTMLElement, actions: ToolbarActions) {
    const { send, popOut } = actions;
    this.root = add(parent, "buttons");
    this.run = add(this.root, "run");
    if (!actions.canPause) this.run.remove();
    this.pause = addButton(this.run, "pause", PAUSE.running, () =>
      send({ type: "run", command: this.isRunning ? "pause" : "resume" }),
    );
    this.pause.title = "Pause training before the next optimizer step, or resume it";
    addButton(this.run, "step", "Step", () => send({ type: "run", command: "step" })).title =
      "Train until just before the next optimizer step, and pause there";
    if (popOut) {
      addButton(this.root, "pop-out", "Pop out", (event) => popOut(event.shiftKey)).title =
        "Open this widget in a separate window. Hold Shift to get a browser window";
    }

    const more = new Popover(this.root, "more", "");
    more.button.classList.add("actiscope-icon");
    Object.assign(more.button, {
      ariaLabel: "More",
      title: "Save the picture, copy code for this tensor, or list the keyboard shortcuts",
    });
    addButton(more.panel, "save", "Save PNG", () => {
      more.open(false);
      send({ type: "save" });
    });
    this.copy = addButton(more.panel, "copy", "Copy code", () =>
      copyText(this.copy, this.frame?.pane?.python ?? "", actions.tell),
    );
    addButton(more.panel, "list-keys", "Keys", () => {
      more.open(false);
      actions.press("?");
    });

    this.why = add(banners, "stopped");
    this.reason = add(this.why, "halt");
    this.reason.role = "status";
    this.stepLayer = addButton(this.why, "module", "Step a layer", () =>
      send({ type: "run", command: "module" }),
    );
    this.stepLayer.title = "Run until the next layer's forward returns, and pause there";
    this.showRun(null);
  }

  show(frame: Frame): void {
    this.frame = frame;
    const code = frame.pane?.python ?? "";
    if (this.copy.title !== code) this.copy.title = code;
  }

  showRun(run: FrameUpdate["run"]): void {
    const [state, why] = run ?? ["ended", ""];
    show(this.run, run && !isOver(run));
    this.isRunning = state === "running";
    write(this.pause, PAUSE[state]);
    press(this.pause, state === "paused");
    write(this.reason, why);
    show(this.why, why);
    show(this.stepLayer, state === "paused");
  }

  download(png: DataView): void {
    const heading = this.frame?.heading;
    const when = heading?.when ? `pass ${heading.when.pass}` : "";
    const bytes = new Uint8Array(png.buffer, png.byteOffset, png.byteLength).slice();
    const name = [heading?.tap, heading?.kind, when].filter(Boolean).join(" ");
    download(new Blob([bytes], { type: "image/png" }), `${name}.png`);
  }
}
