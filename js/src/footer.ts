/** The text at the bottom of a viewport. */

import { add, show, whenChanged, write } from "./dom";
import { bytes, count, numberText, percent } from "./format";
import type { Layout } from "./layout";
import type { Frame } from "./protocol";
import type { FrameUpdate } from "./schema";
import { isOver } from "./toolbar";

const RATE_WINDOW = 2000;
/** The note that capture/pass_snapshots.py gives to attention weights. */
const RECOMPUTED = /(?<=^|; )recomputed(?=$|[,;])/;
/** The reason that render/renderer.py gives for a route that was not chosen automatically. */
const ASKED_FOR = "it was asked for";
const NO_GPU_ROUTE = "no gpu route: ";
/** The label and the explanation of each route in render/routes.py. */
const ROUTES: Record<string, [label: string, meaning: string]> = {
  cpu: ["drawn on the CPU", "The CPU draws the pictures, in a separate process."],
  gpu: ["drawn on the GPU", "Tensors are copied to the CPU, and a GPU draws the pictures."],
  interop: ["drawn from GPU memory", "Tensors stay on the GPU, which draws the pictures."],
};

/** The notes under the picture, and below everything the coverage, the meters and any error. */
export class Footer {
  private readonly notes: HTMLElement;
  private readonly coverage: HTMLElement;
  private readonly rate: HTMLElement;
  private readonly cost: HTMLElement;
  private readonly memory: HTMLElement;
  private readonly route: HTMLElement;
  private readonly problem: HTMLElement;
  private readonly showMarks: (marks: [string, string][]) => void;
  private notice = "";
  private lastPass: number | undefined;
  private arrivals: number[] = [];

  constructor(
    { main, bottom }: Layout,
    private readonly hint = ", double-click to fit",
  ) {
    const remarks = add(main, "remarks");
    const marks = add(remarks, "marks");
    this.notes = add(remarks, "notes");
    const root = add(bottom, "footer");
    this.coverage = add(root, "coverage");
    const meters = add(root, "meters");
    this.rate = add(meters, "rate");
    this.rate.title = "How many new forward passes are shown each second";
    this.cost = add(meters, "cost");
    this.cost.title =
      "An estimate of how much actiscope slowed the last few seconds of training. It counts the " +
      "hooks, the analysis and the pictures, but not time spent on a GPU. To lower it, pass " +
      "every= or budget= to watch().";
    this.memory = add(meters, "memory");
    this.route = add(meters, "route");
    this.problem = add(bottom, "problem");
    this.showMarks = whenChanged((list) => {
      marks.replaceChildren();
      for (const [colour, text] of list)
        add(marks, "mark", text).style.setProperty("--mark", colour);
    });
  }

  countPass({ heading }: Frame): void {
    const pass = heading?.when?.pass;
    if (pass !== this.lastPass) this.arrivals.push(performance.now());
    this.lastPass = pass;
  }

  show(frame: Frame): void {
    const { update } = frame;
    show(this.rate, update.run && !isOver(update.run));

    this.showNotes(frame, update.squeezed && "image quality is lowered to suit the connection");
    write(this.cost, update.cost === null ? "" : `adds ${costText(update.cost)} to step time`);
    this.showMemory(update.bytes);
    this.showRoute(update.route);
    this.warn(update.problem ?? this.notice);
  }

  /** Says briefly what was measured, and what was left out. The findings' list has it in full. */
  showCoverage(text: string | null): void {
    const [first = "", ...others] = (text ?? "").split("; ");
    const leftOut = others.filter(
      (each) => !/^(detailed|no residual|[\d,]+ (attention|router))/.test(each),
    );
    write(this.coverage, text ? `Measured: ${[first, ...leftOut].join("; ")}` : "");
  }

  showNotes({ heading, pane }: Frame, coarseness: string | false): void {
    this.showMarks(pane?.legend.marks ?? []);
    const notes = [
      pane && pane.zoom > 1 && `zoom ${numberText(Number(pane.zoom.toFixed(1)))}×${this.hint}`,
      ...(pane?.notes ?? []).map((each) => each.replace(RECOMPUTED, "$& from queries and keys")),
      heading?.waveform === "too large" && "too little of the tensor was kept for a spectrogram",
      pane && coarseness,
    ];
    write(this.notes, notes.filter(Boolean).join(" · "));
  }

  private showRoute([name, reason]: FrameUpdate["route"]): void {
    const [label = name, meaning = ""] = ROUTES[name] ?? [];
    write(this.route, label);
    const why = reason.includes(NO_GPU_ROUTE) ? "No GPU can be used for drawing. " : "";
    const details = reason === ASKED_FOR ? "" : `\nDetails: ${reason.replace(NO_GPU_ROUTE, "")}.`;
    this.route.title = `${why}${meaning} This does not change where the model runs.${details}`;
  }

  private showMemory({ host, ring, process }: FrameUpdate["bytes"]): void {
    const gpu = ring + (process ?? 0);
    write(this.memory, `RAM ${steady(host)}${gpu ? `, GPU ${steady(gpu)}` : ""}`);
    const parts = [
      `actiscope uses ${steady(host)} of RAM for its copies of tensors.`,
      ring && `It uses ${steady(ring)} of GPU memory for copies of the tensors on screen.`,
      process && `The process that draws the pictures uses about ${steady(process)} of GPU memory.`,
    ];
    this.memory.title = parts.filter(Boolean).join("\n");
  }

  /** Shows a notice about something that the user just asked for, until it is replaced. */
  tell(notice: string): void {
    this.notice = notice;
    this.warn(notice);
  }

  warn(problem: string): void {
    write(this.problem, problem);
  }

  tick(): void {
    const now = performance.now();
    this.arrivals = this.arrivals.filter((time) => time > now - RATE_WINDOW);
    const rate = (1000 * this.arrivals.length) / RATE_WINDOW;
    write(this.rate, `${rate < 5 ? rate : Math.round(rate)} fps`);
  }
}

function costText(cost: number): string {
  return cost < 1 ? percent(cost) : `${count(Math.round(100 * cost))}%`;
}

/** Formats a size rounded up to whole megabytes, so that the text does not flicker. */
function steady(size: number): string {
  return bytes(1e6 * Math.ceil(size / 1e6));
}
