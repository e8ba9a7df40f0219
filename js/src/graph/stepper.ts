/** The controls that step through the operations of a trace. */

import { add, addButton, addElement, addShape, press, write } from "../dom";
import { count } from "../format";
import type { Ask } from "../link";
import type { CodeLine, StepTensor, TraceStep, TraceSummary } from "../schema";
import { Slider } from "../slider";
import { addBox, boxSize, scaleFor } from "./boxes";

const STEP_MS = 800;
const BOX_ROOM = 44;

/** The step buttons and slider, with the current operation's source line, operands and results. */
export class Stepper {
  readonly root: HTMLElement;
  private readonly slider: Slider;
  private readonly play: HTMLElement;
  private readonly where: HTMLElement;
  private readonly places: HTMLElement;
  private readonly name: HTMLElement;
  private readonly source: HTMLElement;
  private readonly equation: HTMLElement;
  private readonly error: HTMLElement;
  private summary: TraceSummary | null = null;
  private step: TraceStep | null = null;
  private timer: number | undefined;
  private isPlaying = false;

  constructor(
    parent: HTMLElement,
    private readonly ask: Ask,
  ) {
    this.root = add(parent, "stepper");
    const bar = add(this.root, "toolbar");
    addButton(bar, "previous", "‹", () => this.move(-1)).ariaLabel = "Previous operation";
    addButton(bar, "next", "›", () => this.move(1)).ariaLabel = "Next operation";
    this.play = addButton(bar, "animate", "Play", () => this.setPlaying(!this.isPlaying));
    this.slider = new Slider(bar, "Operation", (at) => ask({ do: "go to", at }));
    this.where = add(bar, "position");
    const head = add(this.root, "toolbar");
    this.name = add(head, "node-name");
    this.places = addButton(head, "places", "Where elements go", () =>
      ask({ do: "show", what: this.step?.mode === "places" ? "step" : "places" }),
    );
    this.places.title = "Number the elements, to show where this operation moves each of them";
    this.places.hidden = true;
    this.source = add(this.root, "source");
    this.equation = add(this.root, "equation");
    Object.assign(this.equation, { tabIndex: 0, role: "group", ariaLabel: "Operands and results" });
    this.error = add(this.root, "raised");
    this.error.role = "alert";
  }

  move(by: number): void {
    this.setPlaying(false);
    this.slider.letGo();
    this.ask({ do: "step", by });
  }

  setPlaying(isPlaying: boolean): void {
    clearTimeout(this.timer);
    this.isPlaying = isPlaying;
    write(this.play, isPlaying ? "Pause" : "Play");
    const isAtEnd = this.step && this.step.at + 1 >= this.step.total;
    if (isPlaying) this.ask(isAtEnd ? { do: "go to", at: 0 } : { do: "step", by: 1 });
  }

  showSummary(summary: TraceSummary): void {
    this.summary = summary;
  }

  show(step: TraceStep): void {
    this.step = step;
    const { at, forward, total, node } = step;
    const isBackward = at >= forward;
    this.slider.show(at, total - 1);
    const [number, of] = isBackward ? [at - forward, total - forward] : [at, forward];
    write(
      this.where,
      `${isBackward ? "backward" : "forward"} ${count(number + 1)} of ${count(of)}`,
    );
    this.name.replaceChildren();
    addElement(this.name, "b", "what", node?.name ?? "No tensor operation ran.");
    const remark = isBackward ? `gradients of ${this.summary?.loss}` : node?.detail;
    addElement(this.name, "span", "caption", ` ${remark ?? ""}`);
    this.places.hidden = !step.canPlace;
    press(this.places, step.mode === "places");
    this.source.replaceChildren();
    if (node?.line) addLine(this.source, node.line);
    this.showEquation(step);
    this.showError(step);

    // The next step is scheduled only after this answer, so requests never pile up in the kernel.
    clearTimeout(this.timer);
    if (at + 1 >= total || step.mode === "blocks") this.setPlaying(false);
    if (this.isPlaying) this.timer = window.setTimeout(() => this.setPlaying(true), STEP_MS);
  }

  private showError({ node, refusal }: TraceStep): void {
    const { error, errorLine } = this.summary ?? {};
    write(this.error, refusal ?? node?.error ?? (error ? `The pass ended with ${error}` : ""));
    if (node?.advice && !refusal) add(this.error, "usual-fix", node.advice);
    if (errorLine && !refusal && !node?.error) addLine(add(this.error, "source"), errorLine);
  }

  private showEquation({ node }: TraceStep): void {
    this.equation.replaceChildren();
    if (!node) return;
    const scale = scaleFor([...node.operands, ...node.results], BOX_ROOM);
    for (const each of node.operands) addOperand(this.equation, each, scale);
    if (node.title) add(this.equation, "arrow", `${node.title} ${node.error ? "✕" : "→"}`);
    for (const each of node.results) addOperand(this.equation, each, scale);
    if (node.omitted) add(this.equation, "caption", `and ${count(node.omitted)} more`);
  }
}

function addLine(parent: HTMLElement, { file, number, text }: CodeLine): void {
  addElement(parent, "span", "caption", `${file}:${number} `);
  addElement(parent, "code", "code", text).title = text;
}

function addOperand(parent: HTMLElement, operand: StepTensor, scale: number): void {
  const root = add(parent, "operand");
  root.title = `${operand.name}, ${operand.dtype} ${operand.role}`;
  const [width, height] = boxSize(operand, scale);
  const svg = addShape(root, "svg", { width: `${width + 4}`, height: `${height + 4}` });
  addBox(svg, operand, scale, [2, 2], operand.clashes);
  const text = add(root, "operand-text");
  add(text, "operand-name", operand.name.split(".").slice(-2).join("."));
  const lengths = add(text, "lengths", operand.shape.length ? "" : "scalar");
  for (const [axis, length] of operand.shape.entries()) {
    if (axis) lengths.append(" × ");
    const name = operand.clashes.includes(axis) ? "clashing" : "length";
    addElement(lengths, "span", name, String(length)).title = operand.dims[axis] ?? "";
  }
  const rank = operand.shape.length;
  if (operand.hasWrongRank && !operand.clashes.length)
    addElement(lengths, "span", "clashing", ` (${rank} ${rank === 1 ? "axis" : "axes"})`);
}
